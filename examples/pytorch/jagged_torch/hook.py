"""Puts our `fbgemm_gpu` ahead of any other on the path, here and in every child process."""

import importlib
import os
import sys
from pathlib import Path

STAND_IN = str(Path(__file__).resolve().parent / "stand_in")
ALREADY_LOADED = (
    "jagged_torch cannot stand in for FBGEMM, which this process has already loaded{where}; "
    "call jagged_torch.install() before importing torchrec or fbgemm_gpu, "
    "or start the program with `python -m jagged_torch`"
)


def pass_to_children() -> None:
    others = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    os.environ["PYTHONPATH"] = os.pathsep.join(
        [STAND_IN, *(one for one in others if one != STAND_IN)]
    )


def install() -> None:
    """Makes `import fbgemm_gpu`, and `torch.ops.fbgemm`, jagged's. Calling it again does nothing.

    Raises RuntimeError if the real FBGEMM is already loaded.
    """
    if (loaded := sys.modules.get("fbgemm_gpu")) is not None:
        file = str(getattr(loaded, "__file__", None))
        if not file.startswith(STAND_IN):
            raise RuntimeError(ALREADY_LOADED.format(where=f" from {file}"))
    sys.path[:] = [STAND_IN, *(entry for entry in sys.path if entry != STAND_IN)]
    importlib.import_module("fbgemm_gpu")
    pass_to_children()
