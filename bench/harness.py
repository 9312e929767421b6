"""Times the contenders of a case in turns, so that the machine's drift touches all alike."""

import ctypes
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field

Call = Callable[[int], object]
"""Does the work once, on the input with the given number."""

Row = dict[str, object]


@dataclass
class Contest:
    """One case, ready to be timed. Whoever builds it has checked that the results agree."""

    ours: list[Call]
    """Like the peers, one for each type of input that serves; the fastest counts."""
    peers: dict[str, Call]
    limits: list[Call] = field(default_factory=list)
    inputs: int = 1
    """How many inputs to cycle through, so that a cache holds no more than it would in use."""
    bytes_read: int | None = None
    on_plain_pages: list[Call] = field(default_factory=list)
    """Ours again, in memory like the peers', which shows what huge pages are worth."""
    output_alone: list[Call] = field(default_factory=list)
    """Only writes the output, for a limit that does not."""


@dataclass(frozen=True)
class Case:
    name: str
    build: Callable[[], Contest] | None
    """None for a case of dist.py, which runs in processes of its own."""
    threaded: bool = True
    build_idle: Callable[[], Contest] | None = None
    """The same calls with next to nothing to do, which shows what a call itself costs."""


def keep_freed_memory() -> None:
    """Spares the peers, which allocate their outputs, a page fault for every page of each."""
    libc = ctypes.CDLL(None)
    if hasattr(libc, "mallopt"):
        trim_threshold, mmap_threshold = -1, -3
        libc.mallopt(trim_threshold, 1 << 30)
        libc.mallopt(mmap_threshold, 1 << 25)


def _seconds_per_call(call: Call, inputs: int) -> float:
    start = time.perf_counter()
    for number in range(inputs):
        call(number)
    return (time.perf_counter() - start) / inputs


def _contending_peers(contest: Contest) -> dict[str, Call]:
    """Leaves out the peers that are twice as slow as another, which only prolong the run."""
    if len(contest.peers) == 1:
        return contest.peers
    inputs = max(1, contest.inputs // 4)
    trials = [
        {name: _seconds_per_call(call, inputs) for name, call in contest.peers.items()}
        for _ in range(2)
    ]
    best = {name: min(trial[name] for trial in trials) for name in contest.peers}
    return {name: contest.peers[name] for name in best if best[name] < 2 * min(best.values())}


def _medians(calls: list[Call], inputs: int, budget: float) -> list[float]:
    """The median time of each over at least five turns."""
    samples: list[list[float]] = [[] for _ in calls]
    deadline = time.perf_counter() + budget
    while len(samples[0]) < 5 or time.perf_counter() < deadline:
        # The order alternates, so that none always follows the same one.
        order = range(len(calls)) if len(samples[0]) % 2 else reversed(range(len(calls)))
        for i in order:
            samples[i].append(_seconds_per_call(calls[i], inputs))
    return [statistics.median(times) for times in samples]


def measure(contest: Contest, idle: Contest | None, budget: float) -> Row:
    contending = _contending_peers(contest)
    groups = {
        "seconds": contest.ours,
        "plain_pages_seconds": contest.on_plain_pages,
        "limit_seconds": contest.limits,
        "output_seconds": contest.output_alone,
    }
    calls = [*contending.values(), *(call for group in groups.values() for call in group)]
    medians = iter(_medians(calls, contest.inputs, budget))
    peers = {name: next(medians) for name in contending}
    times = {key: min(next(medians) for _ in group) for key, group in groups.items() if group}
    fastest = min(peers, key=peers.__getitem__)
    row: Row = {**times, "peer": fastest, "peer_seconds": peers[fastest], "all_peers": peers}
    if contest.bytes_read is not None:
        row["bytes_per_second"] = contest.bytes_read / times["seconds"]
    if idle is not None:
        overheads = _medians([idle.ours[-1], idle.peers[fastest]], idle.inputs, budget / 50)
        row["overhead_seconds"], row["peer_overhead_seconds"] = overheads
    return row
