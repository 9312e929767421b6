"""The latency/ cases: threads that each serve requests, from tables in one mapped file."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch

from cpu.embeddings import fbgemm_jit, lookup, serve
from cpu.inputs.workloads import MLPERF, Shape, Workload, make_batches, narrowed
from harness import native
from harness.contest import Case, Contest, Row

REQUESTS_PER_CALL, KEPT = 128, 1 << 16


def mapped(rows: torch.Tensor) -> torch.Tensor:
    """The same bytes in a file, whose pages are in memory."""
    with tempfile.NamedTemporaryFile() as file:
        rows.numpy().tofile(file.name)
        return torch.from_file(file.name, True, rows.numel(), dtype=rows.dtype).view(rows.shape)


def build(shape: Shape, bits: int) -> Contest:
    rows = mapped(serve.quantized_rows(sum(shape.rows), shape.dims[0], bits, scale_first=True))
    rows[:, 0].max()  # a server that has run for a while has met every page
    batches = narrowed(make_batches(shape))
    workload = Workload(shape, list(rows.split(shape.rows)), batches, bits)
    outputs = torch.zeros(2, shape.batch_size, sum(shape.dims))
    latencies = torch.zeros(2, KEPT, dtype=torch.float64)
    ours, peer = (
        native.Job("requests", generator, workload, REQUESTS_PER_CALL, out, times, KEPT)
        for generator, out, times in zip(
            [0, fbgemm_jit.generator(bits)], outputs, latencies, strict=True
        )
    )
    ours(0)
    peer(0)
    lookup.check("fbgemm_jit", outputs[1], outputs[0], rounding=1e-4)

    def percentiles() -> Row:
        row: Row = {
            f"{side}p{percent}_seconds": float(times[times > 0].quantile(percent / 100))
            for side, times in zip(["", "peer_"], latencies, strict=True)
            for percent in (50, 99)
        }
        latencies.zero_()
        return row

    latencies.zero_()
    return Contest([ours], {"fbgemm_jit": peer}, inputs=len(batches), findings=percentiles)


def cases() -> Iterator[Case]:
    for bits in (8, 4):
        for size in (1, 32):
            shape = replace(MLPERF, batch_size=size)
            yield Case(f"latency/int{bits}_batch_{size}", partial(build, shape, bits))
