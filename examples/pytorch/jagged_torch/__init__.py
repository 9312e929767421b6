"""jagged for PyTorch: a stand-in for FBGEMM under TorchRec, and `embedding_bags`."""

import importlib
from typing import Any

from .hook import install

__all__ = ["embedding_bags", "install"]


def __getattr__(name: str) -> Any:
    # Only on request, so that `python -m jagged_torch` need not import PyTorch twice.
    if name == "embedding_bags":
        return importlib.import_module(".bags", __name__).embedding_bags
    raise AttributeError(f"module 'jagged_torch' has no attribute '{name}'")
