"""Reads and writes a network in the layout of DeepSeek's releases."""

import json
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from config import Config
from network import Fp4Linear, Fp8Linear, Network
from quantization import decode_fp4, decode_fp8, encode_fp4, encode_fp8, round_fp4, round_fp8

INDEX_FILE = "model.safetensors.index.json"


def _owner(network: nn.Module, name: str) -> nn.Module:
    return network.get_submodule(name.rpartition(".")[0])


def _scale_name(name: str) -> str:
    return name.removesuffix("weight") + "scale"


def storage_rounding(network: nn.Module, name: str) -> Callable[[Tensor], Tensor]:
    """What saving and loading does to the values of the parameter `name`."""
    match _owner(network, name):
        case Fp8Linear():
            return round_fp8
        case Fp4Linear():
            return round_fp4
        case _ if name.endswith(".weight"):
            return lambda tensor: tensor.bfloat16().float()
        case _:
            return lambda tensor: tensor


def _encode(network: nn.Module, name: str, tensor: Tensor) -> dict[str, Tensor]:
    match _owner(network, name):
        case Fp8Linear():
            codes, scale = encode_fp8(tensor)
        case Fp4Linear():
            codes, scale = encode_fp4(tensor)
        case _:
            return {name: tensor.bfloat16() if name.endswith(".weight") else tensor}
    return {name: codes, _scale_name(name): scale}


def _decode(stored: dict[str, Tensor], name: str) -> Tensor:
    match stored[name].dtype:
        case torch.float8_e4m3fn:
            return decode_fp8(stored[name], stored[_scale_name(name)])
        case torch.int8:
            return decode_fp4(stored[name], stored[_scale_name(name)])
        case _:
            return stored[name]


def _shard_file(name: str, layers: int) -> str:
    """The embedding comes first, then one shard per layer, then the head."""
    count = layers + 2
    match name.split("."):
        case ["embed", *_]:
            number = 1
        case ["layers", layer, *_]:
            number = int(layer) + 2
        case _:
            number = count
    return f"model-{number:05}-of-{count:05}.safetensors"


def save(network: Network, folder: Path) -> None:
    shards: defaultdict[str, dict[str, Tensor]] = defaultdict(dict)
    for name, tensor in network.state_dict().items():
        file = _shard_file(name, network.config.num_hidden_layers)
        shards[file] |= _encode(network, name, tensor)
    for file, tensors in shards.items():
        save_file(tensors, folder / file, metadata={"format": "pt"})
    size = sum(tensor.nbytes for tensors in shards.values() for tensor in tensors.values())
    index = {
        "metadata": {"total_size": size},
        "weight_map": {name: file for file, tensors in shards.items() for name in tensors},
    }
    text = json.dumps(index, indent=2, sort_keys=True)
    (folder / INDEX_FILE).write_text(text + "\n", encoding="utf-8")
    network.config.write(folder / "config.json")


def load(folder: Path) -> Network:
    """The checkpoint's trunk, decoded to float32. A drafter's tensors are ignored."""
    index = json.loads((folder / INDEX_FILE).read_text(encoding="utf-8"))
    stored: dict[str, Tensor] = {}
    for file in set(index["weight_map"].values()):
        stored |= load_file(folder / file)
    network = Network(Config.read(folder / "config.json"))
    network.load_state_dict({name: _decode(stored, name) for name in network.state_dict()})
    return network.eval()
