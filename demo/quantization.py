"""V4's number formats: FP8 and FP4 weights, and the rounding of caches and activations."""

from functools import cache

import torch
from torch import Tensor

FP8_MAX = 448.0
FP8_BLOCK = 128  # a weight scale covers 128 x 128 values
FP8_CACHE_RUN = 64
FP4_MAGNITUDES = torch.tensor([0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0])
FP4_VALUES = torch.cat([FP4_MAGNITUDES, -FP4_MAGNITUDES])  # indexed by code
FP4_MAX = 6.0
FP4_RUN = 32
INT8_MAX = 127.0
INT8_RUN = 32
SMALLEST_NORMAL = 2.0**-126


def _runs(x: Tensor, length: int) -> Tensor:
    return torch.unflatten(x, -1, (-1, length))


def _power_of_two_above(x: Tensor) -> Tensor:
    """The smallest power of two that is at least x, taken exactly from the float's bits."""
    return ((x.view(torch.int32) + 0x007FFFFF) & 0x7F800000).view(torch.float32)


def _scale(largest: Tensor, format_max: float, floor: float) -> Tensor:
    return _power_of_two_above(largest.clamp(min=floor) * (1 / format_max))


def _nearest(x: Tensor, mantissa_bits: int, smallest_normal: float) -> Tensor:
    """Round to a small float format, ties to even. x must be within the format's range."""
    binade = (x.view(torch.int32) & 0x7F800000).view(torch.float32)
    step = binade.clamp(min=smallest_normal) * 2.0**-mantissa_bits
    return (x / step).round() * step


def _split_fp8(weight: Tensor) -> tuple[Tensor, Tensor]:
    """E4M3 values [N/128, 128, C/128, 128] and their scales [N/128, 1, C/128, 1]."""
    blocks = torch.unflatten(_runs(weight, FP8_BLOCK), 0, (-1, FP8_BLOCK))
    scale = _scale(blocks.abs().amax((1, 3), keepdim=True), FP8_MAX, 1e-4)
    return _nearest(blocks / scale, 3, 2.0**-6), scale


def _split_fp4(x: Tensor) -> tuple[Tensor, Tensor]:
    """E2M1 values [..., C/32, 32] and their scales [..., C/32, 1]."""
    runs = _runs(x, FP4_RUN)
    scale = _scale(runs.abs().amax(-1, keepdim=True), FP4_MAX, FP4_MAX * SMALLEST_NORMAL)
    return _nearest(runs / scale, 1, 1.0), scale


def round_fp8(weight: Tensor) -> Tensor:
    values, scale = _split_fp8(weight)
    return (values * scale).view_as(weight)


def round_fp4(x: Tensor) -> Tensor:
    values, scale = _split_fp4(x)
    return (values * scale).flatten(-2)


def encode_fp8(weight: Tensor) -> tuple[Tensor, Tensor]:
    """The `.weight` and `.scale` tensors of an FP8 matrix."""
    values, scale = _split_fp8(weight)
    codes = values.view_as(weight).to(torch.float8_e4m3fn)
    return codes, scale.squeeze((1, 3)).to(torch.float8_e8m0fnu)


def decode_fp8(codes: Tensor, scale: Tensor) -> Tensor:
    return codes.float() * torch.kron(scale.float(), torch.ones(FP8_BLOCK, FP8_BLOCK))


def encode_fp4(weight: Tensor) -> tuple[Tensor, Tensor]:
    """The `.weight` and `.scale` tensors of an FP4 matrix. Even columns are the low nibbles."""
    values, scale = _split_fp4(weight)
    codes = (torch.bucketize(values.abs(), FP4_MAGNITUDES) + 8 * (values < 0)).view_as(weight)
    packed = (codes[:, 0::2] | codes[:, 1::2] << 4).to(torch.uint8)
    return packed.view(torch.int8), scale.squeeze(-1).to(torch.float8_e8m0fnu)


def decode_fp4(packed: Tensor, scale: Tensor) -> Tensor:
    pairs = packed.view(torch.uint8).long()
    codes = torch.stack([pairs & 15, pairs >> 4], -1).flatten(-2)
    return FP4_VALUES[codes] * scale.float().repeat_interleave(FP4_RUN, -1)


def _straight_through(x: Tensor, rounded: Tensor) -> Tensor:
    """The value of `rounded` with the gradient of x."""
    return rounded + (x - x.detach())


def round_cached_row(x: Tensor, rotary_width: int) -> Tensor:
    """FP8 rounding of a key/value row; its rotary tail is left alone."""
    runs = _runs(x.detach()[..., :-rotary_width], FP8_CACHE_RUN)
    scale = _scale(runs.abs().amax(-1, keepdim=True), FP8_MAX, 1e-4)
    rounded = (_nearest(runs / scale, 3, 2.0**-6) * scale).flatten(-2)
    return _straight_through(x, torch.cat([rounded, x.detach()[..., -rotary_width:]], -1))


@cache
def _hadamard(size: int) -> Tensor:
    if size == 1:
        return torch.ones(1, 1)
    return torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), _hadamard(size // 2))


def round_index_vector(x: Tensor) -> Tensor:
    """The indexer's queries and keys: a Hadamard transform, then FP4."""
    size = x.shape[-1]
    return round_fp4(x @ _hadamard(size) * size**-0.5)


def round_int8(x: Tensor) -> Tensor:
    """What the runtime's fast path does to the input of an FP4 matrix."""
    runs = _runs(x.detach(), INT8_RUN)
    scale = (runs.abs().amax(-1, keepdim=True) / INT8_MAX).clamp(min=SMALLEST_NORMAL)
    return _straight_through(x, ((runs / scale).round() * scale).flatten(-2))
