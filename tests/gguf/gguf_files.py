"""Makes GGUF files, takes them apart and writes them again, so that tests can vary them."""

import io
import struct
import subprocess
import sys
from dataclasses import dataclass, field

from harness import ROOT

U8, I8, U16, I16, U32, I32, F32, BOOL, STRING, ARRAY, U64, I64, F64 = range(13)
FORMATS = "BbHhIif?--Qqd"
MODEL, TOKENIZER = "deepseek4.", "tokenizer.ggml."


def generate(path, *flags):
    command = [sys.executable, ROOT / "bench" / "make_model.py", "--tiny", *flags, path]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return path


@dataclass
class Tensor:
    sides: tuple  # fastest first
    type: int
    data: bytes
    offset: int | None = None  # to write instead of the true one


def pack_item(kind, item):
    if kind == STRING:
        return pack_item(U64, len(item.encode())) + item.encode()
    if kind == ARRAY:
        kind, items = item
        return struct.pack("<IQ", kind, len(items)) + b"".join(pack_item(kind, i) for i in items)
    return struct.pack("<" + FORMATS[kind], item)


def pack_value(kind, value):
    """A list is an array of `kind`, and bytes are written as they are."""
    if isinstance(value, list):
        kind, value = ARRAY, (kind, value)
    return pack_item(U32, kind) + (value if isinstance(value, bytes) else pack_item(kind, value))


def read_item(file, kind):
    if kind == STRING:
        return file.read(read_item(file, U64)).decode()
    layout = struct.Struct("<" + FORMATS[kind])
    return layout.unpack(file.read(layout.size))[0]


def read_value(file):
    kind = read_item(file, U32)
    if kind != ARRAY:
        return kind, read_item(file, kind)
    kind = read_item(file, U32)
    return kind, [read_item(file, kind) for _ in range(read_item(file, U64))]


@dataclass
class Gguf:
    keys: dict = field(default_factory=dict)  # name: (type, value)
    tensors: dict = field(default_factory=dict)

    @classmethod
    def read(cls, path):
        """For a generated file, whose tensors are in order and aligned to 32 bytes."""
        file = io.BytesIO(path.read_bytes())
        tensor_count, key_count = struct.unpack("<8xQQ", file.read(24))
        model = cls({read_item(file, STRING): read_value(file) for _ in range(key_count)})
        offsets = []
        for _ in range(tensor_count):
            name = read_item(file, STRING)
            sides = tuple(read_item(file, U64) for _ in range(read_item(file, U32)))
            model.tensors[name] = Tensor(sides, read_item(file, U32), b"")
            offsets.append(read_item(file, U64))
        file.read(-file.tell() % 32)
        data = file.read()
        for i, tensor in enumerate(model.tensors.values()):
            tensor.data = data[offsets[i] : offsets[i + 1] if i + 1 < tensor_count else None]
        return model

    def write(self, path, alignment=32):
        header = [b"GGUF", struct.pack("<IQQ", 3, len(self.tensors), len(self.keys))]
        header += [pack_item(STRING, key) + pack_value(*value) for key, value in self.keys.items()]
        data = bytearray()
        for name, tensor in self.tensors.items():
            data += bytes(-len(data) % alignment)
            rank, offset = len(tensor.sides), len(data) if tensor.offset is None else tensor.offset
            header.append(pack_item(STRING, name))
            header.append(struct.pack(f"<I{rank}QIQ", rank, *tensor.sides, tensor.type, offset))
            data += tensor.data
        header = b"".join(header)
        path.write_bytes(header + bytes(-len(header) % alignment if data else 0) + data)
        return path

    def write_parts(self, folder, count, stem="model", first_is_bare=False):
        names = list(self.tensors)
        homes = range(first_is_bare, count)
        paths = []
        for index in range(count):
            keys = (self.keys if index == 0 else {}) | {
                "split.no": (U16, index),
                "split.count": (U16, count),
                "split.tensors.count": (I32, len(names)),
            }
            mine = names[homes.index(index) :: len(homes)] if index in homes else []
            part = Gguf(keys, {name: self.tensors[name] for name in mine})
            paths.append(part.write(folder / f"{stem}-{index + 1:05}-of-{count:05}.gguf"))
        return paths

    def rename(self, old, new):
        assert any(old in name for name in self.tensors)
        self.tensors = {name.replace(old, new): tensor for name, tensor in self.tensors.items()}
