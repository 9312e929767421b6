"""Splits each bag among the ranks that hold a table's rows."""

import torch
from torch import Tensor

from ..kernels import arrays, bags, keyed
from ..kernels.arrays import offsets_of
from .define import operator, require


def unsigned_divmod(ids: Tensor, divisor: Tensor | int) -> tuple[Tensor, Tensor]:
    """In 64 bits, reading the ids as unsigned numbers of their own width."""
    if ids.dtype == torch.int32:
        wide = ids.long() & 0xFFFFFFFF
        return wide // divisor, wide % divisor
    quotient = ((ids >> 1) & (2**63 - 1)) // divisor * 2
    rest = ids - quotient * divisor
    over = (rest >= divisor).long()
    return quotient + over, rest - over * divisor


def place_ids(
    ids: Tensor,
    key_of_id: Tensor,
    block_sizes: Tensor,
    buckets: int,
    boundaries: list[Tensor] | None,
    total_blocks: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Each id's bucket and local id, where these differ by key in more than a block's size."""
    size = block_sizes.long()[key_of_id]
    blocks = (
        torch.full_like(size, buckets) if total_blocks is None else total_blocks.long()[key_of_id]
    )
    turn, block = unsigned_divmod(ids, blocks)
    if not boundaries:
        per_bucket = blocks // buckets
        rows = (size * per_bucket).clamp(min=1)
        inside = (ids >= 0) & (size > 0) & (ids // rows < buckets)
        return ids.div(rows, rounding_mode="floor").where(inside, block // per_bucket), (
            ids % rows
        ).where(inside, turn)

    # With no block size, the boundaries divide the blocks and not the rows.
    require(
        all(0 < one.numel() <= buckets + 1 for one in boundaries),
        "block_bucketize_pos takes up to my_size + 1 boundaries for each key",
    )
    filled = [torch.cat([one, one[-1:].expand(buckets + 1 - one.numel())]) for one in boundaries]
    bounds = torch.stack(filled).to(ids.device, torch.int64)
    end = bounds[:, -1][key_of_id]
    row = ids.long().where(size > 0, block * end // blocks)
    bucket = torch.zeros_like(row)
    for inner in bounds[:, 1:-1].unbind(1):
        bucket += row >= inner[key_of_id]
    inside = (row >= 0) & (row < end)
    cycles, cyclic_bucket = unsigned_divmod(ids, buckets)
    local = (row - bounds[key_of_id, bucket]).where(inside, cycles)
    return bucket.where(inside, cyclic_bucket), local.where(size > 0, turn)


def keys_of_ids(lengths: Tensor, keys: int, batch_sizes: Tensor | None, total: int) -> Tensor:
    if batch_sizes is None:
        per_key = lengths.view(keys, lengths.numel() // max(keys, 1)).sum(1)
    else:
        per_key = bags.segment_sum(lengths.long(), offsets_of(batch_sizes))
    ends = per_key.cumsum(0)
    positions = torch.arange(total, device=lengths.device)
    return torch.searchsorted(ends, positions, right=True).clamp(max=max(keys - 1, 0))


@operator
def block_bucketize_sparse_features_inference(
    lengths: Tensor,
    indices: Tensor,
    bucketize_pos: bool,
    sequence: bool,
    block_sizes: Tensor,
    my_size: int,
    weights: Tensor | None = None,
    batch_size_per_feature: Tensor | None = None,
    max_B: int = -1,
    block_bucketize_pos: list[Tensor] | None = None,
    return_bucket_mapping: bool = False,
    keep_orig_idx: bool = False,
    total_num_blocks: Tensor | None = None,
    keep_orig_idx_per_feature: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None, Tensor | None, Tensor | None]:
    """`max_B` only sizes FBGEMM's grid."""
    require(my_size > 0, "my_size must be at least 1")
    lengths, ids, keys = lengths.reshape(-1), indices.reshape(-1), block_sizes.numel()
    plain = not block_bucketize_pos and total_num_blocks is None
    plain = plain and keep_orig_idx_per_feature is None
    if not plain:
        # The kernel then deals out the buckets' own numbers, and the ids follow them.
        key_of_id = keys_of_ids(lengths, keys, batch_size_per_feature, ids.numel())
        bucket, local = place_ids(
            ids, key_of_id, block_sizes, my_size, block_bucketize_pos, total_num_blocks
        )
        if keep_orig_idx_per_feature is not None:
            local = ids.long().where(keep_orig_idx_per_feature[key_of_id], local)
        elif keep_orig_idx:
            local = ids
        ids, block_sizes = bucket, torch.ones(keys, dtype=torch.int64, device="cpu")

    carried = weights is not None and weights.dim() == 1 and weights.dtype == torch.float32
    carried = carried and weights is not None and not weights.requires_grad
    gathers = not plain or (weights is not None and not carried)
    new_ids, offsets, new_weights, positions, permutation = keyed.bucketize(
        ids,
        offsets_of(lengths),
        weights if carried else None,
        batch_size_per_feature,
        block_sizes,
        my_size,
        keep_orig_idx,
        bucketize_pos,
        sequence or gathers,
    )
    origins = arrays.invert_permutation(permutation) if gathers else None
    if not plain:
        new_ids = arrays.index_select(local.to(indices.dtype), origins)
    if not carried:
        new_weights = None if weights is None else arrays.index_select(weights, origins)
    mapping = None
    if sequence and return_bucket_mapping:
        ends = offsets[1:].view(my_size, -1)[:, -1:].contiguous().view(-1)
        mapping = torch.searchsorted(ends, permutation, right=True).to(indices.dtype)
    return (
        offsets.diff().to(lengths.dtype),
        new_ids,
        new_weights,
        positions.to(indices.dtype) if bucketize_pos else None,
        permutation.to(indices.dtype) if sequence else None,
        mapping,
    )


@operator
def block_bucketize_sparse_features(
    lengths: Tensor,
    indices: Tensor,
    bucketize_pos: bool,
    sequence: bool,
    block_sizes: Tensor,
    my_size: int,
    weights: Tensor | None = None,
    batch_size_per_feature: Tensor | None = None,
    max_B: int = -1,
    block_bucketize_pos: list[Tensor] | None = None,
    keep_orig_idx: bool = False,
    total_num_blocks: Tensor | None = None,
    keep_orig_idx_per_feature: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None, Tensor | None]:
    return block_bucketize_sparse_features_inference(
        *(lengths, indices, bucketize_pos, sequence, block_sizes, my_size, weights),
        *(batch_size_per_feature, max_B, block_bucketize_pos, False, keep_orig_idx),
        *(total_num_blocks, keep_orig_idx_per_feature),
    )[:5]


@operator
def block_bucketize_sparse_features_2d_weights(
    lengths: Tensor,
    indices: Tensor,
    bucketize_pos: bool,
    sequence: bool,
    block_sizes: Tensor,
    my_size: int,
    weights: Tensor,
    weights_dim: int = 1,
    batch_size_per_feature: Tensor | None = None,
    max_B: int = -1,
    block_bucketize_pos: list[Tensor] | None = None,
    keep_orig_idx: bool = False,
    total_num_blocks: Tensor | None = None,
    keep_orig_idx_per_feature: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None]:
    rows = weights.reshape(indices.numel(), weights_dim)
    return block_bucketize_sparse_features(
        *(lengths, indices, bucketize_pos, sequence, block_sizes, my_size, rows),
        *(batch_size_per_feature, max_B, block_bucketize_pos, keep_orig_idx),
        *(total_num_blocks, keep_orig_idx_per_feature),
    )
