"""jagged's lookup and backward as a torch.autograd.Function. The first call compiles them."""

import ctypes
import functools
import subprocess
import threading
import weakref
from collections.abc import Sequence
from ctypes import POINTER, byref, c_bool, c_char_p, c_int64, c_size_t, c_void_p, py_object
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

HERE = Path(__file__).resolve().parent
Allocate, Release = ctypes.CFUNCTYPE(c_void_p, c_size_t), ctypes.CFUNCTYPE(None, c_void_p)
_open_capsule = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_new_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_CAPSULE_NAME = b"dltensor"


@functools.cache
def _library(device_type: str) -> ctypes.CDLL:
    if device_type not in ("cpu", "cuda"):
        raise RuntimeError(f"jagged has no back end for '{device_type}' tensors")
    build = HERE.parents[1] / "build" / f"pytorch_extension_{device_type}"
    options = ["-DCMAKE_BUILD_TYPE=Release", "-DCMAKE_CUDA_ARCHITECTURES=native"]
    options += [f"-DFOR_CUDA={device_type == 'cuda'}", "--no-warn-unused-cli"]
    for command in (["-S", str(HERE), "-B", str(build), *options], ["--build", str(build)]):
        subprocess.run(["cmake", *command], check=True, stdout=subprocess.DEVNULL)
    library = ctypes.CDLL(str(build / "libextension.so"))
    for function in (library.jagged_open, library.jagged_forward, library.jagged_backward):
        function.restype = c_char_p
    return library


def _check(message: bytes | None) -> None:
    if message is not None:
        raise RuntimeError(message.decode())


_lent: dict[int, Tensor] = {}


class _Session:
    """An executor on one stream, whose memory is tensors of PyTorch's."""

    def __init__(self, device: torch.device, stream: int) -> None:
        def allocate(size: int) -> int:
            try:
                block = torch.empty(size, dtype=torch.uint8, device=device)
            except RuntimeError:
                return 0
            _lent[block.data_ptr()] = block
            return int(block.data_ptr())

        def release(address: int) -> None:
            del _lent[address]

        library, handle = self.library, self.handle = _library(device.type), c_void_p()
        callbacks = Allocate(allocate), Release(release)
        _check(library.jagged_open(c_void_p(stream), *callbacks, byref(handle)))
        weakref.finalize(self, lambda _alive: library.jagged_close(handle), callbacks)


_sessions: dict[tuple[torch.device, int, int], _Session] = {}


def _session(device: torch.device) -> _Session:
    """An executor serves one thread at a time, and autograd has threads of its own."""
    stream = torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" else 0
    key = (device, stream, threading.get_ident())
    if key not in _sessions:
        _sessions[key] = _Session(device, stream)
    return _sessions[key]


class _Lookup(ctypes.Structure):
    """The struct of this name in extension.hpp. Keeps alive the tensors that it has seen."""

    _fields_ = [
        ("num_tables", c_int64),
        ("tables", POINTER(c_void_p)),
        ("ids", c_void_p),
        ("offsets", c_void_p),
        ("weights", c_void_p),
        ("mean", c_bool),
    ]

    def __init__(self, mean: bool, tensors: Sequence[Tensor | None]) -> None:
        self.capsules: list[object] = []
        ids, offsets, weights, *tables = map(self.view, tensors)
        super().__init__(
            len(tables), (c_void_p * len(tables))(*tables), ids, offsets, weights, mean
        )

    def view(self, tensor: Tensor | None) -> c_void_p:
        if tensor is None:
            return c_void_p()
        self.capsules.append(torch.utils.dlpack.to_dlpack(tensor.detach().contiguous()))
        return c_void_p(_open_capsule(self.capsules[-1], _CAPSULE_NAME))


class EmbeddingBags(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        ctx: Any, mean: bool, ids: Tensor, offsets: Tensor, weights: Tensor | None, *tables: Tensor
    ) -> Tensor:
        ctx.mean = mean
        ctx.save_for_backward(ids, offsets, weights, *tables)
        size = ((len(offsets) - 1) // max(len(tables), 1), sum(table.shape[1] for table in tables))
        out = ids.new_empty(size, dtype=torch.float32)
        lookup = _Lookup(mean, [ids, offsets, weights, *tables])
        with torch.cuda.device_of(ids):
            session = _session(ids.device)
            _check(session.library.jagged_forward(session.handle, byref(lookup), lookup.view(out)))
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        _, _, weights, *tables = ctx.saved_tensors
        grad_weights = weights.new_empty(len(weights)) if ctx.needs_input_grad[3] else None
        lookup, session = _Lookup(ctx.mean, ctx.saved_tensors), _session(grad.device)
        sparse = (c_void_p * (2 * len(tables)))()
        arguments = (byref(lookup), lookup.view(grad), lookup.view(grad_weights), sparse)
        _check(session.library.jagged_backward(session.handle, *arguments))

        # Copies, so that no tensor outlives the callbacks that would free it.
        parts = [
            torch.from_dlpack(_new_capsule(part, _CAPSULE_NAME, None)).clone() for part in sparse
        ]
        grads = [
            torch.sparse_coo_tensor(
                rows[None],
                values.to(table.dtype),
                table.shape,
                is_coalesced=True,
                check_invariants=False,
            )
            for table, rows, values in zip(tables, parts[::2], parts[1::2], strict=True)
        ]
        return None, None, None, grad_weights, *grads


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
    ids, offsets = (t.long() if t.dtype == torch.int32 else t for t in (ids, offsets))
    return EmbeddingBags.apply(mode == "mean", ids, offsets, weights, *tables)
