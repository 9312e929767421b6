"""Reorders the blocks of columns of pooled embeddings."""

import itertools

import torch
from torch import Tensor


class PermutePooledEmbeddings:
    def __init__(
        self, embs_dims: list[int], permute: list[int], device: torch.device | None = None
    ) -> None:
        # They stay on the host, which is where they are read, whatever the device.
        self._offset_dim_list = torch.tensor([0, *itertools.accumulate(embs_dims)], device="cpu")
        self._permute = torch.tensor(permute, dtype=torch.int64, device="cpu")

    def __call__(self, pooled_embs: Tensor) -> Tensor:
        return torch.ops.jagged.permute_columns(
            pooled_embs, self._offset_dim_list, self._permute, False
        )


class PermutePooledEmbeddingsSplit(torch.nn.Module):
    def __init__(
        self, embs_dims: list[int], permute: list[int], device: torch.device | None = None
    ) -> None:
        super().__init__()
        self._permuter = PermutePooledEmbeddings(embs_dims, permute, device)

    def forward(self, pooled_embs: Tensor) -> Tensor:
        return self._permuter(pooled_embs)
