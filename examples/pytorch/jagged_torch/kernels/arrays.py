"""Kernels on lists and matrices."""

from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from .kernel import Kernel, on_host
from .sessions import DRY, Session


@Kernel
def complete_cumsum(session: Session, values: Tensor) -> Tensor:
    """Of a list, or of each row of a matrix."""
    if values.dim() not in (1, 2):
        raise RuntimeError(f"a complete cumsum takes 1 or 2 dimensions, not {values.dim()}")
    out = values.new_empty((*values.shape[:-1], values.shape[-1] + 1))
    session.cumsum(values.contiguous(), False, out)
    return out


@Kernel
def offsets_of(session: Session, lengths: Tensor) -> Tensor:
    """In 64 bits, which no sum of 32-bit lengths overflows."""
    out = lengths.new_empty(lengths.numel() + 1, dtype=torch.int64)
    session.cumsum(lengths.contiguous().view(-1), False, out)
    return out


@Kernel
def cumsum(session: Session, values: Tensor, inclusive: bool) -> Tensor:
    """Over all the elements."""
    out = values.new_empty(values.shape)
    if values.dim() == 1:
        session.cumsum(values.contiguous(), inclusive, out)
    else:
        session.cumsum(values.contiguous().view(-1), inclusive, out.view(-1))
    return out


@Kernel
def invert_permutation(session: Session, permutation: Tensor) -> Tensor:
    out = permutation.new_empty(permutation.shape)
    session.invert_permutation(permutation.contiguous(), out)
    return out


@Kernel
def index_select(session: Session, rows: Tensor, indices: Tensor) -> Tensor:
    out = rows.new_empty((indices.numel(), *rows.shape[1:]))
    session.index_select(rows.contiguous(), indices.contiguous(), out)
    return out


@Kernel
def index_select_backward(session: Session, grad: Tensor, indices: Tensor, rows: int) -> Tensor:
    out = grad.new_empty((rows, *grad.shape[1:]))
    session.index_select_backward(grad.contiguous(), indices.contiguous(), out)
    return out


@index_select.gradient("indices")
def _(grad: Tensor, call: SimpleNamespace) -> dict[str, Any]:
    return {"rows": index_select_backward(grad, call.indices, call.shapes["rows"][0])}


def parts_of(flat: Tensor, rows: list[int], columns: list[int], side_by_side: bool) -> list[Tensor]:
    """The matrices of a list that holds them one after another, or as the columns of one."""
    if side_by_side and rows:
        for height in rows:
            torch._check(height == rows[0], lambda: "all inputs need as many indices")
        return list(flat.view(rows[0], sum(columns)).split(columns, dim=1))
    shapes = list(zip(rows, columns, strict=True))
    parts = flat.split([height * width for height, width in shapes])
    return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]


@Kernel
def batch_index_select(
    session: Session,
    inputs: Tensor,
    indices: Tensor,
    counts: list[int],
    rows: list[int],
    columns: list[int],
    side_by_side: bool,
) -> Tensor:
    """`index_select` of each of the matrices in a list."""
    out = inputs.new_empty(sum(count * width for count, width in zip(counts, columns, strict=True)))
    if session is not DRY:
        sources = parts_of(inputs.contiguous().view(-1), rows, columns, False)
        targets = parts_of(out, counts, columns, side_by_side)
        for arguments in zip(sources, indices.contiguous().split(counts), targets, strict=True):
            session.index_select(*arguments)
    return out


@batch_index_select.gradient("indices")
def _(grad: Tensor, call: SimpleNamespace) -> dict[str, Any]:
    grads = parts_of(grad.contiguous(), call.counts, call.columns, call.side_by_side)
    sums = map(index_select_backward, grads, call.indices.split(call.counts), call.rows)
    return {"inputs": torch.cat([one.view(-1) for one in sums]).view(call.shapes["inputs"])}


def matrices(tensors: list[Tensor]) -> list[Tensor]:
    for tensor in tensors:
        if tensor.dim() != 2:
            raise RuntimeError(f"regroup takes matrices, not a tensor of {tensor.dim()} dimensions")
    return [tensor.contiguous() for tensor in tensors]


@Kernel
def regroup(
    session: Session, inputs: list[Tensor], blocks: Tensor, widths: list[int]
) -> list[Tensor]:
    """`blocks` has a row of input, output, their first columns, width, and one unused number."""
    inputs = matrices(inputs)
    outputs = [inputs[0].new_empty((inputs[0].shape[0], width)) for width in widths]
    session.regroup(inputs, on_host(session, blocks), outputs)
    return outputs


@Kernel
def regroup_backward(
    session: Session, grads: list[Tensor], blocks: Tensor, widths: list[int]
) -> list[Tensor]:
    outputs = [grads[0].new_empty((grads[0].shape[0], width)) for width in widths]
    session.regroup_backward(matrices(grads), on_host(session, blocks), outputs)
    return outputs


@regroup.gradient("blocks")
def _(grads: list[Tensor], call: SimpleNamespace) -> dict[str, Any]:
    widths = [shape[1] for shape in call.shapes["inputs"]]
    return {"inputs": regroup_backward(list(grads), call.blocks, widths)}


def blocks_of_permutation(starts: list[int], order: list[int]) -> list[int]:
    blocks, column = [], 0
    for block in order:
        if not 0 <= block < len(starts) - 1:
            raise RuntimeError(f"the permutation asks for block {block} of {len(starts) - 1}")
        width = starts[block + 1] - starts[block]
        blocks += [0, 0, starts[block], column, width, 0]
        column += width
    return blocks


@Kernel
def permute_columns(
    session: Session, matrix: Tensor, starts: Tensor, order: Tensor, backward: bool
) -> Tensor:
    """Block `i` of the result is block `order[i]`; or the gradient of that."""
    out = matrix.new_empty(matrix.shape)
    blocks = blocks_of_permutation(on_host(session, starts), on_host(session, order))
    (session.regroup_backward if backward else session.regroup)(matrices([matrix]), blocks, [out])
    return out


@permute_columns.gradient("starts", "order")
def _(grad: Tensor, call: SimpleNamespace) -> dict[str, Any]:
    return {"matrix": permute_columns(grad, call.starts, call.order, not call.backward)}


def scale_bytes(bits: int, fp32_scales: bool) -> int:
    if bits not in (2, 4, 8):
        raise RuntimeError(f"bit_rate is {bits}, but must be 2, 4 or 8")
    return 8 if fp32_scales else 4


def as_rows(tensor: Tensor) -> Tensor:
    return tensor.contiguous().view(tensor.shape[:-1].numel(), tensor.shape[-1])


@Kernel
def quantize(session: Session, rows: Tensor, bits: int, fp32_scales: bool) -> Tensor:
    width = (rows.shape[-1] * bits + 7) // 8 + scale_bytes(bits, fp32_scales)
    out = rows.new_empty((*rows.shape[:-1], width), dtype=torch.uint8)
    session.quantize(as_rows(rows), bits, fp32_scales, as_rows(out))
    return out


@Kernel
def dequantize(session: Session, rows: Tensor, bits: int, fp32_scales: bool) -> Tensor:
    width = (rows.shape[-1] - scale_bytes(bits, fp32_scales)) * 8 // bits
    out = rows.new_empty((*rows.shape[:-1], width), dtype=torch.float32)
    session.dequantize(as_rows(rows), bits, fp32_scales, as_rows(out))
    return out
