import shutil

import numpy as np
import pytest
from checkpoints import Checkpoint, quantise
from harness import TINY, TINY_V41


def regrouped(source, folder):
    """With four groups of heads. V4's start within a tile and a block of scales."""
    model, rng = Checkpoint.read(source), np.random.default_rng(1)
    config = model.config.get("text_config", model.config)
    rows = 128 if source == TINY_V41 else 160
    config |= {"o_groups": 4, "o_lora_rank": rows // 4}
    shapes = {"wo_a": (rows, config["head_dim"]), "wo_b": (config["hidden_size"], rows)}
    for name in model.weights():
        if shape := shapes.get(name.split(".")[-2] if "." in name else ""):
            values = rng.normal(0, shape[1] ** -0.5, shape)
            model.replace(name, *quantise(values, "F8_E4M3", model.fp8_block(name)))
    model.write(folder)
    for path in source.glob("tokenizer*"):
        shutil.copy(path, folder)
    return folder


@pytest.fixture(scope="session")
def models(tmp_path_factory, tiny_dspark):
    """V4 with each of its drafters, and V4.1 with its own."""
    sources = {"mtp": TINY, "dspark": tiny_dspark, "v41": TINY_V41}
    return {name: regrouped(path, tmp_path_factory.mktemp(name)) for name, path in sources.items()}


@pytest.fixture
def prompt(dsv4):
    """The flags for a prompt of so many tokens."""
    tokens = np.random.default_rng(2).integers(3, 250, 700)
    return lambda count: ["--tokens", dsv4.token_file(tokens[:count])]
