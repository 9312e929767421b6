"""Tables and batches for the embedding cases."""

import ctypes
from dataclasses import dataclass, replace

import torch

import native

Batches = list[tuple[torch.Tensor, torch.Tensor]]

MLPERF_LENGTHS = [3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1]
MLPERF_ROWS = [
    *[40000000, 39060, 17295, 7424, 20265, 3, 7122, 1543, 63, 40000000, 3067956, 405282, 10],
    *[2209, 11938, 155, 4, 976, 14, 40000000, 40000000, 40000000, 590152, 12973, 108, 36],
]
POWER_LAW_EXPONENT = 1.05


@dataclass(frozen=True)
class Shape:
    """One feature for each table, whose bags all have one length."""

    rows: list[int]
    dims: list[int]
    lengths: list[int]
    batch_size: int = 2048
    dtype: torch.dtype = torch.float32
    power_law: bool = False
    hot_share: float = 0
    """The share of all ids that are one and the same."""


MLPERF = Shape([min(rows, 1_000_000) for rows in MLPERF_ROWS], [128] * 26, MLPERF_LENGTHS)
MIXED_WIDTHS = replace(MLPERF, dims=([4, 8, 16, 24, 32, 64, 100, 128, 256] * 3)[:26])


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


def prefix_sums(sizes: torch.Tensor | list[int]) -> torch.Tensor:
    return torch.cat([torch.zeros(1, dtype=torch.int64), torch.as_tensor(sizes).cumsum(0)])


def fill_randomly(weights: torch.Tensor) -> None:
    """Repeats a random block whose length is prime, which is much faster than drawing gigabytes."""
    block = torch.rand(1_000_003).sub(0.5).to(weights.dtype)
    for part in weights.split(len(block)):
        part.copy_(block[: len(part)])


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


def table_starts(shape: Shape) -> torch.Tensor:
    return prefix_sums([rows * dim for rows, dim in zip(shape.rows, shape.dims, strict=True)])


def split_tables(shape: Shape, weights: torch.Tensor) -> list[torch.Tensor]:
    parts = weights.split(table_starts(shape).diff().tolist())
    return [part.view(-1, dim) for part, dim in zip(parts, shape.dims, strict=True)]
