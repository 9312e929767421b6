"""Kernels on a batch's keys."""

import itertools

import torch
from torch import Tensor

from . import sessions
from .bags import count_bags, wide
from .kernel import Kernel, on_host, size_from_data
from .sessions import DRY, Session


@Kernel
def bucketize(
    session: Session,
    ids: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    strides: Tensor | None,
    block_sizes: Tensor,
    buckets: int,
    keep_ids: bool,
    with_positions: bool,
    with_permutation: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The new ids, offsets, weights, positions and permutation. Those not asked for are empty."""

    def room(wanted: bool, dtype: torch.dtype) -> Tensor:
        return ids.new_empty(ids.numel() if wanted else 0, dtype=dtype)

    wanted = [weights is not None, with_positions, with_permutation]
    extras = list(map(room, wanted, [torch.float32, torch.int64, torch.int64]))
    new_ids = room(True, ids.dtype)
    new_offsets = ids.new_empty(count_bags(offsets) * buckets + 1, dtype=torch.int64)
    if session is not DRY:
        binary = sessions.binary(ids.device.type)
        ids, offsets = ids.contiguous(), wide(offsets)
        weights = None if weights is None else weights.contiguous()
        if (total := offsets[-1]).is_cpu and int(total) != ids.numel():
            raise RuntimeError(f"the lengths add up to {int(total)}, for {ids.numel()} indices")
        if not ids.is_cpu:  # where that check would have to wait
            for result in (new_ids, *extras):
                result.zero_()
        bags_per_key = None if strides is None else on_host(session, strides)
        given = [extra if want else None for extra, want in zip(extras, wanted, strict=True)]
        session.bucketize(
            binary.Batch(ids, offsets, weights, bags_per_key),
            on_host(session, block_sizes),
            buckets,
            keep_ids,
            binary.Bucketized(new_ids, new_offsets, *given),
        )
    return new_ids, new_offsets, extras[0], extras[1], extras[2]


@Kernel
def unique(
    session: Session, ids: Tensor, offsets: Tensor, first_rows: Tensor, first_keys: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Each table's distinct ids, their lengths when dealt evenly to its bags, and the inverse.

    Tables begin at the keys in `first_keys`, and key `k`'s at row `first_rows[k]` of them all.
    """
    lengths, inverse = offsets.new_zeros(count_bags(offsets)), ids.new_zeros(ids.shape)
    if session is DRY:
        return ids.new_empty(size_from_data(session, None, int)), lengths, inverse
    rows = on_host(session, first_rows)
    keys = len(rows) - 1
    tables = list(itertools.pairwise(sorted({0, keys, *on_host(session, first_keys)})))
    if keys < 1 or tables[0][0] < 0 or tables[-1][1] > keys:
        raise RuntimeError(f"hash_size_offsets must lie within the {keys} keys, and there be some")

    distinct = ids.new_empty(ids.shape)
    starts = offsets.new_empty(len(tables) + 1, dtype=torch.int64)
    ids, offsets = ids.contiguous(), wide(offsets)
    session.unique(
        sessions.binary(ids.device.type).Batch(ids, offsets, None, None),
        [table for table, (first, last) in enumerate(tables) for _ in range(first, last)],
        [rows[last] - rows[first] for first, last in tables],
        distinct,
        starts,
        inverse,
    )
    counts = starts.diff().tolist()
    session.raise_errors(False)
    for (first, last), count in zip(tables, counts, strict=True):
        bags = lengths.view(keys, -1)[first:last].view(-1) if count > 0 else None
        if bags is not None:
            each, more = divmod(count, len(bags))
            bags.fill_(each)[:more] += 1
    return distinct[: sum(counts)].clone(), lengths, inverse
