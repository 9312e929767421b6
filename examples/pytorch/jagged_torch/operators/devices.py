"""Managed memory, and moves between devices."""

import functools
import math

import torch
from torch import Tensor

from ..kernels import sessions
from ..kernels.kernel import warn_of_host
from .define import operator, require


def has_managed_memory(like: Tensor) -> bool:
    real = type(like) in (Tensor, torch.nn.Parameter)
    return real and like.is_cuda and not sessions.lacks_kernels(like.device)


@operator
def new_managed_tensor(self: Tensor, sizes: list[int]) -> Tensor:
    """It stays on the host, and a GPU reads it over the bus. On a CPU it is ordinary memory."""
    require(min(sizes, default=0) >= 0, f"sizes is {sizes}, but none may be negative")
    size = math.prod(sizes) * self.element_size()
    if size == 0 or not has_managed_memory(self):
        if size > 0 and not self.is_meta and sessions.lacks_kernels(self.device):
            warn_of_host(self.device.type)
        return self.new_empty(sizes)
    with torch.cuda.device(self.device):
        memory = sessions.binary("cuda").managed_bytes(size, self.device.index)
    return memory.view(self.dtype).view(sizes)


@operator
def new_unified_tensor(self: Tensor, sizes: list[int], is_host_mapped: bool) -> Tensor:
    """Our managed memory is mapped from the host either way."""
    return new_managed_tensor(self, sizes)


@operator
def is_uvm_tensor(t: Tensor) -> bool:
    if not has_managed_memory(t) or t.numel() == 0:
        return False
    return bool(sessions.binary("cuda").is_managed(t.as_strided((1,), (1,))))


@operator
def all_to_one_device(input_tensors: list[Tensor], target_device: torch.device) -> list[Tensor]:
    return [tensor if tensor.is_meta else tensor.to(target_device) for tensor in input_tensors]


@operator
def sum_reduce_to_one(input_tensors: list[Tensor], target_device: torch.device) -> Tensor:
    require(len(input_tensors) > 0, "input_tensors is an empty list")
    return functools.reduce(torch.add, all_to_one_device(input_tensors, target_device))


@operator
def merge_pooled_embeddings(
    pooled_embeddings: list[Tensor],
    uncat_dim_size: int,
    target_device: torch.device,
    cat_dim: int = 1,
) -> Tensor:
    if not pooled_embeddings:
        return torch.empty(0, device=target_device)
    for tensor in pooled_embeddings:
        require(tensor.shape[1 - cat_dim] == uncat_dim_size, "a tensor lacks the uncat_dim_size")
    merged = torch.cat(all_to_one_device(pooled_embeddings, target_device), dim=cat_dim)
    # TorchRec traces models whose tables are meta, and goes on with this on the target.
    return torch.full_like(merged, math.nan, device=target_device) if merged.is_meta else merged
