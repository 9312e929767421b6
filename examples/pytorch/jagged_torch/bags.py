"""jagged's lookup over tensors of yours, with sparse gradients."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from .kernels import tables as kernels
from .kernels.layout import Layout, TablePlace


class EmbeddingBags(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, layout: str, ids: Tensor, offsets: Tensor, weights: Tensor | None, *tables: Tensor
    ) -> Tensor:
        ctx.layout = layout
        ctx.save_for_backward(ids, offsets, weights, *tables)
        return kernels.lookup(ids, offsets, weights, None, list(tables), layout)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        ids, offsets, weights, *tables = ctx.saved_tensors
        grad_weights, *parts = kernels.sparse_gradient(
            ids, offsets, weights, tables, ctx.layout, grad, ctx.needs_input_grad[3]
        )
        grads = [
            torch.sparse_coo_tensor(
                rows[None], values, table.shape, is_coalesced=True, check_invariants=False
            )
            for table, rows, values in zip(tables, parts[::2], parts[1::2], strict=True)
        ]
        return None, None, None, grad_weights if ctx.needs_input_grad[3] else None, *grads


def embedding_bags(
    tables: Sequence[Tensor],
    ids: Tensor,
    offsets: Tensor,
    weights: Tensor | None = None,
    mode: Literal["sum", "mean"] = "sum",
) -> Tensor:
    """Pools a key-major batch, with one key for each table. The tables get sparse gradients.

    `offsets` ends with the end of the last bag, as under nn.EmbeddingBag's `include_last_offset`.
    """
    if mode not in ("sum", "mean"):
        raise ValueError(f"mode is '{mode}', but must be 'sum' or 'mean'")
    places = []
    for number, table in enumerate(tables):
        if table.dim() != 2:
            raise ValueError(f"table {number} has {table.dim()} dimensions, but must have 2")
        rows, dim = table.shape
        places.append(TablePlace(str(number), number, 0, rows, dim, dim))
    layout = Layout(places, list(range(len(tables))), mode, bad_ids="raise")
    return EmbeddingBags.apply(layout.text(), ids, offsets, weights, *tables)
