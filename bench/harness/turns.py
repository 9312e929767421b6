"""Times calls in turns, so that the machine's drift touches all alike, until a ratio is settled."""

import itertools
import math
import random
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

Call = Callable[[int], object]
"""Does the work once, on the input with the given number."""

Clock = Callable[[], float]

TOLERANCE = 1.05
"""A ratio is settled once the ends of its interval are within this factor of each other."""

SAMPLE_SECONDS, LEAST_TURNS = 0.01, 8


@dataclass(frozen=True)
class Ratio:
    value: float
    low: float
    high: float

    @property
    def settled(self) -> bool:
        return self.high <= TOLERANCE * self.low


def ratio_of(above: Sequence[float], below: Sequence[float]) -> Ratio:
    """The ratio of two medians, and an interval from the ratios of the single turns.

    That is their median's 95% interval by the sign test, which assumes nothing of how times are
    spread. It is widened, if need be, to hold the ratio itself. It needs at least six turns.
    """
    ratios = sorted(a / b for a, b in zip(above, below, strict=True))
    count = len(ratios)
    tails = itertools.accumulate(math.comb(count, k) for k in range(count))
    outside = next(k for k, tail in enumerate(tails) if 40 * tail > 2**count) - 1
    if outside < 0:
        raise ValueError(f"{count} turns are too few for an interval")
    value = statistics.median(above) / statistics.median(below)
    return Ratio(value, min(ratios[outside], value), max(ratios[-1 - outside], value))


class Turns:
    """The times of some calls, a sample of each for each turn.

    Ranks that share a clock make the same calls, since nothing else decides them.
    """

    def __init__(self, calls: list[Call], inputs: int, clock: Clock = time.perf_counter) -> None:
        self.times: list[list[float]] = [[] for _ in calls]
        self._calls, self._clock, self._order = calls, clock, random.Random(0)
        # Each call takes the next input, so none finds in the cache what another has just used.
        self._inputs = itertools.cycle(range(inputs))
        for call in calls:
            self._sample(call, 1)
        fastest = min(self._sample(call, 1) for call in calls)
        self._repeats = math.ceil(SAMPLE_SECONDS / max(fastest, 1e-6))

    def _sample(self, call: Call, repeats: int) -> float:
        numbers = list(itertools.islice(self._inputs, repeats))
        start = self._clock()
        for number in numbers:
            call(number)
        return (self._clock() - start) / repeats

    def take(self) -> None:
        """In a new order each time, so that none always follows the same one."""
        for i in self._order.sample(range(len(self._calls)), len(self._calls)):
            self.times[i].append(self._sample(self._calls[i], self._repeats))

    def median(self, call: int) -> float:
        return statistics.median(self.times[call])

    def fastest(self, among: range) -> int:
        return min(among, key=self.median)

    def settle(self, above: range, below: range, seconds: float) -> Ratio:
        """Takes turns until the fastest of two sides have a settled ratio, or time is up."""
        deadline = self._clock() + seconds
        # Looking after every turn would stop at a chance agreement too often.
        wanted = LEAST_TURNS
        while True:
            self.take()
            taken, late = len(self.times[0]), self._clock() > deadline
            if taken < wanted and not (late and taken >= LEAST_TURNS):
                continue
            ratio = ratio_of(self.times[self.fastest(above)], self.times[self.fastest(below)])
            if late or (ratio.settled and wanted > LEAST_TURNS):
                return ratio
            wanted += wanted // 2
