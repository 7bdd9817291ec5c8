"""Reads, changes and writes safetensors checkpoints, in types that numpy does not have."""

import json
import math
import os
from dataclasses import dataclass, field

import numpy as np

INDEX = "model.safetensors.index.json"
SINGLE_FILE = "model.safetensors"

# The numpy type that holds each type's bits. An I8 is a pair of FP4 codes.
STORAGE = {
    "F32": np.dtype("<f4"),
    "F16": np.dtype("<f2"),
    "BF16": np.dtype("<u2"),
    "F8_E4M3": np.dtype("u1"),
    "F8_E8M0": np.dtype("u1"),
    "I8": np.dtype("u1"),
    "U8": np.dtype("u1"),
    "I32": np.dtype("<i4"),
    "I64": np.dtype("<i8"),
}


def _signed(magnitudes):
    return np.array([*magnitudes, *(-m for m in magnitudes)], np.float32)


# The value of each code.
E2M1 = _signed([0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0])
E4M3 = _signed(
    [m * 2.0**-9 for m in range(8)]
    + [(1 + code % 8 / 8) * 2.0 ** (code // 8 - 7) for code in range(8, 127)]
    + [math.nan]
)
E8M0 = np.array([2.0 ** (code - 127) for code in range(255)] + [math.nan], np.float32)


@dataclass
class Tensor:
    dtype: str
    raw: np.ndarray

    @property
    def shape(self):
        return self.raw.shape

    def decode(self):
        """The values, without block scales: float32, unless they are integers."""
        if self.dtype == "BF16":
            return (self.raw.astype(np.uint32) << 16).view(np.float32)
        if self.dtype == "F8_E4M3":
            return E4M3[self.raw]
        if self.dtype == "F8_E8M0":
            return E8M0[self.raw]
        if self.dtype == "I8":
            pairs = np.stack([self.raw & 15, self.raw >> 4], axis=-1)
            return E2M1[pairs.reshape(*self.shape[:-1], -1)]
        return self.raw.astype(np.float32) if self.dtype == "F16" else self.raw


@dataclass
class Hole:
    """A tensor of zero bytes that takes no room on disk."""

    dtype: str
    shape: tuple


def byte_size(tensor):
    return math.prod(tensor.shape) * STORAGE[tensor.dtype].itemsize


def encode(values, dtype):
    """BF16 and F16 round to nearest. The 8-bit types must hold the values exactly."""
    if dtype == "BF16":
        bits = np.asarray(values, np.float32).view(np.uint32)
        values = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    elif dtype in ("F8_E4M3", "F8_E8M0"):
        table = E4M3 if dtype == "F8_E4M3" else E8M0
        order = np.argsort(table)
        codes = order[np.searchsorted(table[order], values)]
        assert np.array_equal(table[codes], values), f"{dtype} cannot hold these values"
        values = codes
    elif dtype == "I8":
        raise ValueError("give FP4 as codes: Tensor('I8', pairs)")
    return Tensor(dtype, np.asarray(values).astype(STORAGE[dtype]))


def scaled(weight, scale, fp8_block=(128, 128)):
    """The values of an FP8 or FP4 matrix."""
    values = weight.decode()
    rows, cols = (1, 32) if weight.dtype == "I8" else fp8_block
    factors = scale.decode().repeat(rows, axis=0).repeat(cols, axis=1)
    return values * factors[: values.shape[0], : values.shape[1]]


def quantise(values, dtype, fp8_block=(128, 128)):
    """The nearest FP8 or FP4 ("I8") matrix, and its scales."""
    table, rows, cols = (E2M1, 1, 32) if dtype == "I8" else (E4M3, *fp8_block)
    steps = table[:8] if dtype == "I8" else table[:127]
    height, width = values.shape
    largest = np.maximum.reduceat(np.abs(values), range(0, height, rows), axis=0)
    largest = np.maximum.reduceat(largest, range(0, width, cols), axis=1)
    scale = 2 ** np.ceil(np.log2(np.maximum(largest, 1e-30) / steps[-1]))
    magnitudes = np.abs(values) / scale.repeat(rows, axis=0).repeat(cols, axis=1)[:height, :width]
    codes = np.searchsorted((steps[:-1] + steps[1:]) / 2, magnitudes) + table.size // 2 * (
        values < 0
    )
    if dtype == "I8":
        codes = codes[:, 0::2] | codes[:, 1::2] << 4
    return Tensor(dtype, codes.astype(np.uint8)), encode(scale, "F8_E8M0")


def scale_name(name):
    return name.removesuffix("weight") + "scale"


def read_header(path):
    """The tensors' entries, and where in the file their offsets count from."""
    with open(path, "rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(length))
    header.pop("__metadata__", None)
    return header, 8 + length


def read_shard(path):
    header, start = read_header(path)
    data = np.fromfile(path, np.uint8, offset=start)
    tensors = {}
    for name, entry in header.items():
        raw = data[slice(*entry["data_offsets"])].copy().view(STORAGE[entry["dtype"]])
        tensors[name] = Tensor(entry["dtype"], raw.reshape(entry["shape"]))
    return tensors


def write_shard(path, tensors, misalignment=0):
    """Writes the tensors in order, from `misalignment` bytes past a multiple of 64."""
    header, end = {}, 0
    for name, tensor in tensors.items():
        offsets = [end, end := end + byte_size(tensor)]
        header[name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    text += b" " * ((misalignment - 8 - len(text)) % 64)
    with open(path, "wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for tensor in tensors.values():
            if isinstance(tensor, Hole):
                file.seek(byte_size(tensor), os.SEEK_CUR)
            else:
                file.write(tensor.raw.tobytes())
        file.truncate()


def overwrite_rows(path, name, first_row, rows):
    """Changes part of a tensor in place. Returns the part's offset in the file."""
    header, start = read_header(path)
    entry = header[name]
    assert (rows.dtype, list(rows.shape[1:])) == (entry["dtype"], entry["shape"][1:])
    assert 0 <= first_row <= entry["shape"][0] - rows.shape[0]
    offset = start + entry["data_offsets"][0] + first_row * (byte_size(rows) // rows.shape[0])
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(rows.raw.tobytes())
    return offset


def write_zeros_at_end(path, count):
    """In place, as a broken download would have left it."""
    with open(path, "r+b") as file:
        file.seek(-count, os.SEEK_END)
        file.write(bytes(count))


@dataclass
class Checkpoint:
    config: dict
    tensors: dict = field(default_factory=dict)
    weight_map: dict = field(default_factory=dict)  # the shard of each tensor

    @classmethod
    def read(cls, folder):
        config = json.loads((folder / "config.json").read_text())
        if (folder / INDEX).exists():
            weight_map = json.loads((folder / INDEX).read_text())["weight_map"]
        else:
            weight_map = dict.fromkeys(read_header(folder / SINGLE_FILE)[0], SINGLE_FILE)
        shards = {shard: read_shard(folder / shard) for shard in set(weight_map.values())}
        tensors = {name: shards[shard][name] for name, shard in weight_map.items()}
        return cls(config, tensors, weight_map)

    def weights(self):
        """The names of all floating-point tensors but the block scales."""
        return [
            name
            for name, tensor in self.tensors.items()
            if not name.endswith(".scale") and tensor.dtype not in ("I32", "I64")
        ]

    def values(self, name):
        tensor = self.tensors[name]
        if tensor.dtype not in ("F8_E4M3", "I8"):
            return tensor.decode()
        return scaled(tensor, self.tensors[scale_name(name)], self.fp8_block(name))

    def fp8_block(self, name):
        """The rows and columns that share a scale, if the tensor is FP8."""
        if name.endswith("engram.embed.weight"):
            return 1, 32
        return self.config["quantization_config"]["weight_block_size"]

    def replace(self, name, tensor, scale=None):
        """Replaces a tensor and its block scales, if it had or gets any."""
        self.tensors[name] = tensor
        if scale is None:
            self.tensors.pop(scale_name(name), None)
        else:
            self.tensors[scale_name(name)] = scale
            self.weight_map[scale_name(name)] = self.weight_map[name]

    def write(self, folder, sharded=True, misalignment=0):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "config.json").write_text(json.dumps(self.config))
        shards = {}
        for name, tensor in self.tensors.items():
            shard = self.weight_map[name] if sharded else SINGLE_FILE
            shards.setdefault(shard, {})[name] = tensor
        for shard, tensors in shards.items():
            write_shard(folder / shard, tensors, misalignment)
        if sharded:
            weight_map = {name: self.weight_map[name] for name in self.tensors}
            (folder / INDEX).write_text(json.dumps({"weight_map": weight_map}))
        return folder
