"""Lookups whose backward is an optimizer's step. The arguments are those of tables.py."""

import functools
import json
import warnings
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from .kernel import Kernel
from .layout import TablePlace, parse, rows_of
from .sessions import DRY, Session, planned
from .tables import Batch, look_up, room_for_weights


class Trainer:
    """The binary's, and what tells of its skipped steps without waiting for a GPU."""

    def __init__(
        self, session: Session, binary: Any, buffers: list[Tensor], layout: str, rule: str
    ) -> None:
        parsed, fields = parse(layout)[0], json.loads(rule)
        states = [rows_of(TablePlace(*place), buffers) for place in fields.pop("states")]
        settings = binary.RuleSettings(fields.pop("name"))
        for name, value in fields.items():
            setattr(settings, name, value)
        self.native = binary.Trainer(session, parsed.bind(binary, buffers), states, settings)
        self.tables = ", ".join(f"'{place.name}'" for place in parsed.tables)
        self.skipped, self.reported = buffers[0].new_zeros(1, dtype=torch.int64), 0
        self.skipped_on_host = (
            self.skipped if self.skipped.is_cpu else self.skipped.cpu().pin_memory()
        )

    def report_skipped_steps(self) -> None:
        if self.skipped_on_host is not self.skipped:
            self.skipped_on_host.copy_(self.skipped, non_blocking=True)
        # Ever more seldom, as a loss scaler skips some for as long as it runs.
        if (count := int(self.skipped_on_host)) >= max(2 * self.reported, 1):
            self.reported = count
            warnings.warn(
                f"jagged_torch skipped a step on {self.tables}, as its gradient or its result "
                f"was not finite; that makes {count}",
                RuntimeWarning,
                stacklevel=1,
            )


# It does not declare what it writes, or a compiler could copy the tables to keep the old ones.
@functools.partial(Kernel, writes=["buffers", "steps"])
def fused_step(
    session: Session,
    ids: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    strides: list[int] | None,
    buffers: list[Tensor],
    layout: str,
    rule: str,
    learning_rate: Tensor,
    steps: Tensor,
    grad: Tensor,
    of_weights: bool,
) -> tuple[Tensor, Tensor]:
    """The gradients of the anchor, which keeps the step in a graph, and of the weights."""
    grad_weights = room_for_weights(ids, of_weights)
    if session is not DRY:
        batch = Batch(ids, offsets, weights, strides)
        make = functools.partial(Trainer, session, batch.binary, buffers, layout, rule)
        trainer = planned(session, (layout, rule), buffers, make)
        wanted = grad_weights if of_weights else None
        trainer.native.step(
            session,
            batch.view,
            grad.contiguous(),
            wanted,
            float(learning_rate),
            steps,
            trainer.skipped,
        )
        trainer.report_skipped_steps()
    return grad.new_zeros(()), grad_weights


torch.fx.node.has_side_effect(fused_step.operator)


@Kernel
def fused_lookup(
    session: Session,
    ids: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    strides: list[int] | None,
    buffers: list[Tensor],
    layout: str,
    rule: str,
    learning_rate: Tensor,
    steps: Tensor,
    anchor: Tensor,
) -> tuple[Tensor, Tensor]:
    """Its backward is a step, at the rate that it also returns.

    `anchor` is a scalar that needs a gradient, so that there is a backward.
    """
    return look_up(session, ids, offsets, weights, strides, buffers, layout), learning_rate.clone()


@fused_lookup.gradient("ids", "offsets", "weights", "extra", kept=["buffers", "steps"])
def _(grad: Tensor, call: SimpleNamespace) -> dict[str, Any]:
    batch, wanted = (call.ids, call.offsets, call.weights, call.strides), call.wanted["weights"]
    tables = call.buffers, call.layout, call.rule, call.extra, call.steps
    of_anchor, of_weights = fused_step(*batch, *tables, grad, wanted)
    return {"weights": of_weights.to(call.weights.dtype) if wanted else None, "anchor": of_anchor}
