"""A rank maps its own share of the model, which need not fit in memory."""

import json
import os
import re
import shutil

import h5py
import numpy as np
import pytest
from checkpoints import INDEX, Checkpoint, Tensor
from harness import TINY, finish
from logit_checks import FLOAT32_PATHS, assert_close
from machine import memory_group, peak_memory, require_disk
from processes import ranks_of

MEMORY_LIMIT = 256 << 20


def shards_with(*prefixes):
    weight_map = json.loads((TINY / INDEX).read_text())["weight_map"]
    return sorted({shard for name, shard in weight_map.items() if name.startswith(prefixes)})


def mapped_shards(rank):
    return sorted(set(re.findall(r"[^/]+\.safetensors", (rank / "maps").read_text())))


@pytest.mark.parametrize(
    ("flags", "for_drafts"),
    [(["--spec-type", "none"], []), (["--no-repack"], ["embed.", "mtp."])],
    ids=["repacked", "mapped-with-drafter"],
)
def test_rank_maps_only_its_own_shards(dsv4, tiny, flags, for_drafts):
    endless = ["-n", 100000, "--ignore-eos", "--json"]
    job = dsv4.start("generate", *tiny, *endless, "--split", "1,3,2", *flags, ranks=3)
    try:
        loaded = any(b"layers 4-5" in line for line in job.stderr)  # said once all have loaded
        mapped = [mapped_shards(rank) for rank in ranks_of(job)]
    finally:
        job.terminate()
        finish(job)
    assert loaded
    assert sorted(mapped) == sorted(
        [
            shards_with("embed.", "layers.0."),
            shards_with("layers.1.", "layers.2.", "layers.3."),
            shards_with("layers.4.", "layers.5.", "hc_head_", "norm.", "head.", *for_drafts),
        ]
    )


def widen_experts(model, factor):
    """The new units have zero weights, so the logits stay the same."""
    model.config["moe_intermediate_size"] *= factor
    for name, tensor in model.tensors.items():
        if "experts." in name and name.startswith("layers."):
            extra = [(0, side * (factor - 1)) for side in tensor.shape]
            extra[0 if ".w2." in name else 1] = (0, 0)
            filling = 127 if name.endswith(".scale") else 0
            raw = np.pad(tensor.raw, extra, constant_values=filling)
            model.tensors[name] = Tensor(tensor.dtype, raw)


@pytest.fixture
def group():
    with memory_group(MEMORY_LIMIT) as group:
        yield group


@pytest.fixture
def wide_model(tmp_path):
    require_disk(tmp_path)
    model = Checkpoint.read(TINY)
    widen_experts(model, 400)
    folder = model.write(tmp_path / "wide")
    # Pages that are cached already would not count against the job's limit.
    for shard in folder.glob("*.safetensors"):
        with shard.open("rb") as file:
            os.fsync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    yield folder
    shutil.rmtree(folder)


@pytest.mark.slow
def test_model_larger_than_memory(dsv4, group, wide_model, expected, tmp_path):
    assert sum(path.stat().st_size for path in wide_model.iterdir()) > 2 * MEMORY_LIMIT
    prompt = dsv4.token_file(expected["input_ids"][:16])
    in_group = ["sh", "-c", 'echo $$ > "$0" && exec "$@"', group / "cgroup.procs"]
    score = ["score", "-m", wide_model, "--tokens", prompt, "--logits", tmp_path / "out.h5"]
    job = dsv4.launch([*in_group, dsv4.program, *score, *FLOAT32_PATHS["cpu"], "-ub", 8])
    assert "paged from disk" in finish(job, timeout=1200).succeeded().stderr
    with h5py.File(tmp_path / "out.h5") as file:
        assert_close(file["logits"][:], expected["cache.logits"][:16])
    assert peak_memory(group) > 0.95 * MEMORY_LIMIT, "the limit never came into play"
