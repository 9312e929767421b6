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


@dataclass(frozen=True)
class Case:
    name: str
    build: Callable[[], Contest] | None
    """None for a case of dist.py, which runs in processes of its own."""
    threaded: bool = True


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
    """Leaves out the peers that are four times slower than another, which only prolong the run."""
    if len(contest.peers) == 1:
        return contest.peers
    inputs = max(1, contest.inputs // 4)
    trial = {
        name: min(_seconds_per_call(call, inputs) for _ in range(2))
        for name, call in contest.peers.items()
    }
    return {name: contest.peers[name] for name in trial if trial[name] < 4 * min(trial.values())}


def measure(contest: Contest, budget: float) -> Row:
    """The median time of each contender over at least five turns."""
    contending = _contending_peers(contest)
    calls = [*contest.ours, *contending.values(), *contest.limits]
    samples: list[list[float]] = [[] for _ in calls]
    deadline = time.perf_counter() + budget
    while len(samples[0]) < 5 or time.perf_counter() < deadline:
        # The order alternates, so that none always follows the same one.
        order = range(len(calls)) if len(samples[0]) % 2 else reversed(range(len(calls)))
        for i in order:
            samples[i].append(_seconds_per_call(calls[i], contest.inputs))

    medians = [statistics.median(times) for times in samples]
    ours, others = min(medians[: len(contest.ours)]), medians[len(contest.ours) :]
    peers = dict(zip(contending, others, strict=False))
    fastest = min(peers, key=peers.__getitem__)
    row: Row = {"seconds": ours, "peer": fastest, "peer_seconds": peers[fastest]}
    if contest.limits:
        row["limit_seconds"] = min(others[len(peers) :])
    if contest.bytes_read is not None:
        row["bytes_per_second"] = contest.bytes_read / ours
    return row | {"all_peers": peers}
