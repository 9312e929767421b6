"""Fresh memory, and the size of its pages. The heap's may be huge or not, by what last used it."""

import mmap
import re
from pathlib import Path

import torch


def plain(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    """On the pages that the system gives unasked, as a large tensor of PyTorch's is."""
    memory = mmap.mmap(-1, torch.Size(shape).numel() * dtype.itemsize, mmap.MAP_PRIVATE)
    return torch.frombuffer(memory, dtype=dtype).view(shape)


def huge_share(tensors: list[torch.Tensor]) -> float:
    """How much of the mapping that holds the largest is on huge pages."""
    largest = max(tensors, key=lambda tensor: tensor.nbytes)
    middle = largest.data_ptr() + largest.nbytes // 2
    mapping = r"^(\w+)-(\w+) .*?^Rss: +(\d+).*?^AnonHugePages: +(\d+)"
    smaps = Path("/proc/self/smaps").read_text()
    for start, end, resident, huge in re.findall(mapping, smaps, re.MULTILINE | re.DOTALL):
        if int(start, 16) <= middle < int(end, 16):
            return int(huge) / int(resident)
    raise LookupError("the tensor is in no mapping")


def shares(ours: list[torch.Tensor], theirs: torch.Tensor) -> dict[str, object]:
    return {"huge_page_share": huge_share(ours), "peer_huge_page_share": huge_share([theirs])}
