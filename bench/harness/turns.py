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

SAMPLE_SECONDS, LEAST_TURNS, FULL_TURN_EVERY, CLOSE = 0.005, 8, 8, 1.25

COLD_START_SECONDS = 0.03
"""Calls that all take longer are changed little by what the caches held before them."""


@dataclass(frozen=True)
class Ratio:
    value: float
    low: float
    high: float

    @property
    def settled(self) -> bool:
        return self.high <= TOLERANCE * self.low


@dataclass(frozen=True)
class Outcome:
    ratio: Ratio
    above: int
    """The fastest call of that side, as is `below`."""
    below: int
    turns: int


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
        once = [max(self._sample(call, 1), 1e-6) for call in calls]
        self._repeats = [math.ceil(SAMPLE_SECONDS / seconds) for seconds in once]
        # Untimed calls fill the caches with a contender's own memory, as in use. Else those that
        # share a table would find more of it there than one that has a copy to itself.
        self._warms_up = min(once) < COLD_START_SECONDS

    def _sample(self, call: Call, repeats: int) -> float:
        numbers = list(itertools.islice(self._inputs, repeats))
        start = self._clock()
        for number in numbers:
            call(number)
        return (self._clock() - start) / repeats

    def take(self, among: Sequence[int] | None = None) -> None:
        """In a new order each time, so that none always follows the same one."""
        among = among or range(len(self._calls))
        for i in self._order.sample(among, len(among)):
            if self._warms_up:
                self._sample(self._calls[i], self._repeats[i])
            self.times[i].append(self._sample(self._calls[i], self._repeats[i]))

    def median(self, call: int) -> float:
        return statistics.median(self.times[call])

    def fastest(self, among: Sequence[int]) -> int:
        return min(among, key=self.median)

    def settle(
        self, above: Sequence[int], below: Sequence[int], seconds: float, beside: Sequence[int] = ()
    ) -> Outcome:
        """Takes turns until the fastest of two sides have a settled ratio, or time is up.

        The calls that cannot decide it soon take only some of the turns, unless they are `beside`.
        """
        deadline = self._clock() + seconds
        for _ in range(LEAST_TURNS):
            self.take()
        above, below = self._close_to_fastest(above), self._close_to_fastest(below)
        taken = LEAST_TURNS
        while True:
            # Looking after every turn would stop at a chance agreement too often.
            wanted = taken + taken // 2
            while taken < wanted and self._clock() < deadline:
                taken += 1
                self.take([*above, *below, *beside] if taken % FULL_TURN_EVERY else None)
            top, bottom = self.fastest(above), self.fastest(below)
            ratio = ratio_of(self.times[top], self.times[bottom])
            if ratio.settled or taken < wanted:
                return Outcome(ratio, top, bottom, taken)

    def _close_to_fastest(self, among: Sequence[int]) -> list[int]:
        least = self.median(self.fastest(among))
        return [call for call in among if self.median(call) <= CLOSE * least]
