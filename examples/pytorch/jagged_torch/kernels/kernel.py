"""Makes an operator of a function `f(session, *arguments)` that allocates and fills its results.

Given the session DRY, the same function is the operator's fake kernel.
"""

import functools
import inspect
import warnings
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from ..schema import schema_of
from . import sessions
from .sessions import DRY, Session

LIBRARY = torch.library.Library("jagged", "DEF")

Gradient = Callable[[Any, SimpleNamespace], dict[str, Any]]


@functools.cache
def warn_of_host(device_type: str) -> None:
    warnings.warn(
        f"jagged_torch was built with no kernels for '{device_type}' tensors, "
        "so each call copies them to the host and back",
        stacklevel=1,
    )


class Kernel:
    """The first argument is a tensor, or a list of them, and chooses the device."""

    def __init__(self, function: Callable[..., Any], writes: Sequence[str] = ()) -> None:
        self.function, self.name = function, f"jagged::{function.__name__}"
        self.parameters = list(inspect.signature(function).parameters)[1:]
        self.written = [self.parameters.index(name) for name in writes]
        LIBRARY.define(schema_of(function, skipped=1))
        LIBRARY.impl(function.__name__, self.run, "CompositeExplicitAutograd")
        torch.library.register_fake(self.name, self.run_dry, lib=LIBRARY)
        self.operator = getattr(torch.ops.jagged, function.__name__).default

    def __call__(self, *arguments: Any) -> Any:
        """Skips the dispatcher, which is slower than most calls, if it has nothing to do."""
        if torch._C._len_torch_dispatch_stack() or not are_plain(arguments):
            return self.operator(*arguments)
        return self.run(*arguments)

    def run(self, *arguments: Any) -> Any:
        first = arguments[0][0] if type(arguments[0]) is list else arguments[0]
        device = first.device
        if sessions.lacks_kernels(device):
            return self.run_through_host(device, arguments)
        if first.is_cpu:
            return self.function(sessions.on_cpu(), *arguments)
        with sessions.on(device) as session:
            return self.function(session, *arguments)

    def run_dry(self, *arguments: Any) -> Any:
        """One meta tensor brings a call here, and its results must then have no memory either."""
        if any(isinstance(one, Tensor) and one.is_meta for one in tree_leaves(arguments)):
            arguments = tree_map_only(Tensor, lambda tensor: tensor.to("meta"), arguments)
        return self.function(DRY, *arguments)

    def run_through_host(self, device: torch.device, arguments: Sequence[Any]) -> Any:
        warn_of_host(device.type)
        copies = tree_map_only(Tensor, lambda tensor: tensor.to("cpu", copy=True), arguments)
        results = self.function(sessions.on_cpu(), *copies)
        for at in self.written:
            for old, new in zip(tree_leaves(arguments[at]), tree_leaves(copies[at]), strict=True):
                old.data.copy_(new)
        return tree_map_only(Tensor, lambda tensor: tensor.to(device), results)

    def gradient(self, *saved: str, kept: Sequence[str] = ()) -> Callable[[Gradient], None]:
        """Registers `f(grad, call)`, which returns the gradients by the names of their arguments.

        `call` has the arguments that are no tensors; the tensors named in `saved`, where "result"
        and "extra" are the call's first and second; those in `kept`, which may change in place
        meanwhile; and all `shapes`.
        """

        def setup(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
            named = dict(zip(self.parameters, inputs, strict=True))
            named["result"], named["extra"] = (
                output if isinstance(output, tuple) else (output, None)
            )
            if named["extra"] is not None:
                ctx.mark_non_differentiable(named["extra"])
            ctx.shapes = {name: shape_of(value) for name, value in named.items()}
            ctx.others = {
                name: value
                for name, value in named.items()
                if name in kept or ctx.shapes[name] is None
            }
            tensors = [named[name] for name in saved]
            ctx.counts = [len(value) if isinstance(value, list) else None for value in tensors]
            ctx.save_for_backward(
                *(
                    one
                    for value in tensors
                    for one in (value if isinstance(value, list) else [value])
                )
            )

        def register(formula: Gradient) -> None:
            def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
                wanted = dict(zip(self.parameters, ctx.needs_input_grad, strict=True))
                call = SimpleNamespace(**ctx.others, shapes=ctx.shapes, wanted=wanted)
                tensors = iter(ctx.saved_tensors)
                for name, count in zip(saved, ctx.counts, strict=True):
                    value = (
                        next(tensors) if count is None else [next(tensors) for _ in range(count)]
                    )
                    setattr(call, name, value)
                given = formula(grads[0], call)
                return tuple(
                    given.get(name, [None] * len(want) if isinstance(want, list) else None)
                    for name, want in wanted.items()
                )

            torch.library.register_autograd(self.name, backward, setup_context=setup, lib=LIBRARY)

        return register


def shape_of(value: Any) -> Any:
    if isinstance(value, list) and value and isinstance(value[0], Tensor):
        return [tensor.shape for tensor in value]
    return value.shape if isinstance(value, Tensor) else None


def are_plain(arguments: Sequence[Any]) -> bool:
    for argument in arguments:
        if isinstance(argument, Tensor):
            if type(argument) is not Tensor or argument.is_meta:
                return False
            if argument.requires_grad and torch.is_grad_enabled():
                return False
        elif type(argument) is list and not are_plain(argument):
            return False
    return True


def size_from_data(session: Session, given: int | None, read: Callable[[], Any]) -> int:
    """The size that the caller gave; or else the one that is read, which waits for a GPU."""
    if given is not None:
        return given
    size: int = torch.library.get_ctx().new_dynamic_size() if session is DRY else int(read())
    return size


def on_host(session: Session, table: Tensor) -> list[int]:
    """A small tensor's numbers. A GPU is waited for only the first time that they are asked for."""
    if session is DRY:
        return []
    if table.is_cpu or table.is_inference():
        return list(table.flatten().tolist())
    state = table.data_ptr(), table.numel(), table._version
    if getattr(table, "_jagged_copy", [None])[0] != state:
        table._jagged_copy = state, table.flatten().tolist()
    return list(table._jagged_copy[1])
