"""Prefix sums, permutations and selections of bags."""

import math

import torch
from torch import Tensor

from ..kernels import arrays, bags, keyed
from ..kernels.arrays import offsets_of
from ..schema import Written
from .define import alias, operator, require

Permuted = tuple[Tensor, Tensor, Tensor | None]
INDEX_TYPES = (torch.int32, torch.int64)


@operator
def asynchronous_complete_cumsum(t_in: Tensor) -> Tensor:
    if t_in.dtype in INDEX_TYPES:
        return arrays.complete_cumsum(t_in)
    return torch.nn.functional.pad(t_in.cumsum(-1, dtype=t_in.dtype), (1, 0))


@operator
def asynchronous_batched_complete_cumsum(values: Tensor) -> Tensor:
    return asynchronous_complete_cumsum(values)


@operator
def asynchronous_inclusive_cumsum(t_in: Tensor) -> Tensor:
    if t_in.dtype in INDEX_TYPES:
        return arrays.cumsum(t_in, True)
    return asynchronous_complete_cumsum(t_in.flatten())[1:].view(t_in.shape)


@operator
def asynchronous_exclusive_cumsum(t_in: Tensor) -> Tensor:
    if t_in.dtype in INDEX_TYPES:
        return arrays.cumsum(t_in, False)
    return asynchronous_complete_cumsum(t_in.flatten())[:-1].view(t_in.shape)


@operator
def offsets_range(offsets: Tensor, range_size: int) -> Tensor:
    return bags.positions_in_bags(
        torch.cat([offsets, offsets.new_full((1,), range_size)]), range_size
    )


@operator
def lengths_range(t_in: Tensor, shape: list[int] | None = None) -> Tensor:
    total = None if shape is None else math.prod(shape)
    return bags.positions_in_bags(arrays.complete_cumsum(t_in), total)


@operator
def segment_sum_csr(batch_size: int, csr_seg: Tensor, values: Tensor) -> Tensor:
    offsets = csr_seg if batch_size == 1 else bags.wide(csr_seg) * batch_size
    if values.dtype.is_floating_point or values.dtype in INDEX_TYPES:
        return bags.segment_sum(values if values.dim() == 1 else values.reshape(-1), offsets)
    return bags.segment_sum(values.reshape(-1).long(), offsets).to(values.dtype)


@operator
def invert_permute(permute: Tensor) -> Tensor:
    return arrays.invert_permutation(permute)


@operator
def expand_into_jagged_permute(
    permute: Tensor, input_offset: Tensor, output_offset: Tensor, output_size: int
) -> Tensor:
    require(output_offset.numel() == permute.numel() + 1, "output_offset must end each new bag")
    return bags.expand_permutation(input_offset, permute, output_size)


def select(
    indices: Tensor, offsets: Tensor, values: Tensor, weights: Tensor | None, total: int | None
) -> tuple[Tensor, Tensor | None]:
    chosen = bags.select_bags(values, offsets, indices, total)
    if weights is None:
        return chosen, None
    return chosen, bags.select_bags(weights, offsets, indices, chosen.shape[0])


@operator
def permute_1D_sparse_data(
    permute: Tensor,
    lengths: Tensor,
    values: Tensor,
    weights: Tensor | None = None,
    permuted_lengths_sum: int | None = None,
) -> Permuted:
    new_lengths = arrays.index_select(lengths.reshape(-1), permute)
    return new_lengths, *select(permute, offsets_of(lengths), values, weights, permuted_lengths_sum)


@operator
def permute_2D_sparse_data(
    permute: Tensor,
    lengths: Tensor,
    values: Tensor,
    weights: Tensor | None = None,
    permuted_lengths_sum: int | None = None,
) -> Permuted:
    require(lengths.dim() == 2, f"lengths has {lengths.dim()} dimensions, but must have 2")
    new_lengths = arrays.index_select(lengths, permute)
    key_offsets = arrays.complete_cumsum(lengths.sum(1))
    return new_lengths, *select(permute, key_offsets, values, weights, permuted_lengths_sum)


alias("permute_sparse_data", permute_2D_sparse_data)


@operator
def permute_2D_sparse_data_input1D(
    permute: Tensor,
    lengths: Tensor,
    values: Tensor,
    stride: int,
    weights: Tensor | None = None,
    permuted_lengths_sum: int | None = None,
) -> Permuted:
    # With no samples, the lengths cannot tell how many keys there are.
    if isinstance(stride, int) and stride == 0:
        return lengths.clone(), values[:0].clone(), None if weights is None else weights[:0].clone()
    new_lengths, new_values, new_weights = permute_2D_sparse_data(
        permute, lengths.reshape(-1, stride), values, weights, permuted_lengths_sum
    )
    return new_lengths.view(-1), new_values, new_weights


@operator
def permute_2D_sparse_preallocated_out(
    permute: Tensor,
    lengths: Tensor,
    values: Tensor,
    weights: Tensor | None = None,
    permuted_lengths_sum: int | None = None,
    permuted_lengths_out: Written | None = None,
    permuted_indices_out: Written | None = None,
    permuted_weights_out: Written | None = None,
) -> Permuted:
    def placed(result: Tensor | None, out: Tensor | None) -> Tensor | None:
        return result if result is None or out is None else out.copy_(result)

    new = permute_2D_sparse_data(permute, lengths, values, weights, permuted_lengths_sum)
    return (
        placed(new[0], permuted_lengths_out),
        placed(new[1], permuted_indices_out),
        placed(new[2], permuted_weights_out),
    )


@operator
def keyed_jagged_index_select_dim1(
    values: Tensor,
    lengths: Tensor,
    offsets: Tensor,
    indices: Tensor,
    batch_size: int,
    weights: Tensor | None = None,
    selected_lengths_sum: int | None = None,
) -> list[Tensor]:
    chosen = indices
    if lengths.numel() != batch_size:
        numbers = torch.arange(lengths.numel(), device=lengths.device).view(-1, batch_size)
        chosen = arrays.index_select(numbers.t(), indices).t().reshape(-1)
    new_values, new_weights = select(chosen, offsets, values, weights, selected_lengths_sum)
    results = [new_values, arrays.index_select(lengths, chosen)]
    return results if new_weights is None else [*results, new_weights]


@operator
def jagged_index_select(
    values: Tensor, lengths: Tensor, indices: Tensor, num_dense_output_rows: int | None = None
) -> list[Tensor]:
    chosen = bags.select_bags(values, offsets_of(lengths), indices, num_dense_output_rows)
    return [chosen, arrays.index_select(lengths, indices)]


@operator
def jagged_index_select_2d_forward_v2(
    values: Tensor,
    indices: Tensor,
    input_offsets: Tensor,
    output_offsets: Tensor,
    num_dense_output_rows: int | None = None,
) -> Tensor:
    """Its offsets are the bags' ends."""
    require(output_offsets.numel() == indices.numel(), "output_offsets must end each new bag")
    offsets = torch.nn.functional.pad(input_offsets, (1, 0))
    return bags.select_bags(values, offsets, indices, num_dense_output_rows)


@operator
def jagged_unique_indices(
    hash_size_cumsum: Tensor, hash_size_offsets: Tensor, offsets: Tensor, indices: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    distinct, lengths, inverse = keyed.unique(indices, offsets, hash_size_cumsum, hash_size_offsets)
    return lengths, arrays.complete_cumsum(lengths), distinct, inverse
