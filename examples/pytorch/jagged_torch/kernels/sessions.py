"""The binary for each device, and an executor for each thread and stream."""

import contextlib
import functools
import importlib
import importlib.util
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

MOST_PLANS = 4096
PACKAGE = __name__.partition(".")[0]
Session = Any
"""The binary's class of that name, or DRY."""


class Dry:
    """Stands in for a session where only the shapes of the results are wanted."""

    def __getattr__(self, _name: str) -> Any:
        return lambda *_arguments: None


DRY = Dry()


@functools.cache
def binary(device_type: str) -> Any:
    """Loaded on first use, so that a GPU's is never loaded where there is none."""
    return importlib.import_module(f"{PACKAGE}._{device_type}")


@functools.cache
def lacks_kernels(device: torch.device) -> bool:
    if device.type == "xpu" or (device.type == "cuda" and torch.version.hip is None):
        return importlib.util.find_spec(f"{PACKAGE}._{device.type}") is None
    return bool(device.type != "cpu")


def can_wait_for(tensor: Tensor) -> bool:
    """Whether it is on a GPU, outside a graph's capture."""
    return bool(tensor.is_xpu or (tensor.is_cuda and not torch.cuda.is_current_stream_capturing()))


class PerThread(threading.local):
    """An executor serves one thread at a time, and autograd has threads of its own."""

    def __init__(self) -> None:
        self.sessions: dict[object, Session] = {}
        self.plans: dict[object, Any] = {}


_mine = PerThread()


def planned(session: Session, texts: object, buffers: list[Tensor], make: Callable[[], Any]) -> Any:
    """A plan holds only addresses, so it serves whichever tensors lie at those now."""
    key = session, texts, *[(one.data_ptr(), one.numel(), one.dtype) for one in buffers]
    if (plan := _mine.plans.get(key)) is None:
        if len(_mine.plans) >= MOST_PLANS:
            _mine.plans.clear()
        plan = _mine.plans[key] = make()
    return plan


def _open(key: object, device: torch.device, threads: int, stream: int) -> Session:
    allocate = functools.partial(torch.empty, dtype=torch.uint8, device=device)
    gpu = -1 if device.type == "cpu" else device.index
    session = _mine.sessions[key] = binary(device.type).Session(threads, gpu, stream, allocate)
    return session


def on_cpu() -> Session:
    threads = torch.get_num_threads()
    return _mine.sessions.get(threads) or _open(threads, torch.device("cpu"), threads, 0)


@contextlib.contextmanager
def on(device: torch.device) -> Iterator[Session]:
    """Makes a GPU current, and raises any error that an earlier call's kernels have recorded."""
    if device.type == "cpu":
        yield on_cpu()
        return
    vendor = getattr(torch, device.type)
    with vendor.device(device):
        stream = vendor.current_stream()
        key = device, stream.sycl_queue if device.type == "xpu" else stream.cuda_stream
        session = _mine.sessions.get(key) or _open(key, stream.device, 1, key[1])
        session.raise_errors(False)
        yield session
