"""Reads and writes a network and its drafter in the layout of DeepSeek's releases."""

import json
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from config import Config
from drafter import Drafter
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


def _shard_file(name: str, config: Config) -> str:
    """The embedding comes first, then one shard per layer, then the head, then any drafter."""
    head = config.num_hidden_layers + 2
    count = head + 1 if config.dspark_block_size else head
    match name.split("."):
        case ["embed", *_]:
            number = 1
        case ["layers", layer, *_]:
            number = int(layer) + 2
        case ["mtp", *_]:
            number = count
        case _:
            number = head
    return f"model-{number:05}-of-{count:05}.safetensors"


def _encode_all(network: nn.Module) -> dict[str, Tensor]:
    stored: dict[str, Tensor] = {}
    for name, tensor in network.state_dict().items():
        stored |= _encode(network, name, tensor)
    return stored


def _shard_files(folder: Path) -> set[str]:
    index = json.loads((folder / INDEX_FILE).read_text(encoding="utf-8"))
    return set(index["weight_map"].values())


def _read(folder: Path) -> dict[str, Tensor]:
    stored: dict[str, Tensor] = {}
    for file in _shard_files(folder):
        # Copies, since the mapped file may be rewritten.
        stored |= {name: tensor.clone() for name, tensor in load_file(folder / file).items()}
    return stored


def _write(stored: dict[str, Tensor], config: Config, folder: Path) -> None:
    """Replaces the folder's checkpoint, whose shards may have had other names."""
    old_files = _shard_files(folder) if (folder / INDEX_FILE).exists() else set()
    shards: defaultdict[str, dict[str, Tensor]] = defaultdict(dict)
    for name, tensor in stored.items():
        shards[_shard_file(name, config)][name] = tensor
    for file, tensors in shards.items():
        save_file(tensors, folder / file, metadata={"format": "pt"})
    index = {
        "metadata": {"total_size": sum(tensor.nbytes for tensor in stored.values())},
        "weight_map": {name: file for file, tensors in shards.items() for name in tensors},
    }
    text = json.dumps(index, indent=2, sort_keys=True)
    (folder / INDEX_FILE).write_text(text + "\n", encoding="utf-8")
    config.write(folder / "config.json")
    for file in old_files - shards.keys():
        (folder / file).unlink()


def _fill(network: nn.Module, folder: Path) -> None:
    stored = _read(folder)
    network.load_state_dict({name: _decode(stored, name) for name in network.state_dict()})
    network.eval()


def save(network: Network, folder: Path) -> None:
    _write(_encode_all(network), network.config, folder)


def save_drafter(drafter: Drafter, folder: Path) -> None:
    """Adds the drafter to the folder's trunk, whose tensors are copied without decoding."""
    trunk = {name: tensor for name, tensor in _read(folder).items() if not name.startswith("mtp.")}
    _write(trunk | _encode_all(drafter), drafter.config, folder)


def load(folder: Path) -> Network:
    """The checkpoint's trunk, decoded to float32. A drafter's tensors are ignored."""
    network = Network(Config.read(folder / "config.json"))
    _fill(network, folder)
    return network


def load_drafter(folder: Path) -> Drafter:
    config = Config.read(folder / "config.json")
    if not config.dspark_block_size:
        raise ValueError(f"{folder} has no DSpark drafter")
    drafter = Drafter(config)
    _fill(drafter, folder)
    return drafter
