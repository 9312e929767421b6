import contextlib
import hashlib
import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch

from ..hook import ALREADY_LOADED
from ..schema import schema_of

Function = TypeVar("Function", bound=Callable[..., Any])


def fingerprint() -> str:
    """Of the package's Python, which is all that a compiled graph depends on."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return "jagged" + hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()


# Even an import that failed may have loaded one of FBGEMM's libraries.
if any(name.startswith("fbgemm::") for name in torch._C._dispatch_get_all_op_names()):
    raise RuntimeError(ALREADY_LOADED.format(where=""))

LIBRARY = torch.library.Library("fbgemm", "FRAGMENT")

# torch.compile keeps on disk what these operators became, under their names. Without a tag, the
# real FBGEMM or another version of ours would later be handed calls that it does not have.
with contextlib.suppress(AttributeError, ImportError):  # a PyTorch from before the tag
    importlib.import_module("torch.compiler.config").cache_key_tag += fingerprint()  # type: ignore[attr-defined]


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
