from collections.abc import Callable
from typing import Any, TypeVar

import torch

from ..hook import ALREADY_LOADED
from ..schema import schema_of

Function = TypeVar("Function", bound=Callable[..., Any])

# Even an import that failed may have loaded one of FBGEMM's libraries.
if any(name.startswith("fbgemm::") for name in torch._C._dispatch_get_all_op_names()):
    raise RuntimeError(ALREADY_LOADED.format(where=""))

LIBRARY = torch.library.Library("fbgemm", "FRAGMENT")


def define(schema: str, function: Callable[..., Any]) -> None:
    LIBRARY.impl(LIBRARY.define(schema), function, "CompositeImplicitAutograd")


def operator(function: Function) -> Function:
    """Defines `torch.ops.fbgemm.<its name>`, with its arguments' names, types and defaults."""
    define(schema_of(function), function)
    return function


def alias(name: str, function: Callable[..., Any]) -> None:
    define(name + schema_of(function).removeprefix(function.__name__), function)


def require(condition: bool, message: str) -> None:
    torch._check(condition, lambda: message)
