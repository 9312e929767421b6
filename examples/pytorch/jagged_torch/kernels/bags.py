"""Kernels on bags: values, which may be rows, and their offsets."""

import functools
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from .arrays import index_select
from .kernel import Kernel, size_from_data
from .sessions import DRY, Session


def wide(offsets: Tensor) -> Tensor:
    """Any other type is left for the binary to refuse."""
    return (offsets.long() if offsets.dtype == torch.int32 else offsets).contiguous()


def selected_size(session: Session, offsets: Tensor, indices: Tensor, given: int | None) -> int:
    return size_from_data(session, given, lambda: index_select(offsets.diff(), indices).sum())


@Kernel
def select_bags(
    session: Session, values: Tensor, offsets: Tensor, indices: Tensor, total: int | None
) -> Tensor:
    out = values.new_empty((selected_size(session, offsets, indices, total), *values.shape[1:]))
    session.select_bags(values.contiguous(), wide(offsets), indices.contiguous(), out)
    return out


@Kernel
def select_bags_backward(
    session: Session, grad: Tensor, offsets: Tensor, indices: Tensor, total: int
) -> Tensor:
    out = grad.new_empty((total, *grad.shape[1:]))
    session.select_bags_backward(grad.contiguous(), wide(offsets), indices.contiguous(), out)
    return out


@select_bags.gradient("offsets", "indices")
def _(grad: Tensor, call: SimpleNamespace) -> dict[str, Any]:
    total = call.shapes["values"][0]
    return {"values": select_bags_backward(grad, call.offsets, call.indices, total)}


@Kernel
def expand_permutation(session: Session, offsets: Tensor, indices: Tensor, total: int) -> Tensor:
    out = offsets.new_empty(total)
    session.expand_permutation(offsets.contiguous(), indices.contiguous(), out)
    return out


@Kernel
def positions_in_bags(session: Session, offsets: Tensor, total: int | None) -> Tensor:
    out = offsets.new_empty(size_from_data(session, total, lambda: offsets[-1]))
    session.positions_in_bags(offsets.contiguous(), out)
    return out


@Kernel
def segment_sum(session: Session, values: Tensor, offsets: Tensor) -> Tensor:
    out = values.new_empty((count_bags(offsets), *values.shape[1:]))
    session.segment_sum(values.contiguous(), wide(offsets), out)
    return out


@Kernel
def segment_sum_backward(session: Session, grad: Tensor, offsets: Tensor, total: int) -> Tensor:
    out = grad.new_empty((total, *grad.shape[1:]))
    session.segment_sum_backward(grad.contiguous(), wide(offsets), out)
    return out


@segment_sum.gradient("offsets")
def _(grad: Tensor, call: SimpleNamespace) -> dict[str, Any]:
    return {"values": segment_sum_backward(grad, call.offsets, call.shapes["values"][0])}


def count_bags(offsets: Tensor) -> int:
    torch._check(offsets.numel() > 0, lambda: "the offsets are empty, but even no bags have one")
    return offsets.numel() - 1  # type: ignore[no-any-return]


@functools.lru_cache(maxsize=64)
def bits_of(text: str, dtype: torch.dtype) -> int:
    """By its text, which tells the two zeros apart."""
    words = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
    number = float(text) if dtype.is_floating_point or not text.lstrip("-").isdigit() else int(text)
    return int(torch.tensor(number, dtype=dtype, device="cpu").view(words[dtype.itemsize]))


@Kernel
def to_padded(
    session: Session,
    values: Tensor,
    offsets: list[Tensor],
    lengths: list[int],
    padding: torch.types.Number,
) -> Tensor:
    """`offsets` and `lengths` have an entry for each level, outermost first."""
    out = values.new_empty((count_bags(offsets[0]), *lengths, *values.shape[1:]))
    if session is not DRY:
        bits = bits_of(str(padding), values.dtype)
        session.to_padded(values.contiguous(), list(map(wide, offsets)), lengths, bits, out)
    return out


@Kernel
def from_padded(
    session: Session, dense: Tensor, offsets: list[Tensor], total: int | None
) -> Tensor:
    levels = len(offsets)
    rows = size_from_data(session, total, lambda: offsets[-1][-1])
    out = dense.new_empty((rows, *dense.shape[1 + levels :]))
    lengths = list(dense.shape[1 : 1 + levels])
    session.from_padded(dense.contiguous(), list(map(wide, offsets)), lengths, out)
    return out


@to_padded.gradient("offsets")
def _(grad: Tensor, call: SimpleNamespace) -> dict[str, Any]:
    return {"values": from_padded(grad, call.offsets, call.shapes["values"][0])}


@from_padded.gradient("offsets")
def _(grad: Tensor, call: SimpleNamespace) -> dict[str, Any]:
    lengths = list(call.shapes["dense"][1 : 1 + len(call.offsets)])
    return {"dense": to_padded(grad, call.offsets, lengths, 0)}


@Kernel
def softmax(session: Session, values: Tensor, offsets: Tensor, max_length: int) -> Tensor:
    out = values.new_empty(values.shape)
    session.softmax(values.contiguous(), wide(offsets), max_length, out)
    return out


@Kernel
def softmax_backward(
    session: Session, grad: Tensor, result: Tensor, offsets: Tensor, max_length: int
) -> Tensor:
    out = grad.new_empty(grad.shape)
    session.softmax_backward(result.contiguous(), wide(offsets), grad.contiguous(), max_length, out)
    return out


@softmax.gradient("result", "offsets")
def _(grad: Tensor, call: SimpleNamespace) -> dict[str, Any]:
    return {"values": softmax_backward(grad, call.result, call.offsets, call.max_length)}


@Kernel
def dense_bmm(session: Session, x: Tensor, offsets: Tensor, y: Tensor, max_length: int) -> Tensor:
    """`X_b @ y[b]` for each bag."""
    out = x.new_empty((x.shape[0], y.shape[-1]))
    session.jagged_dense_bmm(x.contiguous(), wide(offsets), y.contiguous(), max_length, out)
    return out


@Kernel
def jagged_bmm(session: Session, x: Tensor, offsets: Tensor, y: Tensor, max_length: int) -> Tensor:
    """`X_b.T @ Y_b` for each bag."""
    out = x.new_empty((count_bags(offsets), x.shape[-1], y.shape[-1]))
    session.jagged_jagged_bmm(x.contiguous(), wide(offsets), y.contiguous(), max_length, out)
    return out


@dense_bmm.gradient("x", "offsets", "y")
def _(grad: Tensor, call: SimpleNamespace) -> dict[str, Any]:
    return {
        "x": dense_bmm(grad, call.offsets, call.y.transpose(1, 2), call.max_length),
        "y": jagged_bmm(call.x, call.offsets, grad, call.max_length),
    }


@jagged_bmm.gradient("x", "offsets", "y")
def _(grad: Tensor, call: SimpleNamespace) -> dict[str, Any]:
    return {
        "x": dense_bmm(call.y, call.offsets, grad.transpose(1, 2), call.max_length),
        "y": dense_bmm(call.x, call.offsets, grad, call.max_length),
    }
