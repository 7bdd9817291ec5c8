"""V4-Flash-0731 at its true size: holes, but for one path from embedding to head."""

import json
import shutil

import numpy as np
from checkpoints import Checkpoint, Hole, Tensor, encode, overwrite_rows, scaled

RELEASE = "v4-flash-0731"
LAST_LAYER = "layers.42."
LAST_EXPERT = "layers.42.ffn.experts.255."


def layers_with(config, pattern, shape):
    """The table of tensors gives only their number."""
    layers = range(config["num_hidden_layers"])
    if pattern.endswith("tid2eid"):
        return layers[: config["num_hash_layers"]]
    if pattern.endswith("gate.bias"):
        return layers[config["num_hash_layers"] :]
    if ".indexer." in pattern:
        ratios = [4]
    elif ".compressor.norm." in pattern:
        ratios = [4, 128]
    elif ".compressor." in pattern:
        ratios = [4 if shape[-1 if pattern.endswith("ape") else 0] > config["head_dim"] else 128]
    else:
        return layers
    return [layer for layer in layers if config["compress_ratios"][layer] in ratios]


def shard_of(name):
    """A shard for each block. The head joins the last layer, and pushes its end beyond 4 GB."""
    if name.startswith(("layers.", "mtp.")):
        return "-".join(name.split(".")[:2]) + ".safetensors"
    return "embed.safetensors" if name == "embed.weight" else shard_of(LAST_LAYER)


def hollow_checkpoint(configs):
    config = json.loads((configs / f"{RELEASE}.json").read_text())
    model = Checkpoint(config)
    stages = range(len(config["compress_ratios"]) - config["num_hidden_layers"])
    for line in (configs / "v4-tensors.tsv").read_text().splitlines():
        if not line.startswith(RELEASE + "\t"):
            continue
        _, pattern, dtype, sides, count = line.split("\t")
        shape = tuple(int(side) for side in sides.split("x"))
        blocks = layers_with(config, pattern, shape) if "{l}" in pattern else stages
        experts = range(config["n_routed_experts"] if "{e}" in pattern else 1)
        names = {pattern.format(l=block, s=block, e=e) for block in blocks for e in experts}
        assert len(names) == int(count), pattern
        model.tensors.update(dict.fromkeys(names, Hole(dtype, shape)))

    def last_expert_last(name):
        return name.startswith(LAST_EXPERT), name

    model.tensors = {
        name: model.tensors[name] for name in sorted(model.tensors, key=last_expert_last)
    }
    model.weight_map = {name: shard_of(name) for name in model.tensors}
    return model


class SparseFlash:
    def __init__(self, folder, external_data):
        self.model = hollow_checkpoint(external_data / "configs")
        self.folder = self.model.write(folder)
        shutil.copy(external_data / "tokenizers" / "v4" / "tokenizer.json", folder)
        self.planted = {}  # name: {first row: rows}
        self.offsets = {}  # name: where in its shard the latest rows went

    def write(self, name, first_row, rows):
        self.offsets[name] = overwrite_rows(self.folder / shard_of(name), name, first_row, rows)

    def plant(self, name, rows, first_row=0):
        if not isinstance(rows, Tensor):
            rows = encode(rows, self.model.tensors[name].dtype)
        self.planted.setdefault(name, {})[first_row] = rows
        self.write(name, first_row, rows)

    def plant_path(self, inputs, outputs, seed):
        """Any token in `inputs` goes through the last expert, to a logit for each of `outputs`."""
        rng = np.random.default_rng(seed)
        hidden = self.model.config["hidden_size"]
        for token in sorted(inputs):
            self.plant("embed.weight", rng.normal(0, 1, (1, hidden)), token)
        for token in sorted(outputs):
            self.plant("head.weight", rng.normal(0, hidden**-0.5, (1, hidden)), token)
        for name in ("norm.weight", LAST_LAYER + "ffn_norm.weight"):
            self.plant(name, rng.uniform(0.5, 1.5, hidden))
        self.plant(LAST_LAYER + "ffn.gate.weight", rng.normal(0, hidden**-0.5, (1, hidden)), 255)
        self.plant(LAST_LAYER + "ffn.gate.bias", [10.0], 255)
        for matrix in ("w1", "w2", "w3"):
            for part, low, high in (("weight", 0, 256), ("scale", 119, 122)):
                name = f"{LAST_EXPERT}{matrix}.{part}"
                hole = self.model.tensors[name]
                self.plant(name, Tensor(hole.dtype, rng.integers(low, high, hole.shape, np.uint8)))

    def logits(self, tokens):
        """What the model comes to when every other sublayer adds nothing to the streams."""
        config = self.model.config

        def values(name, row=0):
            return self.planted[name][row].decode().astype(np.float64)

        def times(matrix, x):
            weight, scale = (
                self.planted[LAST_EXPERT + matrix + p][0] for p in (".weight", ".scale")
            )
            return x @ scaled(weight, scale).T

        def norm(name, x):
            mean_square = (x**2).mean(axis=1, keepdims=True)
            return values(name) * x / np.sqrt(mean_square + config["rms_norm_eps"])

        def score(logit):
            return np.sqrt(np.logaddexp(0, logit))

        # The four streams stay equal. Each sublayer takes half of their sum, and shrinks them.
        stream = np.concatenate([values("embed.weight", token) for token in tokens])
        stream *= (1 - config["hc_eps"]) ** (2 * config["num_hidden_layers"])
        x = norm(LAST_LAYER + "ffn_norm.weight", 2 * stream)
        mine = score(x @ values(LAST_LAYER + "ffn.gate.weight", 255).T)
        share = mine / (mine + (config["num_experts_per_tok"] - 1) * score(0))
        limit = config["swiglu_limit"]
        gate, up = np.minimum(times("w1", x), limit), np.clip(times("w3", x), -limit, limit)
        y = times("w2", gate / (1 + np.exp(-gate)) * up)
        x = norm("norm.weight", 2 * (stream + config["routed_scaling_factor"] * share * y))

        logits = np.zeros((len(tokens), config["vocab_size"]))
        for token in self.planted["head.weight"]:
            logits[:, token] = x @ values("head.weight", token)[0]
        return logits
