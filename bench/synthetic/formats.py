"""Number formats, and the mixes of them that published files use."""

from dataclasses import dataclass

FP8_BLOCK = 128  # the side of a square that shares a scale


@dataclass(frozen=True)
class TensorType:
    """A tensor type, with what it takes to make a valid random block."""

    code: int | None  # GGUF's number for it
    block_values: int
    block_bytes: int
    unit_rms: float = 1.0  # RMS of a random block whose scale is 1
    scale_at: int = 0  # byte offset of the half-precision scale
    min_ratio: float = 0.0  # second scale over the first, for a mean of zero


TYPES = {
    "F32": TensorType(0, 1, 4),
    "F16": TensorType(1, 1, 2),
    "BF16": TensorType(30, 1, 2),
    "I32": TensorType(26, 1, 4),
    "MXFP4": TensorType(39, 32, 17, 2.926),
    "Q8_0": TensorType(8, 32, 34, 73.5),
    "Q2_K": TensorType(10, 256, 84, 13.9, scale_at=80, min_ratio=1.5),
    "Q4_K": TensorType(12, 256, 144, 259.0, min_ratio=7.5),
    "Q5_K": TensorType(13, 256, 176, 526.0, min_ratio=15.5),
    "Q6_K": TensorType(14, 256, 210, 1367.0, scale_at=208),
    "IQ2_XXS": TensorType(16, 256, 66, 53.5),
    "IQ2_XS": TensorType(17, 256, 74, 56.0),
    "IQ2_S": TensorType(22, 256, 82, 56.4),
    "IQ3_XXS": TensorType(18, 256, 98, 141.6),
    "IQ3_S": TensorType(21, 256, 110, 140.4),
    "IQ1_S": TensorType(19, 256, 50, 7.4),
    "IQ1_M": TensorType(29, 256, 56, 7.4),  # its scale is in the top nibbles of its last 8 bytes
    "IQ4_NL": TensorType(20, 32, 18, 69.6),
    "IQ4_XS": TensorType(23, 256, 136, 1287.0),
    "Q3_K": TensorType(11, 256, 110, 43.3, scale_at=108),
    "Q4_0": TensorType(2, 32, 18, 4.64),
    "Q5_0": TensorType(6, 32, 22, 9.25),
    "MXFP8": TensorType(43, 32, 33, 80.0),
    # The official checkpoints' types. A block's one-byte scale is in a tensor apart.
    "I64": TensorType(None, 1, 8),
    "FP4": TensorType(None, 32, 17, 2.926),
    "FP8": TensorType(None, FP8_BLOCK**2, FP8_BLOCK**2 + 1, 80.0),
}

# Tensor role -> types. A role with several types cycles through them by layer.
# "engram" is like "embedding" unless it is given.
Mix = dict[str, tuple[str, ...]]

_MXFP4: Mix = {
    "gate_up": ("MXFP4",),
    "down": ("MXFP4",),
    "attention": ("Q8_0",),
    "shared": ("Q8_0",),
    "index_query": ("Q8_0",),
    "compressor": ("Q8_0",),
    "embedding": ("Q8_0",),
    "head": ("Q8_0",),
    "router": ("BF16",),
    "control": ("F32",),
    "norm": ("F32",),
    "routes": ("I32",),
}
_DS4_HALF = ("index_query", "compressor", "embedding", "router", "control")
_DS4: Mix = _MXFP4 | dict.fromkeys(_DS4_HALF, ("F16",))
MIXES: dict[str, Mix] = {
    "mxfp4": _MXFP4,
    "converter": _MXFP4 | dict.fromkeys(("compressor", "embedding", "head"), ("BF16",)),
    "q2": _DS4 | {"gate_up": ("IQ2_XXS",), "down": ("Q2_K",)},
    "q4k": _DS4 | {"gate_up": ("Q4_K",), "down": ("Q4_K",)},
    "mixed": _MXFP4
    | {
        "gate_up": ("MXFP4", "IQ2_XXS", "Q4_K"),
        "down": ("MXFP4", "Q2_K", "Q4_K"),
        "index_query": ("Q8_0", "F16", "Q8_0"),
        "compressor": ("Q8_0", "F16", "BF16"),
        "embedding": ("F16",),
        "router": ("BF16", "F16", "F32"),
        "control": ("F32", "F16", "F32"),
    },
    "mixed-wide": _MXFP4
    | {
        "gate_up": ("IQ2_XS", "IQ3_XXS", "IQ2_S", "IQ3_S"),
        "down": ("IQ3_XXS", "IQ3_XXS", "IQ3_XXS", "MXFP4"),
        "attention": ("Q8_0", "Q6_K", "Q5_K"),
        "shared": ("Q6_K", "Q5_K", "Q8_0"),
        "embedding": ("Q4_K",),
        "head": ("Q6_K",),
        "control": ("F32", "Q8_0", "F32"),
    },
    # The types of V4.1's published files.
    "ud-q4": _MXFP4 | {"engram": ("MXFP8",)},
    "ud-iq1": _MXFP4
    | {
        "gate_up": ("IQ1_S", "IQ1_M", "IQ2_XXS"),
        "down": ("IQ2_XXS", "IQ3_XXS", "IQ4_XS"),
        "attention": ("Q5_K", "Q6_K"),
        "embedding": ("Q4_K",),
        "engram": ("IQ4_NL",),
    },
    "q2-k": _MXFP4 | {"gate_up": ("Q2_K",), "down": ("Q3_K", "Q2_K"), "engram": ("IQ4_NL",)},
}
OFFICIAL: Mix = (
    _MXFP4
    | dict.fromkeys(("gate_up", "down"), ("FP4",))
    | dict.fromkeys(("attention", "shared", "index_query"), ("FP8",))
    | dict.fromkeys(("compressor", "embedding", "head", "norm"), ("BF16",))
    | {"routes": ("I64",)}
)
