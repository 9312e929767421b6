"""Calls into the C++ side of the benchmarks (job.hpp)."""

import ctypes
import os
import weakref
from typing import Any

import torch

SIMD_NAMES = ["portable", "avx2", "avx512"]


def _load(path: str) -> ctypes.CDLL:
    library = ctypes.CDLL(path)
    library.run_job.argtypes = [ctypes.c_void_p, ctypes.c_int64]
    return library


_ours = _load(os.environ["JAGGED_BENCH_LIBRARY"])
OTHER = _load(path) if (path := os.environ.get("JAGGED_BENCH_OTHER_LIBRARY")) else None
"""A second build of jagged, which takes the peers' place."""


def _convert(argument: object) -> object:
    if isinstance(argument, torch.Tensor):
        return ctypes.c_void_p(argument.data_ptr())
    if isinstance(argument, ctypes.Structure):
        return ctypes.byref(argument)
    return ctypes.c_int64(argument) if isinstance(argument, int) else argument


def call(name: str, *arguments: object, library: ctypes.CDLL = _ours) -> Any:
    function = getattr(library, name)
    function.restype = ctypes.c_int64
    return function(*map(_convert, arguments))


def set_executor(threads: int, widest: int) -> str:
    """Returns the instruction set in use."""
    if OTHER:
        call("set_executor", threads, widest, library=OTHER)
    return SIMD_NAMES[int(call("set_executor", threads, widest))]


class Job:
    """The result of `make_<name>`. Keeps its arguments alive."""

    def __init__(self, name: str, *arguments: object, library: ctypes.CDLL = _ours) -> None:
        self._name, self._arguments, self._library = name, arguments, library
        self._handle = call(f"make_{name}", *arguments, library=library)
        weakref.finalize(self, call, "free_job", self._handle, library=library)

    def __call__(self, input_number: int) -> None:
        if self._library.run_job(self._handle, input_number):
            raise RuntimeError("jagged threw the error above")

    def twin(self) -> "Job":
        """The same job in the other build, on the same memory."""
        assert OTHER
        return Job(self._name, *self._arguments, library=OTHER)


def empty(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    """A tensor in memory from jagged's default allocator, so on huge pages if it is large."""
    size = torch.Size(shape).numel() * dtype.itemsize
    # What earlier cases left in the heap would keep its small pages.
    libc = ctypes.CDLL(None)
    if hasattr(libc, "malloc_trim"):
        libc.malloc_trim(0)
    address = call("allocate", size)
    memory = (ctypes.c_byte * size).from_address(address)
    weakref.finalize(memory, call, "deallocate", address, size)
    return torch.frombuffer(memory, dtype=dtype).view(shape)


def addresses(tensors: list[torch.Tensor]) -> torch.Tensor:
    """Keeps the tensors alive."""
    result = torch.tensor([tensor.data_ptr() for tensor in tensors])
    result.tensors = tensors
    return result
