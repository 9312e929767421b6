"""Usage: test_online.py PROGRAM"""

import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

PROGRAM = sys.argv.pop(1)
ENDING = r"\nauc with id maps: (\S+)\nauc with hashing: (\S+)\nserver matches trainer: yes\n\Z"


class Online(unittest.TestCase):
    def run_it(self, *arguments, text=None):
        with tempfile.TemporaryDirectory() as folder:
            done = subprocess.run(
                [PROGRAM, *arguments],
                input=text,
                capture_output=True,
                text=True,
                check=False,
                env=os.environ | {"TMPDIR": folder},
            )
            self.assertEqual(os.listdir(folder), [])
        return done

    def assert_learns(self, done):
        ending = re.search(ENDING, done.stdout)
        self.assertTrue(ending and done.returncode == 0, done.stdout + done.stderr)
        self.assertGreater(min(map(float, ending.groups())), 0.6)

    def test_synthetic_ratings_are_named_as_such(self):
        done = self.run_it()
        self.assertIn("synthetic", done.stdout)
        self.assert_learns(done)

    @unittest.skipUnless("JAGGED_DATA_DIR" in os.environ, "JAGGED_DATA_DIR is not set")
    def test_movielens(self):
        done = self.run_it(Path(os.environ["JAGGED_DATA_DIR"], "ml-latest-small/ratings.csv"))
        self.assertNotIn("synthetic", done.stdout)
        self.assert_learns(done)

    def test_few_ratings_and_bad_ones(self):
        few = self.run_it("/dev/stdin", text="-1,9223372036854775807,5,2\n0,0,1,1\n")
        self.assertRegex(few.stdout, ENDING)
        saved = (
            '\ufeff"Rating";note;UserId;movieId;timestamp\r5;;-1;9223372036854775807;2\r1;;0;0;1'
        )
        again = self.run_it("/dev/stdin", text=saved).stdout
        self.assertEqual(*(re.sub(r"\d+ requests", "", out) for out in (again, few.stdout)))
        self.assertIn("an AUC needs", self.run_it("/dev/stdin", text="").stderr)
        self.assertIn("line 2", self.run_it("/dev/stdin", text="1,2,3,4\n1,x,3,4\n").stderr)


unittest.main()
