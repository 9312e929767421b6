"""Tables and batches for the embedding cases."""

import ctypes
import functools
from dataclasses import dataclass, replace

import torch

from harness import native, pages
from harness.turns import Call

Batches = list[tuple[torch.Tensor, torch.Tensor]]

MLPERF_LENGTHS = [3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1]
MLPERF_ROWS = [
    *[40000000, 39060, 17295, 7424, 20265, 3, 7122, 1543, 63, 40000000, 3067956, 405282, 10],
    *[2209, 11938, 155, 4, 976, 14, 40000000, 40000000, 40000000, 590152, 12973, 108, 36],
]
POWER_LAW_EXPONENT = 1.05


@dataclass(frozen=True)
class Shape:
    """One feature for each table, whose bags all have one length unless they are `recorded`."""

    rows: list[int]
    dims: list[int]
    lengths: list[int]
    batch_size: int = 2048
    dtype: torch.dtype = torch.float32
    power_law: bool = False
    hot_share: float = 0
    """The share of all ids that are one and the same."""
    recorded: Batches | None = None

    def idle(self) -> "Shape":
        """As many tables, as wide, with one row and one id each."""
        ones = [1] * len(self.rows)
        return Shape(ones, self.dims, ones, batch_size=1, dtype=self.dtype)


MLPERF = Shape([min(rows, 1_000_000) for rows in MLPERF_ROWS], [128] * 26, MLPERF_LENGTHS)
MIXED_WIDTHS = replace(MLPERF, dims=([4, 8, 16, 24, 32, 64, 100, 128, 256] * 3)[:26])
MLPERF_VARIANTS = {
    f"mlperf_{ids}_{precision}": replace(MLPERF, dtype=dtype, power_law=ids == "power_law")
    for precision, dtype in [("fp32", torch.float32), ("fp16", torch.float16)]
    for ids in ["uniform", "power_law"]
}


def draw_ids(rows: int, count: int, power_law: bool) -> torch.Tensor:
    if not power_law:
        return torch.randint(rows, (count,))
    power = 1 - POWER_LAW_EXPONENT
    uniform = torch.rand(count, dtype=torch.float64)
    ranks = ((1 + uniform * ((rows + 1) ** power - 1)) ** (1 / power)).long() - 1
    return ranks.clamp(0, rows - 1) * 2654435761 % rows  # hot rows are scattered, as by a hash


def draw_batch(shape: Shape) -> tuple[torch.Tensor, torch.Tensor]:
    """Key-major ids, and their offsets."""
    ids = [
        draw_ids(rows, length * shape.batch_size, shape.power_law)
        for rows, length in zip(shape.rows, shape.lengths, strict=True)
    ]
    lengths = torch.tensor(shape.lengths).repeat_interleave(shape.batch_size)
    if shape.hot_share:
        ids = [part.where(torch.rand(len(part)) >= shape.hot_share, 1) for part in ids]
    return torch.cat(ids), prefix_sums(lengths)


def make_batches(shape: Shape) -> Batches:
    """Enough that a cache holds no more of their rows than it would in use."""
    if shape.recorded is not None:
        return shape.recorded
    ids = shape.batch_size * sum(shape.lengths)
    count = min(2048, min(sum(shape.rows), 1_000_000, (1 << 26) // max(shape.dims)) // ids)
    return [draw_batch(shape) for _ in range(max(4, count))]


def narrowed(batches: Batches) -> Batches:
    return [(ids.int(), offsets.int()) for ids, offsets in batches]


def ids_per_table(shape: Shape, offsets: torch.Tensor) -> list[int]:
    counts: list[int] = offsets[:: shape.batch_size].diff().tolist()
    return counts


def in_one_table(shape: Shape, batches: Batches) -> Batches:
    """The same bags, if the tables lay end to end."""
    first_rows = prefix_sums(shape.rows)[:-1].to(batches[0][0].dtype)
    return [
        (ids + first_rows.repeat_interleave(offsets[:: shape.batch_size].diff()), offsets)
        for ids, offsets in batches
    ]


def by_table(shape: Shape, ids: torch.Tensor, offsets: torch.Tensor) -> Batches:
    size = shape.batch_size
    parts = [offsets[t * size : (t + 1) * size + 1] for t in range(len(shape.rows))]
    return [(ids[part[0] : part[-1]], part - part[0]) for part in parts]


def prefix_sums(sizes: torch.Tensor | list[int]) -> torch.Tensor:
    return torch.cat([torch.zeros(1, dtype=torch.int64), torch.as_tensor(sizes).cumsum(0)])


def repeat_into(out: torch.Tensor, block: torch.Tensor) -> torch.Tensor:
    for part in out.split(len(block)):
        part.copy_(block[: len(part)])
    return out


def fill_randomly(weights: torch.Tensor) -> None:
    """Repeats a random block whose length is prime, which is much faster than drawing gigabytes."""
    repeat_into(weights, torch.rand(1_000_003).sub(0.5).to(weights.dtype))


class Workload(ctypes.Structure):
    """The struct of this name in workload.hpp."""

    _fields_ = [(f"field{i}", ctypes.c_int64) for i in range(10)]

    def __init__(
        self, shape: Shape, tables: list[torch.Tensor], batches: Batches, bits: int = 0
    ) -> None:
        ids, offsets = (native.addresses(list(part)) for part in zip(*batches, strict=True))
        fields: list[int | torch.Tensor] = [
            *[len(tables), bits or 8 * shape.dtype.itemsize, native.addresses(tables)],
            *[torch.tensor(shape.rows), torch.tensor(shape.dims)],
            *[shape.batch_size, len(batches), batches[0][0].itemsize, ids, offsets],
        ]
        self.alive = (fields, tables, batches)
        super().__init__(*(f if isinstance(f, int) else f.data_ptr() for f in fields))


def gather_limits(shape: Shape, tables: list[torch.Tensor], batches: Batches) -> list[Call]:
    """The ways found to do no more than read the rows.

    One is our kernel with no decoding, bags or output: it adds up all of a table's rows as if they
    were floats. The others touch each line, at several distances of prefetching to L2 and to L1.
    """
    words = [table.view(torch.float32) for table in tables]
    one_bag = Shape(shape.rows, [table.shape[1] for table in words], [], batch_size=1)
    borders = [(ids, offsets[:: shape.batch_size].contiguous()) for ids, offsets in batches]
    workload, sums = Workload(one_bag, words, borders), torch.zeros(sum(one_bag.dims))
    sink = torch.zeros(1, dtype=torch.int64)
    distances = [(0, 0), (0, 16), (32, 0), (96, 0), (96, 4)]
    touches = (native.Job("gather", workload, far, near, 0, sink) for far, near in distances)
    return [native.Job("lookup", workload, sums), *touches]


def output_writers(out: torch.Tensor) -> list[Call]:
    return [native.Job("write", out, out.nbytes, way) for way in range(3)]


def table_starts(shape: Shape) -> torch.Tensor:
    return prefix_sums([rows * dim for rows, dim in zip(shape.rows, shape.dims, strict=True)])


def split_tables(shape: Shape, weights: torch.Tensor) -> list[torch.Tensor]:
    parts = weights.split(table_starts(shape).diff().tolist())
    return [part.view(-1, dim) for part, dim in zip(parts, shape.dims, strict=True)]


@functools.lru_cache(maxsize=2)
def _table_memory(sizes: tuple[int, ...]) -> tuple[torch.Tensor, list[torch.Tensor]]:
    """Kept for the next case, as touching gigabytes for the first time takes longer than a case."""
    ours = [native.empty((size,), torch.uint8) for size in sizes]
    return pages.plain((sum(sizes),), torch.uint8), ours


def make_tables(shape: Shape) -> tuple[torch.Tensor, list[torch.Tensor]]:
    """The same weights twice: end to end for the peers, and allocated as our collections do."""
    memory, parts = _table_memory(
        tuple((table_starts(shape).diff() * shape.dtype.itemsize).tolist())
    )
    weights = memory.view(shape.dtype)
    fill_randomly(weights)
    return weights, [
        part.view(shape.dtype).view(table.shape).copy_(table)
        for part, table in zip(parts, split_tables(shape, weights), strict=True)
    ]
