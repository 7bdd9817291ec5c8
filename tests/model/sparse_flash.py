"""A Flash release at its true size: holes, but for one path from embedding to head."""

import json
import os
import shutil
from dataclasses import dataclass

import numpy as np
from checkpoints import Checkpoint, Tensor, encode, overwrite_rows, scaled
from release_tensors import v4_tensors, v41_tensors
from v41_hash import table_rows

ENGRAM_CHANNELS = 128  # the last of each key and of the value; the others stay zero


@dataclass(frozen=True)
class Release:
    name: str
    family: str
    layers: int
    experts: int
    engram_layers: tuple = ()

    @property
    def last_layer(self):
        return f"layers.{self.layers - 1}."

    @property
    def last_expert(self):
        return f"{self.last_layer}ffn.experts.{self.experts - 1}."

    def tokenizer(self, external_data):
        return external_data / "tokenizers" / self.family / "tokenizer.json"

    def shard_of(self, name):
        """A shard for each block, and for each Engram layer.

        The head joins the last layer, and pushes its end beyond 4 GB.
        """
        if name.startswith(("layers.", "mtp.")):
            return "-".join(name.split(".")[: 3 if ".engram." in name else 2]) + ".safetensors"
        return "embed.safetensors" if name == "embed.weight" else self.shard_of(self.last_layer)


V4 = Release("v4-flash-0731", "v4", layers=43, experts=256)
V41 = Release("v41-flash", "v41", layers=40, experts=384, engram_layers=(1, 14))


def hollow_checkpoint(configs, release=V4):
    config = json.loads((configs / f"{release.name}.json").read_text())
    if release.family == "v41":
        tensors = v41_tensors(config)
    else:
        tensors = v4_tensors(config, release.name, configs / "v4-tensors.tsv")
    names = sorted(tensors, key=lambda name: (name.startswith(release.last_expert), name))
    shards = {name: release.shard_of(name) for name in names}
    return Checkpoint(config, {name: tensors[name] for name in names}, shards)


def random_codes(rng, dtype, shape):
    """Finite values. A scale is a few hundredths or less."""
    if dtype == "F8_E4M3":
        codes = rng.integers(0, 0x50, shape, np.uint8) | rng.integers(0, 2, shape, np.uint8) << 7
    else:
        codes = rng.integers(*{"I8": (0, 256), "F8_E8M0": (119, 122)}[dtype], shape, np.uint8)
    return Tensor(dtype, codes)


class SparseFlash:
    def __init__(self, release, folder, external_data):
        self.release = release
        self.model = hollow_checkpoint(external_data / "configs", release)
        self.config = self.model.config.get("text_config", self.model.config)
        self.folder = self.model.write(folder)
        for shard in folder.glob("*.safetensors"):  # or it would pass for a broken download
            with shard.open("r+b") as file:
                file.seek(-1, os.SEEK_END)
                file.write(b"\1")
        shutil.copy(release.tokenizer(external_data), folder)
        self.planted = {}  # name: {first row: rows}
        self.offsets = {}  # name: where in its shard the latest rows went
        self.token_map = np.fromfile(external_data / "v41-tiny" / "real-token-map.i32", "<i4")

    def engram_rows(self, layer, tokens):
        return table_rows(self.config, layer, self.token_map, tokens)

    def write(self, name, first_row, rows):
        shard = self.folder / self.release.shard_of(name)
        self.offsets[name] = overwrite_rows(shard, name, first_row, rows)

    def plant(self, name, rows, first_row=0):
        if not isinstance(rows, Tensor):
            rows = encode(rows, self.model.tensors[name].dtype)
        self.planted.setdefault(name, {})[first_row] = rows
        self.write(name, first_row, rows)

    def plant_codes(self, rng, name, first_row=0, count=None):
        hole = self.model.tensors[name]
        shape = (count or hole.shape[0], hole.shape[1])
        self.plant(name, random_codes(rng, hole.dtype, shape), first_row)

    def plant_path(self, inputs, outputs, seed):
        """Any token in `inputs` goes through the last expert, to a logit for each of `outputs`."""
        rng = np.random.default_rng(seed)
        hidden, layer = self.config["hidden_size"], self.release.last_layer
        expert = self.release.experts - 1
        for token in sorted(inputs):
            self.plant("embed.weight", rng.normal(0, 1, (1, hidden)), token)
        for token in sorted(outputs):
            self.plant("head.weight", rng.normal(0, hidden**-0.5, (1, hidden)), token)
        for name in ("norm.weight", layer + "ffn_norm.weight"):
            self.plant(name, rng.uniform(0.5, 1.5, hidden))
        self.plant(layer + "ffn.gate.weight", rng.normal(0, hidden**-0.5, (1, hidden)), expert)
        self.plant(layer + "ffn.gate.bias", [10.0], expert)
        for matrix in ("w1", "w2", "w3"):
            for part in ("weight", "scale"):
                self.plant_codes(rng, f"{self.release.last_expert}{matrix}.{part}")
        for layer in self.release.engram_layers:
            engram = f"layers.{layer}.engram."
            for name in ("q_weight", "k_weight"):
                self.plant(engram + name, rng.uniform(0.5, 1.5, (4, hidden)))
            for first in self.engram_outputs():
                self.plant_codes(rng, engram + "wkv.weight", first, ENGRAM_CHANNELS)
                self.plant_codes(rng, engram + "wkv.scale", first // 32, ENGRAM_CHANNELS // 32)

    def plant_ngrams(self, tokens):
        """Fills the Engram rows that this sequence reads. A row's values follow from its number."""
        for layer in self.release.engram_layers:
            for row in self.engram_rows(layer, tokens).ravel().tolist():
                rng = np.random.default_rng([layer, row])
                self.plant_codes(rng, f"layers.{layer}.engram.embed.weight", row, 1)
                scales = 2.0 ** rng.integers(0, 3, (1, self.config["engram_head_dim"] // 32))
                self.plant(f"layers.{layer}.engram.embed.scale", scales, row)

    def engram_outputs(self):
        """The first planted row of each of the four keys, and of the value."""
        return [self.config["hidden_size"] * end - ENGRAM_CHANNELS for end in range(1, 6)]

    def values(self, name, row=0):
        return self.planted[name][row].decode().astype(np.float64)

    def matrix(self, name, row=0, block_rows=1):
        weight, scale = self.planted[name + ".weight"], self.planted[name + ".scale"]
        return scaled(weight[row], scale[row // block_rows], (block_rows, 32)).astype(np.float64)

    def unit(self, x):
        return x / np.sqrt((x**2).mean(axis=-1, keepdims=True) + self.config["rms_norm_eps"])

    def engram(self, layer, tokens, stream):
        """The mean of what it adds to the streams, which the next sublayer makes equal again."""
        name, hidden = f"layers.{layer}.engram.", self.config["hidden_size"]
        fetched = np.block(
            [
                [self.matrix(name + "embed", row) for row in rows]
                for rows in self.engram_rows(layer, tokens).tolist()
            ]
        )
        outputs = np.zeros((5, len(tokens), hidden))
        for output, first in zip(outputs, self.engram_outputs(), strict=True):
            output[:, -ENGRAM_CHANNELS:] = fetched @ self.matrix(name + "wkv", first, 32).T
        weights = self.values(name + "q_weight") * self.values(name + "k_weight")
        match = (self.unit(stream) * weights[:, None] * self.unit(outputs[:4])).sum(axis=2)
        gates = 1 / (1 + np.exp(-np.sign(match) * np.sqrt(np.abs(match) / np.sqrt(hidden))))
        return gates.mean(axis=0)[:, None] * outputs[4]

    def logits(self, tokens):
        """What the model comes to when every other sublayer adds nothing to the streams."""
        config, last_layer = self.config, self.release.last_layer

        def times(matrix, x):
            return x @ self.matrix(self.release.last_expert + matrix).T

        def score(logit):
            return np.sqrt(np.logaddexp(0, logit))

        # The four streams stay equal. Each sublayer takes half of their sum, and shrinks them.
        stream = np.concatenate([self.values("embed.weight", token) for token in tokens])
        for layer in range(config["num_hidden_layers"]):
            if layer in self.release.engram_layers:
                stream += self.engram(layer, tokens, stream)
            stream *= (1 - config["hc_eps"]) ** 2
        x = self.values(last_layer + "ffn_norm.weight") * self.unit(2 * stream)
        mine = score(x @ self.values(last_layer + "ffn.gate.weight", self.release.experts - 1).T)
        share = mine / (mine + (config["num_experts_per_tok"] - 1) * score(0))
        limit = config["swiglu_limit"]
        gate, up = np.minimum(times("w1", x), limit), np.clip(times("w3", x), -limit, limit)
        stream += (
            config["routed_scaling_factor"] * share * times("w2", gate / (1 + np.exp(-gate)) * up)
        )
        x = self.values("norm.weight") * self.unit(2 * stream)

        logits = np.zeros((len(tokens), config["vocab_size"]))
        for token in self.planted["head.weight"]:
            logits[:, token] = x @ self.values("head.weight", token)[0]
        return logits
