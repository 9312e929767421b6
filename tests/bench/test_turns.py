"""The benchmark's statistics, on a clock that only the calls advance."""

import random
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "bench"))
from harness.turns import LEAST_TURNS, Turns, ratio_of


class Machine:
    """Its speed drifts by a factor of two, and each call has noise of its own."""

    def __init__(self, seed, noise):
        self.now, self.noise, self.random = 0.0, noise, random.Random(seed)

    def call(self, seconds):
        def run(_input):
            drift = 1 + int(self.now / 3) % 2
            self.now += seconds * drift * self.random.lognormvariate(0, self.noise)

        return run

    def settle(self, above, below, limit):
        turns = Turns([self.call(above), self.call(below)], 1, lambda: self.now)
        outcome = turns.settle([0], [1], limit)
        return outcome.ratio, outcome.turns


class Statistics(unittest.TestCase):
    def test_the_interval_has_the_ranks_of_the_sign_test(self):
        for count, low, high in [(6, 1, 6), (9, 2, 8), (20, 6, 15), (100, 40, 61)]:
            ratio = ratio_of(range(1, count + 1), [1] * count)
            self.assertEqual((ratio.low, ratio.high), (low, high))
        with self.assertRaisesRegex(ValueError, "5 turns are too few"):
            ratio_of([1] * 5, [1] * 5)

    def test_five_percent_is_seen_through_noise_and_drift(self):
        ratios = [Machine(seed, 0.1).settle(0.021, 0.02, 600)[0] for seed in range(100)]
        self.assertTrue(all(ratio.settled for ratio in ratios))
        self.assertGreaterEqual(sum(r.low <= 1.05 <= r.high for r in ratios), 90)
        self.assertGreaterEqual(sum(r.low > 1 for r in ratios), 95)

    def test_the_time_limit_ends_a_ratio_that_does_not_settle(self):
        machine = Machine(0, 1.0)
        ratio, turns = machine.settle(0.02, 0.02, 2)
        self.assertFalse(ratio.settled)
        self.assertGreaterEqual(turns, LEAST_TURNS)
        self.assertLess(machine.now, 3)

    def test_calls_that_share_memory_gain_nothing_from_each_other(self):
        now, cached = 0.0, None

        def call_on(memory):
            def run(_input):
                nonlocal now, cached
                now += 0.002 if cached == memory else 0.004
                cached = memory

            return run

        turns = Turns([call_on("own"), *[call_on("shared")] * 5], 1, lambda: now)
        for _ in range(LEAST_TURNS):
            turns.take()
        for call in range(6):
            self.assertAlmostEqual(turns.median(call), 0.002)


if __name__ == "__main__":
    unittest.main()
