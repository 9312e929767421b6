"""What only a PTX interpreter can show: exact counts of calls, and other orders of execution.

Usage: test_interpreted.py WARM_CALLS TRAINING_TESTS CACHE_TESTS, with JAGGED_GPU_LAUNCHER naming
ptxrun.
"""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

LAUNCHER = os.environ.get("JAGGED_GPU_LAUNCHER", "")
PROGRAM, *SUITES = (sys.argv.pop(1) for _ in range(3))


def run(calls, steps=1, **settings):
    with tempfile.TemporaryDirectory() as folder:
        stats = Path(folder, "stats.json")
        environment = os.environ | {"PTXRUN_STATS": str(stats)} | settings
        output = subprocess.check_output(
            [LAUNCHER, PROGRAM, str(calls), str(steps)], env=environment
        )
        return output, json.loads(stats.read_text())["process"]


class Interpreted(unittest.TestCase):
    def test_a_warm_lookup_is_one_launch_and_nothing_else(self):
        (_, once), (_, six_times) = run(1), run(6)
        self.assertEqual(six_times, once | {"kernel_launches": once["kernel_launches"] + 5})

    def test_a_warm_step_neither_waits_nor_allocates(self):
        (_, once), (_, three_times) = run(1), run(1, 3)
        launches = (three_times["kernel_launches"] - once["kernel_launches"]) / 2
        self.assertEqual(three_times, once | {"kernel_launches": three_times["kernel_launches"]})
        self.assertIn(launches, range(2, 13))

    def test_a_collection_too_big_for_the_device(self):
        environment = os.environ | {"PTXRUN_MEMORY_MB": "32"}
        for suite in SUITES:
            subprocess.run([LAUNCHER, suite, "[capped]"], env=environment, check=True)

    def test_bits_do_not_depend_on_the_order_of_blocks_and_warps(self):
        for multiprocessors in ["2", "132"]:
            hashes = {run(1, PTXRUN_SMS=multiprocessors, PTXRUN_SEED=seed)[0] for seed in "0123"}
            self.assertEqual(len(hashes), 1)


if Path(LAUNCHER).name != "ptxrun":
    print("skipped: JAGGED_GPU_LAUNCHER is not ptxrun")
    sys.exit(77)
unittest.main()
