"""The classes that jagged lacks. TorchRec imports them, and they refuse to be made."""

from typing import Any

import torch


class NeedsKeyValueTables:
    def __init__(self, *_arguments: Any, **_keywords: Any) -> None:
        raise NotImplementedError(
            f"jagged_torch has no SSD or key-value tables, which {type(self).__name__} is for"
        )


class SSDTableBatchedEmbeddingBags(NeedsKeyValueTables, torch.nn.Module): ...


class KVEmbeddingInference(NeedsKeyValueTables, torch.nn.Module): ...


class PartiallyMaterializedTensor(NeedsKeyValueTables): ...


class EvictionPolicy(NeedsKeyValueTables): ...


class KVZCHParams(NeedsKeyValueTables): ...


class KVZCHTBEConfig(NeedsKeyValueTables): ...


ASSOC = 32
"""The ways of FBGEMM's cache, by which TorchRec's planner sizes one."""
