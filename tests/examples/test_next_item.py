"""Usage: test_next_item.py PROGRAM"""

import os
import re
import subprocess
import sys
import unittest
from pathlib import Path

PROGRAM = sys.argv.pop(1)
ENDING = r"\nhit rate at 10: (\S+)\npopularity baseline: (\S+)\n\Z"


def run(*arguments, text=None):
    return subprocess.run(
        [PROGRAM, *arguments], input=text, capture_output=True, text=True, check=False
    )


class NextItem(unittest.TestCase):
    def test_it_beats_popularity(self):
        """On MovieLens if that is there."""
        data = os.environ.get("JAGGED_DATA_DIR")
        done = run(Path(data, "ml-latest-small/ratings.csv")) if data else run()
        self.assertEqual("synthetic" in done.stdout, not data)
        ending = re.search(ENDING, done.stdout)
        self.assertTrue(ending and done.returncode == 0, done.stdout + done.stderr)
        self.assertGreater(float(ending[1]), 1.2 * float(ending[2]))

    def test_few_ratings_and_bad_ones(self):
        few = run("/dev/stdin", text="1,5,3,1\n1,6,3,2\n1,7,3,3\n2,9,3,1\n")
        self.assertEqual(re.search(ENDING, few.stdout).groups(), ("1.0000", "1.0000"))
        self.assertIn("no user has three ratings", run("/dev/stdin", text="1,2,3,4\n").stderr)
        self.assertIn("line 2", run("/dev/stdin", text="1,2,3,4\n1,x,3,4\n").stderr)


unittest.main()
