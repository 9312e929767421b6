"""A case, its contenders, and the row of results that timing them gives."""

import ctypes
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from harness import native
from harness.turns import Call, Clock, Turns, ratio_of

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
    times_every_peer: bool = False
    """The slow ones too, if each has a goal of its own. Their times are `<peer>_seconds`."""
    findings: Callable[[], Row] = dict
    """More for the row, once the timing is done."""
    clock: Clock = time.perf_counter
    """One that stands still during any part of the calls that is not to be timed."""


@dataclass(frozen=True)
class Case:
    name: str
    build: Callable[[], Contest] | None
    """None for a case that runs in processes of its own."""
    threaded: bool = True


def keep_freed_memory() -> None:
    """Spares the peers, which allocate their outputs, a page fault for every page of each."""
    libc = ctypes.CDLL(None)
    if hasattr(libc, "mallopt"):
        trim_threshold, mmap_threshold = -1, -3
        libc.mallopt(trim_threshold, 1 << 30)
        libc.mallopt(mmap_threshold, 1 << 25)


def _contending_peers(contest: Contest, clock: Clock) -> dict[str, Call]:
    """Leaves out the peers that are twice as slow as another, which only prolong the run."""
    if len(contest.peers) == 1 or contest.times_every_peer:
        return contest.peers
    trial = Turns(list(contest.peers.values()), contest.inputs, clock)
    trial.take()
    trial.take()
    best = dict(zip(contest.peers, map(min, trial.times), strict=True))
    return {name: contest.peers[name] for name in best if best[name] < 2 * min(best.values())}


def between_builds(contest: Contest) -> Contest:
    """The same calls of ours, with those of the other build as their only peers."""
    twins: dict[str, Call] = {
        f"other build {number}": call.twin()
        for number, call in enumerate(contest.ours, 1)
        if isinstance(call, native.Job)
    }
    return Contest(contest.ours, twins, inputs=contest.inputs)


def measure(contest: Contest, seconds: float, clock: Clock = time.perf_counter) -> Row:
    peers = _contending_peers(contest, clock)
    sides = {
        "seconds": contest.ours,
        "peer_seconds": list(peers.values()),
        "plain_pages_seconds": contest.on_plain_pages,
        "limit_seconds": contest.limits,
        "output_seconds": contest.output_alone,
    }
    calls: list[Call] = []
    places: dict[str, range] = {}
    for key, side in sides.items():
        places[key] = range(len(calls), len(calls) + len(side))
        calls += side
    turns = Turns(calls, contest.inputs, clock)
    plain = places["plain_pages_seconds"]
    outcome = turns.settle(places["peer_seconds"], places["seconds"], seconds, beside=plain)

    times = {key: turns.median(turns.fastest(among)) for key, among in places.items() if among}
    times |= {"peer_seconds": turns.median(outcome.above), "seconds": turns.median(outcome.below)}
    all_peers = dict(zip(peers, map(turns.median, places["peer_seconds"]), strict=True))
    fastest = list(peers)[places["peer_seconds"].index(outcome.above)]
    row: Row = {
        **times,
        "speedup_interval": [outcome.ratio.low, outcome.ratio.high],
        "settled": outcome.ratio.settled,
        "turns": outcome.turns,
        "peer": fastest,
        "all_peers": all_peers,
        **contest.findings(),
    }
    if contest.times_every_peer:
        row |= {f"{name}_seconds": time for name, time in all_peers.items()}
    if plain:
        ratio = ratio_of(turns.times[outcome.above], turns.times[turns.fastest(plain)])
        row["plain_pages_interval"] = [ratio.low, ratio.high]
    if contest.bytes_read is not None:
        row["bytes_per_second"] = contest.bytes_read / times["seconds"]
    return row
