"""Padding, and arithmetic on jagged tensors."""

import torch
from torch import Tensor

from ..kernels import bags
from ..kernels.arrays import offsets_of
from .define import operator, require

WithOffsets = tuple[Tensor, list[Tensor]]


@operator
def jagged_to_padded_dense(
    values: Tensor, offsets: list[Tensor], max_lengths: list[int], padding_value: float = 0.0
) -> Tensor:
    require(len(offsets) > 0, "offsets is an empty list, but needs a tensor for each level")
    return bags.to_padded(values, offsets, max_lengths, padding_value)


@operator
def jagged_2d_to_dense(values: Tensor, offsets: Tensor, max_sequence_length: int) -> Tensor:
    return bags.to_padded(values, [offsets], [max_sequence_length], 0)


@operator
def jagged_1d_to_dense(
    values: Tensor, offsets: Tensor, max_sequence_length: int, padding_value: int
) -> Tensor:
    return bags.to_padded(values, [offsets], [max_sequence_length], padding_value)


@operator
def pack_segments(t_in: Tensor, lengths: Tensor, max_length: int) -> Tensor:
    return bags.to_padded(t_in, [offsets_of(lengths)], [max_length], 0)


@operator
def dense_to_jagged(
    dense: Tensor, x_offsets: list[Tensor], total_L: int | None = None
) -> WithOffsets:
    require(len(x_offsets) > 0, "x_offsets is an empty list, but needs a tensor for each level")
    return bags.from_padded(dense, x_offsets, total_L), x_offsets


def beside(x_values: Tensor, x_offsets: list[Tensor], y: Tensor) -> Tensor:
    """The entries of `y` at the places of the values."""
    entries = dense_to_jagged(y, x_offsets, x_values.shape[0])[0]
    require(entries.shape[1:] == x_values.shape[1:], "x_values and y must have the same width")
    return entries


@operator
def jagged_dense_elementwise_add(x_values: Tensor, x_offsets: list[Tensor], y: Tensor) -> Tensor:
    padded = jagged_to_padded_dense(x_values, x_offsets, list(y.shape[1 : 1 + len(x_offsets)]))
    require(padded.shape == y.shape, "y must have the shape of the padded x_values")
    return padded.add_(y)


@operator
def jagged_dense_elementwise_add_jagged_output(
    x_values: Tensor, x_offsets: list[Tensor], y: Tensor
) -> WithOffsets:
    return beside(x_values, x_offsets, y).add_(x_values), x_offsets


@operator
def jagged_dense_dense_elementwise_add_jagged_output(
    x_values: Tensor, x_offsets: list[Tensor], y_0: Tensor, y_1: Tensor
) -> WithOffsets:
    first = beside(x_values, x_offsets, y_0).add_(x_values)
    return first.add_(beside(x_values, x_offsets, y_1)), x_offsets


@operator
def jagged_dense_elementwise_mul(
    x_values: Tensor, x_offsets: list[Tensor], y: Tensor
) -> WithOffsets:
    return beside(x_values, x_offsets, y).mul_(x_values), x_offsets


@operator
def jagged_softmax(values: Tensor, x_offsets: Tensor, max_L: int) -> tuple[Tensor, Tensor]:
    return bags.softmax(values, x_offsets, max_L), x_offsets


@operator
def jagged_dense_bmm(
    x_values: Tensor, x_offsets: Tensor, y: Tensor, max_L: int
) -> tuple[Tensor, Tensor]:
    return bags.dense_bmm(x_values, x_offsets, y, max_L), x_offsets


@operator
def jagged_jagged_bmm(x_values: Tensor, y_values: Tensor, x_offsets: Tensor, max_L: int) -> Tensor:
    return bags.jagged_bmm(x_values, x_offsets, y_values, max_L)


@operator
def batched_dense_vec_jagged_2d_mul(v: Tensor, a_values: Tensor, a_offsets: Tensor) -> Tensor:
    """For each bag and head, the sum of its rows under the weights of one row of `v`."""
    count, total = bags.count_bags(a_offsets), a_values.shape[0]
    heads = v.shape[0] // count if count > 0 else 1
    width = a_values.shape[1] // heads
    weights = bags.from_padded(v.reshape(count, heads, v.shape[1]).mT, [a_offsets], total)
    terms = a_values.reshape(total, heads, width) * weights.unsqueeze(2)
    return bags.segment_sum(terms, a_offsets).view(count * heads, width)


@operator
def jagged_slice(
    x_values: Tensor, x_lengths: Tensor, start: Tensor, slice_length: int
) -> tuple[Tensor, Tensor]:
    # Each bag is three: what comes before the slice, the slice, and the rest.
    kept = (x_lengths - start).clamp(0, slice_length).to(x_lengths.dtype)
    parts = torch.stack([start, kept, x_lengths - start - kept], dim=1)
    middles = torch.arange(1, parts.numel() + 1, 3, device=parts.device)[: start.numel()]
    return bags.select_bags(x_values, offsets_of(parts), middles, None), kept
