"""Rearrangements of pooled embeddings."""

import itertools

import torch
from torch import Tensor

from ..kernels import arrays
from .define import alias, operator, require


@operator
def permute_pooled_embs(
    pooled_embs: Tensor,
    offset_dim_list: Tensor,
    permute_list: Tensor,
    inv_offset_dim_list: Tensor,
    inv_permute_list: Tensor,
) -> Tensor:
    """The inverse lists follow from the others."""
    return arrays.permute_columns(pooled_embs, offset_dim_list, permute_list, False)


for suffix in ("_auto_grad", "_split", "_auto_grad_split"):
    alias(f"permute_pooled_embs{suffix}", permute_pooled_embs)


@operator
def permute_multi_embedding(
    pooled_embs: list[Tensor],
    permutes: Tensor,
    in_shapes: Tensor,
    out_shapes: Tensor,
    out_lengths: list[int],
) -> list[Tensor]:
    """The shapes follow from the tensors and `out_lengths`."""
    require(len(pooled_embs) > 0, "pooled_embs is an empty list")
    outputs: list[Tensor] = arrays.regroup(pooled_embs, permutes, out_lengths)
    return outputs


def list_blocks(
    keys: list[list[str]], lengths: list[list[int]], groups: list[list[str]]
) -> tuple[Tensor, list[int]]:
    """The table that `permute_multi_embedding` takes, and each output's width."""
    sources = {
        key: (tensor, start, width)
        for tensor, (names, widths) in enumerate(zip(keys, lengths, strict=True))
        for key, width, start in zip(
            names, widths, itertools.accumulate(widths, initial=0), strict=False
        )
    }
    blocks: list[list[int]] = []
    uses: dict[str, list[int]] = {}
    out_lengths = [0] * len(groups)
    for output, group in enumerate(groups):
        for key in group:
            require(key in sources, f"key '{key}' is in none of the tensors")
            tensor, start, width = sources[key]
            uses.setdefault(key, []).append(len(blocks))
            blocks.append([tensor, output, start, out_lengths[output], width, 0])
            out_lengths[output] += width
    # The last column chains the uses of a key: forwards from its first, and negated after that.
    for first, *later in uses.values():
        if later:
            blocks[first][5] = later[0]
        for block, following in itertools.pairwise([*later, len(blocks)]):
            blocks[block][5] = -following
    return torch.tensor(blocks, dtype=torch.int32, device="cpu").view(-1, 6), out_lengths


@operator
def kt_regroup_arguments(
    embs: Tensor, keys: list[list[str]], lengths: list[list[int]], groups: list[list[str]]
) -> tuple[Tensor, Tensor, Tensor, list[int]]:
    blocks, out_lengths = list_blocks(keys, lengths, groups)
    in_shapes = embs.new_tensor(list(map(sum, lengths)), dtype=torch.int32)
    return blocks.to(embs.device), in_shapes, in_shapes.new_tensor(out_lengths), out_lengths


@operator
def regroup_keyed_tensor(
    pooled_embs: list[Tensor],
    keys: list[list[str]],
    lengths: list[list[int]],
    groups: list[list[str]],
) -> list[Tensor]:
    require(len(pooled_embs) > 0, "pooled_embs is an empty list")
    outputs: list[Tensor] = arrays.regroup(pooled_embs, *list_blocks(keys, lengths, groups))
    return outputs


@operator
def group_index_select_dim0(input_group: list[Tensor], indices_group: list[Tensor]) -> list[Tensor]:
    require(len(input_group) == len(indices_group), "each input needs a tensor of indices")
    return list(map(arrays.index_select, input_group, indices_group))


@operator
def batch_index_select_dim0(
    inputs: Tensor,
    indices: Tensor,
    input_num_indices: list[int],
    input_rows: list[int],
    input_columns: list[int],
    permute_output_dim_0_1: bool = False,
) -> Tensor:
    if not input_rows:
        return inputs.new_empty(0)
    sizes = input_num_indices, input_rows, input_columns
    return arrays.batch_index_select(inputs, indices, *sizes, permute_output_dim_0_1)


@operator
def batch_index_select_dim0_tensor(
    inputs: Tensor,
    indices: Tensor,
    input_num_indices: Tensor,
    input_rows: Tensor,
    input_columns: Tensor,
    permute_output_dim_0_1: bool = False,
) -> Tensor:
    counts, rows, columns = input_num_indices.tolist(), input_rows.tolist(), input_columns.tolist()
    return batch_index_select_dim0(inputs, indices, counts, rows, columns, permute_output_dim_0_1)
