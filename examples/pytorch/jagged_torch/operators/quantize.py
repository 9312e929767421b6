"""Rows to and from codes, each row ending in its scale and bias."""

from torch import Tensor

from ..kernels import arrays
from .define import operator


@operator
def FloatOrHalfToFusedNBitRowwiseQuantizedSBHalf(input: Tensor, bit_rate: int) -> Tensor:
    return arrays.quantize(input.detach(), bit_rate, False)


@operator
def FusedNBitRowwiseQuantizedSBHalfToFloat(input: Tensor, bit_rate: int) -> Tensor:
    return arrays.dequantize(input, bit_rate, False)


@operator
def FloatToFused8BitRowwiseQuantized(t: Tensor) -> Tensor:
    return arrays.quantize(t.detach(), 8, True)


@operator
def Fused8BitRowwiseQuantizedToFloat(input: Tensor) -> Tensor:
    return arrays.dequantize(input, 8, True)
