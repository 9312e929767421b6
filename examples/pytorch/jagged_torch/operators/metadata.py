"""What TorchRec's Triton tables ask of FBGEMM's: checked ids, and ids sorted by row.

An *info* is 32 bits: a key above `info_B_num_bits` bits of a sample.
"""

import warnings
from types import SimpleNamespace

import torch
from torch import Tensor

from ..kernels.arrays import offsets_of
from ..modules.configs import BoundsCheckMode, PoolingMode
from ..schema import Written
from .define import operator, require


def owners(offsets: Tensor, total: int) -> Tensor:
    """The bag of each of so many values."""
    positions = torch.arange(total, device=offsets.device, dtype=offsets.dtype)
    return torch.searchsorted(offsets[1:-1].contiguous(), positions, right=True)


@operator
def get_infos_metadata(unused: Tensor, B: int, T: int) -> tuple[int, int]:
    bits = 32 - int(T).bit_length()
    require(T > 0 and 0 < B < 2**bits, f"{T} keys and {B} samples do not fit in 32 bits")
    return bits, 2**bits - 1


@operator
def bounds_check_indices(
    rows_per_table: Tensor,
    indices: Written,
    offsets: Written,
    bounds_check_mode: int,
    warning: Written,
    weights: Written | None = None,
    B_offsets: Tensor | None = None,
    max_B: int = -1,
    b_t_map: Tensor | None = None,
    info_B_num_bits: int = -1,
    info_B_mask: int = -1,
    bounds_check_version: int = 1,
    prefetch_pipeline: bool = False,
) -> None:
    """Makes bad ids 0, as its callers' kernels need. Bad offsets are always an error. It waits."""
    mode = BoundsCheckMode(bounds_check_mode).name.removeprefix("V2_")
    if mode == "NONE":
        return
    ends = offsets.new_tensor([0, indices.numel()])
    if (torch.cat([ends[:1], offsets, ends[1:]]).diff() < 0).any():
        raise RuntimeError(f"the offsets fall, or leave the {indices.numel()} indices")
    first_bags = B_offsets
    if first_bags is None:
        stride = (offsets.numel() - 1) // max(rows_per_table.numel(), 1)
        first_bags = torch.arange(rows_per_table.numel() + 1, device=offsets.device) * stride
    key = owners(offsets[first_bags], indices.numel())
    bad = (indices < -1) | (indices >= rows_per_table[key])  # -1 marks a pruned row
    count = int(bad.sum())
    if mode == "WARNING":
        warning.fill_(count)
    if count > 0 and mode != "IGNORE":
        at = int(bad.nonzero()[0])
        problem = f"key {int(key[at])}: id {int(indices[at])} is outside its table"
        if mode == "FATAL":
            raise RuntimeError(problem)
        warnings.warn(f"{problem}, so it was made 0", RuntimeWarning, stacklevel=1)
    indices.masked_fill_(bad, 0)


@operator
def generate_vbe_metadata(
    B_offsets: Tensor,
    B_offsets_rank_per_feature: Tensor,
    output_offsets_feature_rank: Tensor,
    D_offsets: Tensor,
    D: int,
    nobag: bool,
    max_B_feature_rank: int,
    info_B_num_bits: int,
    total_B: int,
    vbe_output_offsets: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """For each bag of a variable batch, where its output begins, and its info."""
    keys, ranks = B_offsets_rank_per_feature.shape[0], B_offsets_rank_per_feature.shape[1] - 1
    first_bags = offsets_of(B_offsets_rank_per_feature.diff(dim=1))
    block, bag = owners(first_bags, total_B), torch.arange(total_B, device=B_offsets.device)
    key, rank = block // ranks, block % ranks
    starts = output_offsets_feature_rank if vbe_output_offsets is None else vbe_output_offsets
    width = D if nobag else D_offsets.diff()[key]
    outputs = starts.reshape(-1)[rank * keys + key] + (bag - first_bags[block]) * width
    return outputs, ((key << info_B_num_bits) | (bag - B_offsets[key])).int()


@operator
def transpose_embedding_input(
    hash_size_cumsum: Tensor,
    total_hash_size_bits: int,
    indices: Tensor,
    offsets: Tensor,
    nobag: bool = False,
    vbe_b_t_map: Tensor | None = None,
    info_B_num_bits: int = 26,
    info_B_mask: int = 0,
    total_unique_indices: int = -1,
    is_index_select: bool = False,
    total_L_offsets: Tensor | None = None,
    fixed_L_per_warp: int = 0,
    num_warps_per_feature: int = 0,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The ids as rows of all tables; those sorted, and their infos; and the runs of equal ones:
    their rows, lengths, number and offsets."""
    if is_index_select:
        raise NotImplementedError("jagged_torch does not honour is_index_select")
    keys, count = hash_size_cumsum.numel() - 1, indices.numel()
    bag, stride = owners(offsets, count), max((offsets.numel() - 1) // keys, 1)
    if vbe_b_t_map is None:
        key = bag // stride
        infos = ((key << info_B_num_bits) | (bag % stride)).int()
    else:
        infos = vbe_b_t_map[bag]
        key = (infos.long() & 0xFFFFFFFF) >> info_B_num_bits
    if nobag:
        infos = torch.arange(count, device=indices.device) * keys + key
    rows = (hash_size_cumsum[key] + indices).to(indices.dtype)
    ordered, order = rows.sort(stable=True)

    begins_run = ordered.diff(prepend=ordered[:1] - 1) != 0
    run = begins_run.cumsum(0) - 1
    room = count if total_unique_indices == -1 else total_unique_indices
    run_rows = rows.new_zeros(count).scatter_(0, run, ordered)[:room]
    lengths = rows.new_zeros(count, dtype=torch.int32)
    lengths = lengths.scatter_add_(0, run, torch.ones_like(lengths))[:room]
    runs = begins_run.sum(0, keepdim=True, dtype=torch.int32)
    return rows, ordered, infos[order], run_rows, lengths, runs, offsets_of(lengths).int()


def describe_variable_batch(
    offsets: Tensor,
    batch_size_per_feature_per_rank: list[list[int]] | None,
    pooling_mode: PoolingMode,
    feature_dims_cpu: Tensor,
    device: torch.device,
) -> SimpleNamespace:
    """The arguments of the operator `generate_vbe_metadata`. FBGEMM gives this that name too."""
    if batch_size_per_feature_per_rank is None:
        tensors = ("B_offsets", "B_offsets_rank_per_feature", "output_offsets_feature_rank")
        sizes = ("max_B", "max_B_feature_rank", "output_size")
        return SimpleNamespace(**dict.fromkeys(tensors), **dict.fromkeys(sizes, -1))
    require(pooling_mode != PoolingMode.NONE, "a variable batch must be pooled")
    strides = torch.tensor(batch_size_per_feature_per_rank, device="cpu")
    outputs = offsets_of((strides * feature_dims_cpu[:, None]).t())
    by_rank = torch.nn.functional.pad(strides.cumsum(1), (1, 0))
    return SimpleNamespace(
        B_offsets=offsets_of(strides.sum(1)).to(device, torch.int32),
        B_offsets_rank_per_feature=by_rank.to(device, torch.int32),
        output_offsets_feature_rank=outputs.to(device),
        max_B=int(strides.sum(1).max()),
        max_B_feature_rank=int(strides.max()),
        output_size=int(outputs[-1]),
    )
