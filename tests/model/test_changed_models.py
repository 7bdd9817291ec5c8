"""A checkpoint that was edited, overwritten in use, badly downloaded or quantized otherwise."""

import json
import os
import shutil

import numpy as np
import pytest
from checkpoints import (
    INDEX,
    Checkpoint,
    Hole,
    read_header,
    write_shard,
    write_zeros_at_end,
)
from harness import ROOT, TINY, TINY_V41, finish, wait_for
from machine import require_holes

NVFP4 = json.loads((ROOT / "tests" / "data" / "nvfp4.json").read_text())
LAST_LAYER, HEAD = "model-00007-of-00009.safetensors", "model-00008-of-00009.safetensors"


@pytest.fixture
def prompt(dsv4):
    return ["--tokens", dsv4.token_file([5, 6, 7])]


def shard_of(folder, name):
    return folder / json.loads((folder / INDEX).read_text())["weight_map"][name]


def flip_bit(folder, name, share):
    """`share` says how far into the tensor. Returns the shard."""
    shard = shard_of(folder, name)
    header, start = read_header(shard)
    first, end = header[name]["data_offsets"]
    with shard.open("r+b") as file:
        at = start + first + int((end - 1 - first) * share)
        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, at)[0] ^ 1]), at)
    return shard


# ---- edits ----


@pytest.fixture
def large(tiny_copy):
    """With 64 GiB that nothing uses, so that evenly spread samples lie far apart."""
    require_holes(tiny_copy)
    write_shard(tiny_copy / "ballast.safetensors", {"ballast": Hole("I8", (1 << 18, 1 << 18))})
    index = json.loads((tiny_copy / INDEX).read_text())
    index["weight_map"]["ballast"] = "ballast.safetensors"
    (tiny_copy / INDEX).write_text(json.dumps(index))
    yield tiny_copy
    (tiny_copy / "ballast.safetensors").unlink()


@pytest.mark.parametrize(
    ("name", "share"),
    [
        ("norm.weight", 0.3),
        pytest.param("layers.3.ffn.experts.5.w2.weight", 0.7, marks=pytest.mark.slow),
        *(pytest.param("head.weight", share, marks=pytest.mark.slow) for share in (0, 0.5, 1)),
    ],
)
def test_an_edit_to_a_large_model_is_noticed(dsv4, large, prompt, tmp_path, name, share):
    (tmp_path / "in").write_text(json.dumps({"prompt": [5], "max_tokens": 1}))
    jobs = [
        ["batch", "-m", large, "-i", tmp_path / "in", "-o", tmp_path / "out"],
        ["-m", large, *prompt, "-n", 0, "--prompt-cache", tmp_path / "state.h5"],
    ]
    for job in jobs:
        dsv4.run(*job).succeeded()
    shard = flip_bit(large, name, share)
    for job in jobs:
        error = dsv4.run(*job).error()
        assert "another model" in error and f"{shard} differs" in error


@pytest.mark.slow
def test_copies_of_a_large_model_are_compared_in_every_tensor(dsv4, large, prompt, tmp_path):
    other = shutil.copytree(large, tmp_path / "other", copy_function=os.link)
    (other / HEAD).unlink()
    shutil.copy(large / HEAD, other)
    ranks = [["score", *prompt, "-m", folder] for folder in (large, other)]
    dsv4.run_each(*ranks).succeeded()
    assert f"{flip_bit(other, 'norm.weight', 0.3)} here differs" in dsv4.run_each(*ranks).error()


# ---- writes during a run ----


@pytest.mark.parametrize(
    ("model", "name", "flags", "ranks"),
    [
        (TINY, "layers.5.attn.wq_b.weight", ["--no-repack"], 2),
        (TINY, "embed.weight", [], 1),
        (TINY_V41, "layers.4.engram.embed.weight", [], 1),
    ],
)
def test_a_shard_that_is_overwritten_ends_the_job(dsv4, tmp_path, model, name, flags, ranks):
    folder = shutil.copytree(model, tmp_path / "model")
    requests = [{"prompt": [5, 6], "max_tokens": n, "ignore_eos": True} for n in (1, 3000)]
    (tmp_path / "in").write_text("\n".join(map(json.dumps, requests)))
    out = tmp_path / "out"
    job = dsv4.start("batch", "-m", folder, "-i", tmp_path / "in", "-o", out, *flags, ranks=ranks)
    wait_for(lambda: out.exists() and out.stat().st_size, "the first line")
    shard = flip_bit(folder, name, 0.5)
    assert f"{shard} was modified while in use" in finish(job).error(status=1)
    assert out.read_text().count("\n") == 1


@pytest.mark.slow
def test_a_shard_may_be_renamed_replaced_or_shared_in_use(dsv4, tiny_copy, prompt):
    flags = [*prompt, "-n", 60, "--ignore-eos", "--no-repack"]
    job = dsv4.start("-m", tiny_copy, *flags)
    start = os.read(job.stdout.fileno(), 1).decode()
    (tiny_copy / HEAD).chmod(0o444)
    (tiny_copy / HEAD).rename(tiny_copy / "old")
    (tiny_copy / "old").replace(tiny_copy / LAST_LAYER)
    assert start + finish(job).succeeded().stdout == dsv4.run("-m", TINY, *flags).stdout


# ---- zeros ----


@pytest.mark.parametrize(
    ("model", "shard", "count"),
    [
        (TINY, LAST_LAYER, 1000),
        (TINY, LAST_LAYER, 4 * 8192),  # whole matrices, of two experts
        (TINY, LAST_LAYER, 500_000),
        (TINY, HEAD, 256),  # just the last norm
        (TINY, "model-00001-of-00009.safetensors", 1 << 16),
        (TINY_V41, "model-00005-of-00006.safetensors", 500_000),
    ],
)
def test_a_tail_of_zeros_is_refused(dsv4, prompt, tmp_path, model, shard, count):
    folder = shutil.copytree(model, tmp_path / "model")
    write_zeros_at_end(folder / shard, count)
    error = dsv4.run("score", "-m", folder, *prompt).error()
    assert f"{folder / shard} is damaged" in error and "are zeros" in error


def test_zeros_in_an_engram_table_are_refused(dsv4, prompt, tmp_path):
    model = Checkpoint.read(TINY_V41)
    model.weight_map["layers.1.engram.embed.weight"] = "table.safetensors"
    shutil.copy(TINY_V41 / "tokenizer.json", model.write(tmp_path / "model"))
    write_zeros_at_end(tmp_path / "model" / "table.safetensors", 50_000)
    error = dsv4.run("score", "-m", tmp_path / "model", *prompt).error()
    assert "table.safetensors is damaged" in error


def test_a_drafter_with_a_tail_of_zeros_is_not_used(dsv4, tiny_copy, prompt):
    shard = shard_of(tiny_copy, "mtp.0.ffn.experts.7.w3.weight")
    write_zeros_at_end(shard, 100_000)
    flags = ["-m", tiny_copy, *prompt, "-n", 2]
    assert f"without the model's drafter: {shard} is damaged" in dsv4.run(*flags).succeeded().stderr
    assert f"{shard} is damaged" in dsv4.run(*flags, "--spec-type", "draft-mtp").error()


def test_zeros_that_models_have_are_no_damage(dsv4, prompt, tmp_path):
    """Each kind is at the end of a shard."""
    model = Checkpoint.read(TINY)

    def move_to_end(part):
        for name in [name for name in model.tensors if part in name]:
            model.tensors[name] = model.tensors.pop(name)
            yield model.tensors[name].raw

    for part in "layers.0.ffn.experts.7.", "layers.1.ffn.shared_experts.", "layers.4.ffn.gate.bias":
        for raw in move_to_end(part):
            raw[:] = 0
    for raw in move_to_end("embed.weight"):
        raw[-5:] = 0
    for expert in range(8):
        for raw in move_to_end(f"layers.2.ffn.experts.{expert}.w3.weight"):
            raw[-40:] = 0
    logits = dsv4.logits("-m", model.write(tmp_path / "model"), *prompt)
    assert np.isfinite(logits).all() and logits.any()


# ---- other quantizations ----


@pytest.mark.parametrize(
    ("config", "endings", "words"),
    [
        (
            {"quantization_config": NVFP4["quantization_config"]},
            NVFP4["rename_in_experts"],
            "config.json: quant_method is compressed-tensors, format is nvfp4-pack-quantized",
        ),
        ({"quantization_config": {"quant_method": "gptq", "bits": 4}}, {}, "gptq, bits is 4"),
        ({"quantization_config": {"quant_method": "fp8", "moe_quant_algo": "INT4"}}, {}, "INT4"),
        ({"quantization": {"group_size": 64, "bits": 4}}, {}, "bits is 4"),
        ({}, {".weight": ".qweight", ".scale": ".scales"}, "(GPTQ or AWQ)"),
        ({}, {".scale": ".weight_global_scale"}, "NVFP4)"),
    ],
)
def test_another_quantization_is_named(dsv4, plan, prompt, tmp_path, config, endings, words):
    model = Checkpoint.read(TINY)
    model.config |= config
    for name in [name for name in model.tensors if ".experts." in name]:
        stem, ending = os.path.splitext(name)
        model.tensors[stem + endings.get(ending, ending)] = model.tensors.pop(name)
    folder = model.write(tmp_path / "model", sharded=False)
    for outcome in dsv4.run("-m", folder, *prompt), plan.run("-m", folder, "--gpus", "80G"):
        assert words in outcome.error() and "quantization that is not supported" in outcome.error()
