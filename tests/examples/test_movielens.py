"""Usage: test_movielens.py PROGRAM"""

import subprocess
import sys
import unittest

PROGRAM = sys.argv.pop(1)


def run(text):
    command = [PROGRAM, "/dev/stdin", "2"]
    return subprocess.run(command, input=text, capture_output=True, text=True, check=False)


class MovieLens(unittest.TestCase):
    def test_histories_are_newest_first_and_padded(self):
        rows = [
            "userId,movieId,rating,timestamp",
            "7,10,4.0,1",
            "9,40,2.5,1",
            "7,20,5,3",
            "7,30,3,2",
        ]
        self.assertEqual(
            run("\r\n".join(rows)).stdout,
            "users: 2\nratings: 4\nlongest history: 3\npadded: 2 x 2, of which padding: 1\n"
            "user 7 (mean rating 4): 20 30\nuser 9 (mean rating 2.5): 40 -1\n",
        )

    def test_no_ratings_and_bad_ones(self):
        self.assertIn("padded: 0 x 2", run("").stdout)
        self.assertIn("line 2: its movieid", run("1,2,3,4\n1,Toy Story,3,4\n").stderr)


unittest.main()
