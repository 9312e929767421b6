"""Tables of bytes for inference, whose rows begin with any scale and bias."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..kernels import tables as _registers_operators  # noqa: F401
from ..kernels.layout import Layout, TablePlace, rows_of, unpadded_row_bytes
from . import storage
from .configs import BoundsCheckMode, EmbeddingLocation, PoolingMode, SparseType
from .options import bad_ids_under, check_other_options, float_type, refuse

Spec = tuple[str, int, int, SparseType, EmbeddingLocation]
ROW_TYPES = (SparseType.FP32, SparseType.FP16, SparseType.INT8, SparseType.INT4, SparseType.INT2)
CACHE_LINE = 128


def round_up(a: int, b: int) -> int:
    return (a + b - 1) // b * b


def unpadded_row_size_in_bytes(
    dim: int, weight_ty: SparseType, scale_bias_size_in_bytes: int = 4
) -> int:
    scale_bytes = 0 if weight_ty.is_float() else scale_bias_size_in_bytes
    return unpadded_row_bytes(dim, weight_ty.bit_rate(), scale_bytes)


def rounded_row_size_in_bytes(
    dim: int, weight_ty: SparseType, row_alignment: int, scale_bias_size_in_bytes: int = 4
) -> int:
    size = unpadded_row_size_in_bytes(dim, weight_ty, scale_bias_size_in_bytes)
    return round_up(size, row_alignment)


@torch.jit.unused  # TorchScript would take the type for a size
def as_halves(columns: Tensor) -> Tensor:
    return columns.view(torch.float16)


class IntNBitTableBatchedEmbeddingBagsCodegen(torch.nn.Module):
    _places: list[TablePlace]

    def __init__(
        self,
        embedding_specs: Sequence[Spec],
        feature_table_map: Sequence[int] | None = None,
        index_remapping: Sequence[Tensor | None] | None = None,
        pooling_mode: PoolingMode = PoolingMode.SUM,
        device: torch.device | str | int | None = None,
        bounds_check_mode: BoundsCheckMode = BoundsCheckMode.WARNING,
        weight_lists: Sequence[tuple[Tensor, Tensor | None]] | None = None,
        *,
        output_dtype: SparseType = SparseType.FP16,
        row_alignment: int | None = None,
        scale_bias_size_in_bytes: int = 4,
        cacheline_alignment: bool = True,
        feature_names_per_table: list[list[str]] | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        check_other_options(type(self).__name__, options)
        if any(mapping is not None for mapping in index_remapping or []):
            raise refuse("pruning, which index_remapping is for")
        if scale_bias_size_in_bytes != 4:
            raise refuse(f"scale_bias_size_in_bytes={scale_bias_size_in_bytes}")
        for name, _, _, row_type, _ in embedding_specs:
            if row_type not in ROW_TYPES:
                raise refuse(f"{row_type.name} rows, which table '{name}' has")

        self.embedding_specs = list(embedding_specs)
        self.feature_table_map = storage.checked_table_map(feature_table_map, len(embedding_specs))
        has_gpu = torch.cuda.is_available() or torch.xpu.is_available()
        self.current_device = storage.choose_device(device, not has_gpu)
        self.use_cpu = self.current_device.type == "cpu"
        self.row_alignment = row_alignment or (1 if self.use_cpu else 16)
        self.pooling_mode, self.bounds_check_mode = PoolingMode(pooling_mode), bounds_check_mode
        self.scale_bias_size_in_bytes = scale_bias_size_in_bytes
        self.feature_names_per_table = feature_names_per_table
        self.output_dtype = output_dtype.as_int()
        self._output_type = float_type("output_dtype", output_dtype)
        self._register_descriptions()

        self._lay_out(CACHE_LINE if cacheline_alignment else 1)
        # As in FBGEMM they are no buffers, for TorchRec saves them table by table.
        self.weights_host = torch.zeros(0, dtype=torch.uint8, device=self.current_device)
        self.weights_dev, self.weights_uvm = self.weights_host.clone(), self.weights_host.clone()
        self.weight_initialized = False
        if weight_lists:
            self.initialize_weights()
            self.assign_embedding_weights(weight_lists)

    def _register_descriptions(self) -> None:
        specs, table_map = self.embedding_specs, self.feature_table_map
        described = storage.describe_features([spec[1:3] for spec in specs], table_map)
        del described["hash_size_cumsum"], described["feature_dims"]
        types = [specs[table][3].as_int() for table in table_map]
        with torch.device("cpu"):
            described |= {
                "weights_tys": torch.tensor(types, dtype=torch.uint8),
                "index_remappings_array_offsets": torch.zeros(0, dtype=torch.int64),
                "index_remappings_array": torch.zeros(0, dtype=torch.int32),
                "index_remapping_hash_table_offsets": torch.zeros(0, dtype=torch.int64),
                "index_remapping_hash_table": torch.zeros(0, dtype=torch.int32),
                "original_rows_per_table": torch.zeros(0, dtype=torch.int64),
                "lxu_cache_weights": torch.zeros(0, 0, dtype=torch.uint8),
            }
        for name, tensor in described.items():
            self.register_buffer(name, tensor.to(self.current_device))

    def _lay_out(self, table_alignment: int) -> None:
        specs = self.embedding_specs
        row_sizes = [rounded_row_size_in_bytes(s[2], s[3], self.row_alignment) for s in specs]
        sizes = [
            round_up(s[1] * size, table_alignment) for s, size in zip(specs, row_sizes, strict=True)
        ]
        split = storage.split(sizes, [spec[4] for spec in specs])
        self.weights_physical_offsets = split.starts
        self.weights_physical_placements = [int(location) for location in split.locations]
        self.host_size, self.dev_size, self.uvm_size = split.sizes
        self._places = [
            TablePlace(
                name,
                split.buffers[t],
                split.starts[t],
                rows,
                dim,
                row_sizes[t],
                row_type.bit_rate(),
            )
            for t, (name, rows, dim, row_type, _) in enumerate(specs)
        ]
        pooling, bad_ids = self.pooling_mode.name.lower(), bad_ids_under(self.bounds_check_mode)
        self._layout = Layout(self._places, self.feature_table_map, pooling, bad_ids).text()

    def initialize_weights(self) -> None:
        if self.weight_initialized:
            return
        self.weights_host, self.weights_dev, self.weights_uvm = (
            storage.zeros(size, buffer, torch.uint8, self.current_device)
            for buffer, size in enumerate((self.host_size, self.dev_size, self.uvm_size))
        )
        self.weight_initialized = True

    def _forward_impl(
        self, indices: Tensor, offsets: Tensor, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        buffers = [self.weights_host, self.weights_dev, self.weights_uvm]
        weights = None if per_sample_weights is None else per_sample_weights.detach()
        pooled = torch.ops.jagged.lookup(indices, offsets, weights, None, buffers, self._layout)
        return pooled.to(self._output_type)

    def forward(
        self, indices: Tensor, offsets: Tensor, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        return self._forward_impl(indices, offsets, per_sample_weights)

    @torch.jit.export
    def split_embedding_weights_with_scale_bias(
        self, split_scale_bias_mode: int = 1
    ) -> list[tuple[Tensor, Tensor | None, Tensor | None]]:
        """Mode 0: padded rows. 1: codes, and scales with biases. 2: codes, scales, and biases."""
        parts: list[tuple[Tensor, Tensor | None, Tensor | None]] = []
        for place in self._places:
            rows = rows_of(place, [self.weights_host, self.weights_dev, self.weights_uvm])
            if split_scale_bias_mode in [1, 2]:
                rows = rows[:, : unpadded_row_bytes(place.dim, place.bits)]
            if split_scale_bias_mode not in [1, 2] or place.bits > 8:
                parts.append((rows, None, None))
            elif split_scale_bias_mode == 1:
                parts.append((rows[:, 4:], rows[:, :4], None))
            else:
                scales, biases = as_halves(rows[:, :2]), as_halves(rows[:, 2:4])
                parts.append((rows[:, 4:], scales, biases))
        return parts

    @torch.jit.export
    def split_embedding_weights(
        self, split_scale_shifts: bool = True
    ) -> list[tuple[Tensor, Tensor | None]]:
        parts = self.split_embedding_weights_with_scale_bias(int(split_scale_shifts))
        return [(codes, scales) for codes, scales, _ in parts]

    def assign_embedding_weights(
        self, q_weight_list: Sequence[tuple[Tensor, Tensor | None]]
    ) -> None:
        pairs = list(zip(self._places, self.split_embedding_weights(), q_weight_list, strict=True))
        for place, (_, scales), (_, given) in pairs:
            if (scales is None) != (given is None):
                raise ValueError(f"table '{place.name}' takes scales only if it is quantized")
        for _, (codes, scales), (given_codes, given_scales) in pairs:
            codes.copy_(given_codes)
            if scales is not None:
                scales.copy_(given_scales)

    def fill_random_weights(self) -> None:
        self.initialize_weights()
        for codes, _ in self.split_embedding_weights():
            codes.random_(0, 255)

    # There is no cache, so nothing to fetch or forget.

    @torch.jit.export
    def prefetch(self, indices: Tensor, offsets: Tensor) -> None:
        pass

    @torch.jit.export
    def reset_cache_states(self) -> None:
        pass
