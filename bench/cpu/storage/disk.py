"""The disk/ cases: rows from a cold file; the cost of a cache that always hits; and hit rates."""

import ctypes
import mmap
import os
import tempfile
import time
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy
import torch

from cpu.inputs.workloads import MLPERF, Shape, Workload, draw_ids, make_batches
from harness import native
from harness.contest import Case, Contest, Row
from harness.turns import Call

WAYS = 32


class ColdFolder:
    """Files whose pages are dropped before each call, by a clock that stands still meanwhile."""

    def __init__(self) -> None:
        # Not in /tmp, which may be memory.
        self._folder = tempfile.TemporaryDirectory(dir=Path(__file__).parents[3] / "build")
        self.path = Path(self._folder.name)
        self._paused = 0.0

    def clock(self) -> float:
        return time.perf_counter() - self._paused

    def drop_pages(self) -> None:
        start = time.perf_counter()
        for line in Path("/proc/self/maps").read_text().splitlines():
            if self.path.name in line:  # as a page that is mapped would stay
                first, end = (int(text, 16) for text in line.split()[0].split("-"))
                place = ctypes.c_void_p(first), ctypes.c_size_t(end - first)
                ctypes.CDLL(None).madvise(*place, mmap.MADV_DONTNEED)
        for path in filter(Path.is_file, self.path.rglob("*")):
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        self._paused += time.perf_counter() - start

    def cold(self, call: Call) -> Call:
        return lambda i: (self.drop_pages(), call(i))  # type: ignore[func-returns-value]


def build_cold(batch: int) -> Contest:
    rows, dim, inputs, folder = 1 << 21, 128, 200, ColdFolder()
    path = folder.path / "table.npy"
    numpy.save(path, torch.rand(rows, dim).numpy())
    table, ids = numpy.load(path, mmap_mode="r"), torch.randint(rows, (inputs, batch))
    out = torch.empty(batch, dim)
    store = bytes(folder.path / "store")
    jobs = {
        "ours": native.Job("mapped_lookup", bytes(path), 1, ids, batch, out),
        "plain_mapping": native.Job("mapped_lookup", bytes(path), 0, ids, batch, out),
        "rocksdb": native.Job("rocksdb_lookup", bytes(path), store, ids, batch, out),
    }
    for job in jobs.values():
        out.zero_()
        job(0)
        assert numpy.array_equal(out, table[ids[0]])
    os.sync()  # or the pages could not be dropped
    calls = {name: folder.cold(job) for name, job in jobs.items()}
    calls["numpy"] = folder.cold(lambda i: table[ids[i].numpy()])

    def percentiles() -> Row:
        times: dict[str, list[float]] = {name: [] for name in calls}
        for i in range(inputs // 2):
            for name, call in calls.items():
                start = folder.clock()
                call(i)
                times[name].append(folder.clock() - start)
        return {
            f"{name}_p{percent}_seconds".removeprefix("ours_"): numpy.percentile(own, percent)
            for name, own in times.items()
            for percent in (50, 99)
        }

    peers = {name: call for name, call in calls.items() if name != "ours"}
    return Contest(
        [calls["ours"]],
        peers,
        inputs=inputs,
        times_every_peer=True,
        findings=percentiles,
        clock=folder.clock,
    )


def build_step(shape: Shape) -> Contest:
    batches = make_batches(shape)
    workload = Workload(shape, [torch.empty(0)] * len(shape.rows), batches)
    outputs = native.empty((2, shape.batch_size, sum(shape.dims)), torch.float32)
    grad = native.empty(outputs[0].shape, torch.float32).normal_()
    plain, ours = (native.Job("cached_step", workload, i, outputs[i], grad) for i in (0, 1))
    for i in range(len(batches)):
        ours(i)
        plain(i)
    assert outputs[0].equal(outputs[1])
    return Contest([ours], {"without a cache": plain}, inputs=len(batches))


def lru_misses(batches: list[list[int]], sets: int, ways: int) -> int:
    """Each batch's hits are refreshed first. A row whose set it has filled stays outside."""
    caches: list[OrderedDict[int, int]] = [OrderedDict() for _ in range(sets)]
    misses = 0
    for now, rows in enumerate(batches):
        places = [(caches[(row * 0x9E3779B97F4A7C15 >> 32) % sets], row) for row in rows]
        for cache, row in sorted(places, key=lambda place: place[1] not in place[0]):
            if row not in cache:
                misses += 1
                if len(cache) == ways and next(iter(cache.values())) == now:
                    continue
            cache[row] = now
            cache.move_to_end(row)
            if len(cache) > ways:
                cache.popitem(last=False)
    return misses


def build_hit_rate(ids: torch.Tensor, rows: int) -> Contest:
    """With room for a tenth of the rows that are used, and from an empty cache."""
    distinct = [batch.unique().tolist() for batch in ids]
    slots, batch, folder = len(ids.unique()) // 10 // WAYS * WAYS, ids.shape[1], ColdFolder()
    outputs, misses = torch.empty(2, batch, 16), torch.zeros(2, 1, dtype=torch.int64)
    ours, plain = (
        native.Job("cached_lookup", bytes(folder.path), rows, size, ids, batch, out, count)
        for size, out, count in zip([slots, 0], outputs, misses, strict=True)
    )
    for i in range(len(ids)):
        ours(i)
    plain(len(ids) - 1)
    assert outputs[0].equal(outputs[1])
    counts = {
        "hit_rate": int(misses[0]),
        "lru_hit_rate": lru_misses(distinct, 1, slots),
        "ways_hit_rate": lru_misses(distinct, slots // WAYS, WAYS),
    }
    rates: Row = {name: 1 - count / sum(map(len, distinct)) for name, count in counts.items()}
    return Contest([ours], {"in memory": plain}, inputs=len(ids), findings=lambda: rates)


def build_power_law() -> Contest:
    rows, batch = 1 << 20, 4096
    return build_hit_rate(draw_ids(rows, 500 * batch, power_law=True).view(-1, batch), rows)


def build_criteo(path: Path) -> Contest:
    """All features share one cache, as under FBGEMM. A batch has the ids of about 32 samples."""
    numbers: dict[tuple[int, str], int] = {}
    with path.open() as file:
        cells = [cell for line in file for cell in enumerate(line.rstrip("\n").split("\t")[14:])]
    ids = torch.tensor([numbers.setdefault(cell, len(numbers)) for cell in cells if cell[1]])
    return build_hit_rate(ids[: len(ids) // 768 * 768].view(-1, 768), len(numbers))


def cases(criteo: Path | None) -> Iterator[Case]:
    for batch in (32, 256):
        yield Case(f"disk/cold_batch_{batch}", partial(build_cold, batch), threaded=False)
    yield Case("disk/step_uniform", partial(build_step, MLPERF))
    yield Case("disk/step_power_law", partial(build_step, replace(MLPERF, power_law=True)))
    yield Case("disk/hit_rate_power_law", build_power_law, threaded=False)
    if criteo:
        yield Case("disk/hit_rate_criteo", partial(build_criteo, criteo), threaded=False)
