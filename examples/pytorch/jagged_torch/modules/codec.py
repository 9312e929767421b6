"""Narrows what a collective sends."""

import os
from dataclasses import dataclass

import torch
from torch import Tensor

from ..kernels import arrays
from . import minifloats
from .configs import RoundingMode, SparseType
from .options import refuse

FLOATS = (SparseType.FP32, SparseType.FP16, SparseType.BF16)


@dataclass
class QuantizationContext:
    row_dim: int = 32
    row_dim_quant: int = -1
    mx_group_size: int = 32
    rounding_mode: RoundingMode | None = RoundingMode.even
    padded_dim_sum_per_rank: list[int] | None = None


class QuantizedCommCodec:
    def __init__(
        self,
        comm_precision: SparseType,
        loss_scale: float | None = None,
        row_dim: int | None = None,
        is_fwd: bool = True,
        rounding_mode: RoundingMode | None = None,
        output_dtype: SparseType | None = None,
    ) -> None:
        if comm_precision not in (*FLOATS, SparseType.FP8, SparseType.INT8, SparseType.MX4):
            raise refuse(f"comm_precision={comm_precision.name}")
        self._comm_precision, self._is_fwd, self._output_dtype = (
            comm_precision,
            is_fwd,
            output_dtype,
        )
        self._loss_scale = loss_scale if comm_precision in FLOATS[1:] else None
        default_row = 32 if comm_precision == SparseType.MX4 else -1
        self._row_dim = default_row if row_dim is None else row_dim
        self._rounding_mode = RoundingMode.even if rounding_mode is None else rounding_mode

    @property
    def quantized_dtype(self) -> torch.dtype:
        return self._comm_precision.as_dtype()

    def create_context(self) -> QuantizationContext:
        if self._comm_precision == SparseType.MX4:
            return QuantizationContext(self._row_dim, -1, self._row_dim, self._rounding_mode)
        if self._comm_precision == SparseType.FP8:
            return QuantizationContext(self._row_dim)
        return QuantizationContext()

    def _row_sizes(self, ctx: QuantizationContext | None) -> tuple[int, int]:
        """The values that are coded together, and the elements that they become."""
        kind, given = self._comm_precision, ctx or self.create_context()
        if kind == SparseType.MX4:
            return given.mx_group_size, given.mx_group_size // 2 + 1
        if kind in FLOATS or given.row_dim <= 0:
            return 1, 1
        return given.row_dim, (given.row_dim + 3) // 4 * 4 + 8

    def _fp8_kind(self) -> minifloats.MiniFloat:
        return minifloats.E4M3 if self._is_fwd else minifloats.E5M2

    def calc_quantized_size(self, input_len: int, ctx: QuantizationContext | None = None) -> int:
        values, elements = self._row_sizes(ctx)
        torch._check(
            input_len % values == 0, lambda: f"{input_len} values do not fill rows of {values}"
        )
        return input_len // values * elements

    def padded_size(
        self,
        input_tensor: Tensor,
        dim_per_rank: list[int],
        my_rank: int,
        qcomm_ctx: QuantizationContext,
    ) -> tuple[int, int]:
        """The width of a matrix once it is padded to whole groups, and its padding."""
        asked = os.environ.get("TORCHREC_ENABLE_FP8_ROWWISE_PADDING", "0") != "0"
        kind, values = self._comm_precision, self._row_sizes(qcomm_ctx)[0]
        pads = kind == SparseType.MX4 or (kind == SparseType.FP8 and asked and values > 1)
        if input_tensor.dim() == 1 or not pads:
            return input_tensor.shape[-1], 0
        padded = [dim + -dim % values for dim in dim_per_rank]
        qcomm_ctx.padded_dim_sum_per_rank = padded
        return padded[my_rank], padded[my_rank] - dim_per_rank[my_rank]

    def encode(self, input_tensor: Tensor, ctx: QuantizationContext | None = None) -> Tensor:
        kind, (values, elements) = self._comm_precision, self._row_sizes(ctx)
        if kind == SparseType.FP32:
            return input_tensor
        if kind in FLOATS:
            scaled = input_tensor if self._loss_scale is None else input_tensor * self._loss_scale
            largest = torch.finfo(self.quantized_dtype).max
            return scaled.float().clamp(-largest, largest).to(self.quantized_dtype)
        if elements == 1:
            return minifloats.E4M3.encode(input_tensor.float())
        if ctx is not None:
            ctx.row_dim_quant = elements
        wide = input_tensor.detach().float()
        if kind == SparseType.MX4:
            groups = torch.nn.functional.pad(wide, (0, -wide.shape[-1] % values)).reshape(
                -1, values
            )
            return minifloats.encode_mx4(groups, self._rounding_mode).view(-1)
        if kind == SparseType.FP8:
            return minifloats.encode_rows(self._fp8_kind(), wide.reshape(-1, values)).view(-1)
        return arrays.quantize(wide.reshape(-1, values), 8, True).view(-1)

    def decode(self, input_tensor: Tensor, ctx: QuantizationContext | None = None) -> Tensor:
        kind, (values, elements) = self._comm_precision, self._row_sizes(ctx)
        if kind in FLOATS:
            wide = input_tensor.float()
            return wide if self._loss_scale is None else wide / self._loss_scale
        if elements == 1:
            return minifloats.E4M3.decode(input_tensor)
        rows = input_tensor.view(-1, elements)
        if kind == SparseType.INT8:
            return arrays.dequantize(rows, 8, True).view(-1)
        if kind == SparseType.MX4:
            decoded = minifloats.decode_mx4(rows)
        else:
            decoded = minifloats.decode_rows(self._fp8_kind(), rows, values)
        return decoded.reshape(-1).to((self._output_dtype or SparseType.FP32).as_dtype())
