"""Floats of 8 and 4 bits, for collectives. A code is a sign bit over a magnitude's rank."""

import functools
from typing import NamedTuple

import torch
from torch import Tensor

from .configs import RoundingMode


class MiniFloat(NamedTuple):
    exponent_bits: int
    mantissa_bits: int
    bias: int
    exponents: int
    """How many of them are used, counting that of the subnormals."""

    @property
    def largest(self) -> float:
        return 2.0 ** (self.exponents - 1 - self.bias) * (2 - 2.0**-self.mantissa_bits)

    @property
    def sign(self) -> int:
        return 1 << self.exponent_bits + self.mantissa_bits

    def encode(self, values: Tensor) -> Tensor:
        sizes = magnitudes(self, values.device)[: self.exponents << self.mantissa_bits]
        ranks = torch.bucketize(values.abs(), (sizes[1:] + sizes[:-1]) / 2, right=True)
        return (ranks + self.sign * values.signbit()).to(torch.uint8)

    def decode(self, codes: Tensor) -> Tensor:
        sizes = magnitudes(self, codes.device)
        return torch.cat([sizes, -sizes])[codes.long()]


@functools.cache
def magnitudes(kind: MiniFloat, device: torch.device) -> Tensor:
    steps = 1 << kind.mantissa_bits
    sizes = [
        2.0 ** (max(exponent, 1) - kind.bias) * (min(exponent, 1) + mantissa / steps)
        for exponent in range(1 << kind.exponent_bits)
        for mantissa in range(steps)
    ]
    return torch.tensor(sizes, dtype=torch.float32, device=device)


E4M3 = MiniFloat(4, 3, bias=15, exponents=15)
E5M2 = MiniFloat(5, 2, bias=31, exponents=31)
E2M1 = MiniFloat(2, 1, bias=1, exponents=4)


def encode_rows(kind: MiniFloat, rows: Tensor) -> Tensor:
    """Each row's codes, padded to 4 bytes; its scale; and 4 spare bytes."""
    scales = kind.largest / (rows.abs().amax(1, keepdim=True) + 1e-20)
    codes = torch.nn.functional.pad(kind.encode(rows * scales), (0, -rows.shape[1] % 4))
    return torch.cat([codes, torch.nn.functional.pad(scales, (0, 1)).view(torch.uint8)], dim=1)


def decode_rows(kind: MiniFloat, rows: Tensor, width: int) -> Tensor:
    return kind.decode(rows[:, :width]) / rows[:, -8:-4].clone().view(torch.float32)


def encode_mx4(groups: Tensor, rounding: RoundingMode) -> Tensor:
    """Each group's codes, two in a byte; and then the exponent that they share."""
    largest = groups.abs().amax(1, keepdim=True).clamp(min=2.0**-126)
    fraction, exponent = torch.frexp(largest)
    # The fraction, which is from a half to one, above which the exponent is rounded up.
    threshold = {
        RoundingMode.nearest: 0.5**0.5,
        RoundingMode.floor: 1.0,
        RoundingMode.even: 0.875,
        RoundingMode.ceil: 0.5 + 2.0**-24,
    }.get(rounding) or 0.5 + torch.rand_like(fraction) / 2
    shared = (exponent - 3 + (fraction >= threshold)).clamp(-127, 125)
    codes = E2M1.encode(groups / torch.exp2(shared.float()))
    return torch.cat([codes[:, ::2] | codes[:, 1::2] << 4, (shared + 127).to(torch.uint8)], dim=1)


def decode_mx4(groups: Tensor) -> Tensor:
    pairs, shared = groups[:, :-1], groups[:, -1:].float() - 127
    return E2M1.decode(torch.stack([pairs & 15, pairs >> 4], dim=2).flatten(1)) * shared.exp2()
