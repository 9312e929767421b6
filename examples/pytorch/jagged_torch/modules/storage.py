"""FBGEMM's flat buffers, in which the tables of each location follow one another."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..kernels import sessions
from .configs import EmbeddingLocation

SUFFIXES = ("host", "dev", "uvm")
"""Of the buffers' names, in the order in which kernels get them."""
HOST, DEV, UVM = range(3)


class Split(NamedTuple):
    """Each table's location, buffer and start; and the size of each buffer."""

    locations: list[EmbeddingLocation]
    buffers: list[int]
    starts: list[int]
    sizes: list[int]


def split(sizes: Sequence[int], locations: Sequence[EmbeddingLocation]) -> Split:
    result = Split(list(locations), [], [], [0, 0, 0])
    for size, location in zip(sizes, locations, strict=True):
        managed = location in (EmbeddingLocation.MANAGED, EmbeddingLocation.MANAGED_CACHING)
        buffer = UVM if managed else HOST if location == EmbeddingLocation.HOST else DEV
        result.buffers.append(buffer)
        result.starts.append(result.sizes[buffer])
        result.sizes[buffer] += size
    return result


def zeros(size: int, buffer: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    memory = torch.empty(0 if buffer == UVM else size, dtype=dtype, device=device)
    if buffer == UVM:
        memory = torch.ops.fbgemm.new_managed_tensor(memory, [size])
    if memory.is_cpu and type(memory) is Tensor:
        sessions.binary("cpu").advise_huge_pages(memory)
    return memory.zero_()


def choose_device(device: torch.device | str | int | None, on_cpu: bool) -> torch.device:
    if device is not None:
        return torch.device(device)
    if on_cpu:
        return torch.device("cpu")
    if torch.xpu.is_available() and not torch.cuda.is_available():
        return torch.device("xpu", torch.xpu.current_device())
    return torch.device("cuda", torch.cuda.current_device())


def checked_table_map(feature_table_map: Sequence[int] | None, tables: int) -> list[int]:
    if feature_table_map is None:
        return list(range(tables))
    for feature, table in enumerate(feature_table_map):
        if not 0 <= table < tables:
            raise ValueError(f"feature {feature} asks for table {table} of {tables}")
    return list(feature_table_map)


def describe_features(
    shapes: Sequence[tuple[int, int]], table_map: Sequence[int]
) -> dict[str, Tensor]:
    """The small buffers of FBGEMM's state dicts. Our kernels read none of them."""
    rows, dims = ([shapes[table][side] for table in table_map] for side in (0, 1))
    first_rows = list(itertools.accumulate((shape[0] for shape in shapes), initial=0))
    with torch.device("cpu"):
        return {
            "D_offsets": torch.tensor([0, *itertools.accumulate(dims)], dtype=torch.int32),
            "hash_size_cumsum": torch.tensor([first_rows[table] for table in (*table_map, -1)]),
            "rows_per_table": torch.tensor(rows, dtype=torch.int64),
            "bounds_check_warning": torch.zeros(1, dtype=torch.int64),
            "feature_dims": torch.tensor(dims, dtype=torch.int64),
            "table_wise_cache_miss": torch.zeros(0, dtype=torch.int64),
        }


def flat_strides(batch_size_per_feature_per_rank: list[list[int]] | None) -> list[int] | None:
    if batch_size_per_feature_per_rank is None:
        return None
    strides: list[int] = []
    for of_feature in batch_size_per_feature_per_rank:
        strides.extend(of_feature)
    return strides


def detach_frozen(
    weights: Tensor | None,
    feature_requires_grad: Tensor | None,
    offsets: Tensor,
    batch_size_per_feature_per_rank: list[list[int]] | None,
) -> Tensor | None:
    """Stops the gradient of the per-id weights of the features that want none."""
    if weights is None or feature_requires_grad is None:
        return weights
    features = feature_requires_grad.numel()
    if batch_size_per_feature_per_rank is None:
        bags = [(offsets.numel() - 1) // features] * features
    else:
        bags = [sum(of_feature) for of_feature in batch_size_per_feature_per_rank]
    ends = offsets[torch.tensor(bags, device=offsets.device).cumsum(0)[:-1]]
    positions = torch.arange(weights.numel(), device=weights.device)
    wanted = feature_requires_grad[torch.searchsorted(ends, positions, right=True)] != 0
    return torch.where(wanted, weights, weights.detach())
