"""Tables that are one parameter, with a dense gradient."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..kernels import tables as _registers_operators  # noqa: F401
from ..kernels.layout import Layout, TablePlace, rows_of
from . import storage
from .configs import EmbeddingLocation, PoolingMode, SparseType
from .options import check_other_options, float_type
from .storage import detach_frozen, flat_strides


class DenseTableBatchedEmbeddingBagsCodegen(torch.nn.Module):
    def __init__(
        self,
        embedding_specs: Sequence[tuple[int, int]],
        feature_table_map: Sequence[int] | None = None,
        weights_precision: SparseType = SparseType.FP32,
        pooling_mode: PoolingMode = PoolingMode.SUM,
        use_cpu: bool = False,
        output_dtype: SparseType = SparseType.FP32,
        **options: Any,
    ) -> None:
        super().__init__()
        check_other_options(type(self).__name__, options)
        self.embedding_specs = list(embedding_specs)
        self.feature_table_map = storage.checked_table_map(feature_table_map, len(embedding_specs))
        self.use_cpu, self.current_device = use_cpu, storage.choose_device(None, use_cpu)
        self.weights_precision, self.pooling_mode = weights_precision, PoolingMode(pooling_mode)
        self.output_dtype = output_dtype.as_int()
        self._output_type = float_type("output_dtype", output_dtype)

        sizes = [rows * dim for rows, dim in embedding_specs]
        split = storage.split(sizes, [EmbeddingLocation.HOST] * len(sizes))
        self.weights_physical_offsets = split.starts
        dtype = float_type("weights_precision", weights_precision)
        weights = storage.zeros(sum(sizes), storage.HOST, dtype, self.current_device)
        self.weights = torch.nn.Parameter(weights.normal_())

        described = storage.describe_features(embedding_specs, self.feature_table_map)
        starts = [split.starts[table] for table in self.feature_table_map]
        described["weights_offsets"] = torch.tensor(starts, dtype=torch.int64, device="cpu")
        for name in ("D_offsets", "feature_dims", "hash_size_cumsum", "weights_offsets"):
            self.register_buffer(name, described[name].to(self.current_device))
        self._places = [
            TablePlace(str(table), 0, split.starts[table], rows, dim, dim)
            for table, (rows, dim) in enumerate(embedding_specs)
        ]
        pooling = self.pooling_mode.name.lower()
        self._layout = Layout(self._places, self.feature_table_map, pooling, "warn").text()

    def forward(
        self,
        indices: Tensor,
        offsets: Tensor,
        per_sample_weights: Tensor | None = None,
        feature_requires_grad: Tensor | None = None,
        batch_size_per_feature_per_rank: list[list[int]] | None = None,
    ) -> Tensor:
        strides = batch_size_per_feature_per_rank
        weights = detach_frozen(per_sample_weights, feature_requires_grad, offsets, strides)
        return torch.ops.jagged.lookup(
            indices, offsets, weights, flat_strides(strides), [self.weights], self._layout
        ).to(self._output_type)

    def split_embedding_weights(self) -> list[Tensor]:
        return [rows_of(place, [self.weights]) for place in self._places]

    def init_embedding_weights_uniform(self, min_val: float, max_val: float) -> None:
        for table in self.split_embedding_weights():
            table.uniform_(min_val, max_val)
