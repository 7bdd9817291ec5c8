"""The bytes of a tensor.

Quantised blocks are random codes whose scales are then set so that the decoded values have a
chosen RMS. All randomness is the raw PCG64 stream, seeded per tensor, so the same options give
the same bytes under any version of numpy.
"""

import math
import zlib
from collections.abc import Iterator
from functools import cache
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from .formats import TYPES
from .plan import Tensor
from .shape import Shape

CHUNK_VALUES = 1 << 22

Bytes = NDArray[np.uint8]


def random_bytes(rng: np.random.PCG64, count: int) -> Bytes:
    return rng.random_raw((count + 7) // 8).view(np.uint8)[:count]


def random_uniform(rng: np.random.PCG64, count: int) -> NDArray[np.float32]:
    """Uniform values with mean 0 and RMS 1."""
    steps = random_bytes(rng, 2 * count).view("<i2").astype(np.float32)
    return (steps + np.float32(0.5)) * np.float32(math.sqrt(3) / 32768)


def float_values(rng: np.random.PCG64, tensor: Tensor, count: int) -> bytes:
    values = random_uniform(rng, count) * np.float32(tensor.rms)
    values += np.float32(tensor.mean)
    if tensor.type_name == "BF16":
        return bytes((values.view("<u4") >> 16).astype("<u2").data)
    return values.astype("<f2" if tensor.type_name == "F16" else "<f4").tobytes()


def exponents_around(scale: float, noise: Bytes) -> Bytes:
    """E8M0 codes of the two powers of two on either side of `scale`."""
    return (noise & 1) + np.uint8(127 + math.floor(math.log2(scale)))


@cache
def fp8_quantiles() -> Bytes:
    """The E4M3 codes of 65536 evenly likely points of a normal distribution.

    Uniform bytes would hold NaNs, and hundreds of times a real matrix's share of subnormals.
    """
    exponent, mantissa = np.divmod(np.arange(0x7F), 8)
    magnitudes = np.ldexp(mantissa + 8.0 * (exponent > 0), np.maximum(exponent, 1) - 10)
    normal = NormalDist(sigma=TYPES["FP8"].unit_rms)
    points = [normal.inv_cdf(0.5 + (i + 0.5) / 65536) for i in range(32768)]
    codes = np.searchsorted((magnitudes[:-1] + magnitudes[1:]) / 2, points)
    return np.concatenate([codes, codes | 0x80]).astype(np.uint8)


def bare_codes(rng: np.random.PCG64, tensor: Tensor, count: int) -> bytes:
    if tensor.type_name == "FP4":
        return random_bytes(rng, count // 2).tobytes()
    return bytes(fp8_quantiles()[random_bytes(rng, 2 * count).view("<u2")].data)


def quantised_values(rng: np.random.PCG64, tensor: Tensor, count: int) -> bytes:
    kind = TYPES[tensor.type_name]
    rows = count // kind.block_values
    blocks = random_bytes(rng, rows * kind.block_bytes).reshape(rows, kind.block_bytes)
    scale = tensor.rms / kind.unit_rms
    if tensor.type_name == "MXFP8":
        blocks[:, 1:] = fp8_quantiles()[random_bytes(rng, 2 * count).view("<u2")].reshape(rows, -1)
    if tensor.type_name in ("MXFP4", "MXFP8"):
        blocks[:, 0] = exponents_around(scale, blocks[:, 0])
        return blocks.tobytes()
    if tensor.type_name == "Q8_0":
        # Quantisers never emit -128, and SIMD kernels rely on that.
        blocks[blocks == 0x80] = 0
    scales = (random_uniform(rng, rows) * np.float32(0.15) + 1) * np.float32(scale)
    fields = [scales, scales * np.float32(kind.min_ratio)] if kind.min_ratio else [scales]
    halves = np.stack(fields, axis=1).astype("<f2").view(np.uint8)
    if tensor.type_name == "IQ1_M":
        nibbles = np.stack([halves << 4, halves & 0xF0], axis=2).reshape(rows, 4)
        blocks[:, 49::2] = blocks[:, 49::2] & 15 | nibbles
        return blocks.tobytes()
    blocks[:, kind.scale_at : kind.scale_at + halves.shape[1]] = halves
    return blocks.tobytes()


def hash_routes(rng: np.random.PCG64, shape: Shape, width: int) -> bytes:
    """For each token, a list of distinct experts."""
    keys = random_bytes(rng, 2 * shape.vocab * shape.experts).view("<u2")
    order = np.argsort(keys.reshape(shape.vocab, shape.experts), axis=1, kind="stable")
    return order[:, : shape.experts_used].astype(f"<i{width}").tobytes()


def stream(seed: int, name: str) -> np.random.PCG64:
    return np.random.PCG64([seed, zlib.crc32(name.encode())])


def tensor_chunks(tensor: Tensor, shape: Shape, seed: int) -> Iterator[bytes]:
    """The tensor's bytes, without the scales of FP4 and FP8."""
    rng, kind = stream(seed, tensor.name), TYPES[tensor.type_name]
    if tensor.type_name in ("I32", "I64"):
        yield hash_routes(rng, shape, kind.block_bytes)
        return
    if tensor.type_name in ("FP4", "FP8"):
        fill = bare_codes
    else:
        fill = float_values if kind.block_values == 1 else quantised_values
    for start in range(0, tensor.values, CHUNK_VALUES):
        yield fill(rng, tensor, min(CHUNK_VALUES, tensor.values - start))


def block_scales(tensor: Tensor, seed: int) -> bytes:
    """The E8M0 scales of an FP4 or FP8 tensor."""
    kind = TYPES[tensor.type_name]
    noise = random_bytes(stream(seed, f"{tensor.name} scales"), tensor.values // kind.block_values)
    return exponents_around(tensor.rms / kind.unit_rms, noise).tobytes()
