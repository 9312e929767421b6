"""Lookups and their gradients.

Each takes `buffers` and their `layout`, and then a batch: `ids`, `offsets`, any `weights`, and
for a variable batch its `strides`, for each key and then for each rank.
"""

import warnings
from collections import Counter
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from . import sessions
from .bags import count_bags, wide
from .kernel import Kernel, size_from_data
from .layout import TablePlace, parse, rows_of
from .sessions import DRY, Session, planned

_calls_with_bad_ids: Counter[str] = Counter()


def warn_of_bad_id(layout: str, bad_id: str) -> None:
    """For each set of tables, the first ten times, and then ever more seldom."""
    _calls_with_bad_ids[layout] += 1
    if (count := _calls_with_bad_ids[layout]) <= 10 or count.bit_count() == 1:
        text = f"jagged_torch skipped a bad id, in {count} lookups so far: {bad_id}"
        warnings.warn(text, RuntimeWarning, stacklevel=1)


class Batch:
    """The binary's Batch, which only points to the tensors that this keeps."""

    def __init__(
        self, ids: Tensor, offsets: Tensor, weights: Tensor | None, strides: list[int] | None
    ) -> None:
        weights = None if weights is None else weights.float().contiguous()
        self.tensors = ids.contiguous(), wide(offsets), weights
        self.binary = sessions.binary(ids.device.type)
        self.view = self.binary.Batch(*self.tensors, strides)


def output_shape(layout: str, ids: Tensor, offsets: Tensor, strides: list[int] | None) -> list[int]:
    parsed, widths = parse(layout)
    if parsed.pooling == "none":
        return [ids.numel(), max(widths, default=0)]
    if strides is None:
        return [count_bags(offsets) // max(len(widths), 1), sum(widths)]
    ranks = max(len(strides) // max(len(widths), 1), 1)
    return [
        sum(width * sum(strides[k * ranks : (k + 1) * ranks]) for k, width in enumerate(widths))
    ]


def look_up(
    session: Session,
    ids: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    strides: list[int] | None,
    buffers: list[Tensor],
    layout: str,
) -> Tensor:
    out = ids.new_empty(output_shape(layout, ids, offsets, strides), dtype=torch.float32)
    if session is DRY:
        return out
    batch, parsed = Batch(ids, offsets, weights, strides), parse(layout)[0]
    buffers = [buffer.contiguous() for buffer in buffers]

    def make() -> Any:
        return batch.binary.Lookup(session, parsed.bind(batch.binary, buffers))

    planned(session, layout, buffers, make).run(session, batch.view, out)
    if parsed.bad_ids == "raise" and sessions.can_wait_for(ids):
        session.raise_errors(True)
    if parsed.bad_ids == "warn" and (bad_id := session.take_warning()):
        warn_of_bad_id(layout, bad_id)
    return out


@Kernel
def lookup(
    session: Session,
    ids: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    strides: list[int] | None,
    buffers: list[Tensor],
    layout: str,
) -> Tensor:
    """The buffers get dense gradients."""
    return look_up(session, ids, offsets, weights, strides, buffers, layout)


def room_for_weights(ids: Tensor, wanted: bool) -> Tensor:
    return ids.new_empty(ids.numel() if wanted else 0, dtype=torch.float32)


def row_gradients(
    session: Session,
    batch: Batch,
    buffers: list[Tensor],
    layout: str,
    grad: Tensor,
    grad_weights: Tensor | None,
) -> Iterator[tuple[TablePlace, Tensor, Tensor]]:
    """Each table, its distinct rows, and their gradients. Waits for a GPU."""
    parsed = parse(layout)[0]
    buffers = [buffer.contiguous() for buffer in buffers]
    tables = parsed.bind(batch.binary, buffers)
    sums = batch.binary.RowGradients(session, tables, batch.view, grad.contiguous(), grad_weights)
    starts = sums.starts()
    rows = grad.new_empty(starts[-1], dtype=torch.int64)
    values = grad.new_empty((starts[-1], max((place.dim for place in parsed.tables), default=1)))
    sums.copy_to(session, rows, values)
    for place, first, last in zip(parsed.tables, starts, starts[1:], strict=False):
        dtype = buffers[place.buffer].dtype
        yield place, rows[first:last], values[first:last, : place.dim].to(dtype)


@Kernel
def dense_gradient(
    session: Session,
    ids: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    strides: list[int] | None,
    buffers: list[Tensor],
    layout: str,
    grad: Tensor,
    of_weights: bool,
) -> list[Tensor]:
    """That of the weights, and then that of each buffer."""
    grad_weights = room_for_weights(ids, of_weights)
    grads = [buffer.new_zeros(buffer.shape) for buffer in buffers]
    if session is not DRY:
        batch, wanted = Batch(ids, offsets, weights, strides), grad_weights if of_weights else None
        for place, rows, values in row_gradients(session, batch, buffers, layout, grad, wanted):
            rows_of(place, grads).index_copy_(0, rows, values)
    return [grad_weights, *grads]


@Kernel
def sparse_gradient(
    session: Session,
    ids: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    buffers: list[Tensor],
    layout: str,
    grad: Tensor,
    of_weights: bool,
) -> list[Tensor]:
    """That of the weights; and then each table's distinct rows, and their gradients."""
    results = [grad_weights := room_for_weights(ids, of_weights)]
    if session is DRY:
        for place in parse(layout)[0].tables:
            count = size_from_data(session, None, int)
            values = buffers[place.buffer].new_empty((count, place.dim))
            results += [ids.new_empty(count, dtype=torch.int64), values]
        return results
    batch, wanted = Batch(ids, offsets, weights, None), grad_weights if of_weights else None
    for _, rows, values in row_gradients(session, batch, buffers, layout, grad, wanted):
        results += [rows.clone(), values.clone(memory_format=torch.contiguous_format)]
    return results


@lookup.gradient("ids", "offsets", "weights", "buffers")
def _(grad: Tensor, call: SimpleNamespace) -> dict[str, Any]:
    batch, wanted = (call.ids, call.offsets, call.weights, call.strides), call.wanted["weights"]
    of_weights, *grads = dense_gradient(*batch, call.buffers, call.layout, grad, wanted)
    return {"weights": of_weights.to(call.weights.dtype) if wanted else None, "buffers": grads}
