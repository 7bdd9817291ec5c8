"""Files that cannot be run get one message, which says why."""

import random
import struct

import pytest
from gguf_files import ARRAY, BOOL, F32, I32, MODEL, STRING, U8, U32, Gguf, Tensor

EXPERTS = "blk.1.ffn_up_exps.weight"
NORM = "output_norm.weight"


def nested(depth):
    return struct.pack("<IQ", ARRAY, 1) * depth + struct.pack("<IQ", U8, 0)


@pytest.mark.parametrize(
    "start, cause",
    [
        (b"", "truncated"),
        (b"GGUF\3\0", "inside its header"),
        (b"<!DOCTYPE html>", "not a GGUF file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"GGUF" + struct.pack("<IQQ", 2, 0, 0), "version 2"),
        (b"GGUF" + struct.pack(">IQQ", 3, 0, 0), "big-endian"),
        (b"GGUF" + struct.pack("<IQQ", 3, 0, 0), "no tensors"),
        (b"GGUF" + struct.pack("<IQQ", 3, 2**63, 0), f"claims {2**63} tensors"),
        (b"GGUF" + struct.pack("<IQQ", 3, 1000, 0), "inside its header"),
        (b"GGUF" + struct.pack("<IQQ", 3, 0, 1000), "inside its header"),
        (b"GGUF" + struct.pack("<IQQ", 3, 0, 2) + bytes(26), "twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_preambles(refusal, tmp_path, start, cause):
    path = tmp_path / "model.gguf"
    path.write_bytes(start)
    error = refusal(path)
    assert cause in error and str(path) in error


@pytest.mark.parametrize("kept, cause", [(5000, "inside its header"), (-40, "end of tensor blk.3")])
def test_truncation(refusal, generated, tmp_path, kept, cause):
    path = tmp_path / "model.gguf"
    path.write_bytes(generated("mixed").read_bytes()[:kept])
    assert cause in refusal(path)


def test_a_damaged_length_does_not_lead_through_the_weights(refusal, tmp_path):
    path = Gguf({"key": (ARRAY, struct.pack("<IQ", STRING, 2**30))}).write(tmp_path / "big.gguf")
    with path.open("r+b") as file:
        file.truncate(2**34)
    assert "claims more than 256 MiB" in refusal(path)


@pytest.mark.parametrize(
    "key, value, cause",
    [
        ("x", (STRING, struct.pack("<Q", 2**64 - 1)), "inside its header"),
        ("x", (ARRAY, struct.pack("<IQ", U32, 2**62)), "inside its header"),
        ("x", (13, b""), "damaged header at key x"),
        ("x", (ARRAY, nested(100_000)), "damaged header at key x"),
        ("general.alignment", (U32, 0), "power of two"),
        ("general.alignment", (I32, -32), "whole number"),
        ("general.architecture", (STRING, "llama"), "'llama'"),
        ("general.architecture", (STRING, "deepseek41"), "deepseek41.embedding_length is missing"),
        ("general.architecture", (STRING, "dflash"), "drafter (architecture dflash)"),
        ("tokenizer.ggml.eos_token_id", (U32, 512), "from 0 to 511"),
        (MODEL + "embedding_length", None, "embedding_length is missing"),
        (MODEL + "embedding_length", (STRING, "256"), "embedding_length must be a whole"),
        (MODEL + "block_count", (I32, -1), "block_count must be a whole"),
        (MODEL + "expert_count", (U32, 4), "blk.0.ffn_gate_inp.weight"),
        (MODEL + "expert_gating_func", (U32, 2), "expert_gating_func must be 4"),
        (MODEL + "expert_weights_norm", (BOOL, False), "expert_weights_norm must be 1"),
        (MODEL + "rope.freq_base", (F32, float("nan")), "freq_base must be a number"),
        (MODEL + "rope.scaling.type", (STRING, "linear"), "'linear'"),
        (MODEL + "attention.compress_ratios", (I32, [0, 4, 128]), "no entry for layer 3"),
        (MODEL + "attention.compress_ratios", (I32, [0, 4, 2, 4]), "2 for layer 2"),
        (MODEL + "swiglu_clamp_exp", None, "swiglu_clamp_exp is missing"),
        (MODEL + "swiglu_clamp_exp", (F32, [10, 10]), "for layer 2"),
        (MODEL + "swiglu_clamp_exp", (F32, [10, 10, 10, 7]), "7 for layer 3"),
        (MODEL + "swiglu_clamp_shexp", (F32, [7, 7, 7, 7]), "shexp differs"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_keys(refusal, model, key, value, cause):
    if value:
        model.keys[key] = value
    else:
        del model.keys[key]
    assert cause in refusal(model)


@pytest.mark.parametrize(
    "name, field, value, cause",
    [
        (EXPERTS, "type", 34, "type TQ1_0"),
        (EXPERTS, "type", 1000, "type number 1000"),
        (NORM, "type", 26, "type I32"),
        (EXPERTS, "sides", (256, 256, 4), "[4, 256, 256], but the model's config implies [8, "),
        (EXPERTS, "sides", (128, 512, 8), "not whole blocks of IQ2_XXS"),
        (EXPERTS, "sides", (2**40, 2**40, 8), "damaged header"),
        (NORM, "sides", (), "damaged header"),
        (NORM, "sides", (256, 1, 1, 1, 1), "damaged header"),
        (NORM, "offset", 2**64 - 32, "damaged header"),
        (NORM, "offset", 2**40, "truncated"),
        (NORM, "offset", 4, "not aligned"),
        (NORM, "offset", 32, "overlap"),
        ("blk.0.ffn_gate_tid2eid.weight", "data", b"\x08\0\0\0" * 3 * 512, "outside 0 to 7"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_tensors(refusal, model, name, field, value, cause):
    setattr(model.tensors[name], field, value)
    error = refusal(model)
    assert cause in error and name in error


@pytest.mark.parametrize("name", [EXPERTS, "token_embd.weight"])
def test_a_missing_tensor_has_its_gguf_name(refusal, model, name):
    del model.tensors[name]
    assert f"tensor {name} is missing" in refusal(model)


@pytest.mark.parametrize("name", ["blk.4.nextn.eh_proj.weight", "mtp.0.e_proj.weight"])
def test_a_drafter_alone(refusal, model, name):
    model.tensors = {name: Tensor((8,), 0, bytes(32)), NORM: model.tensors[NORM]}
    assert "MTP drafter" in refusal(model)


@pytest.mark.parametrize("lost", [0, 2])
def test_a_missing_part(refusal, model, tmp_path, lost):
    parts = model.write_parts(tmp_path, 3)
    parts[lost].unlink()
    assert f"{parts[lost]} is missing" in refusal(parts[1])


def test_parts_that_do_not_belong(refusal, model, tmp_path):
    parts = model.write_parts(tmp_path, 3)
    model.write_parts(tmp_path, 3, "bare", first_is_bare=True)[2].rename(parts[2])
    assert "download all parts from one source" in refusal(parts[0])
    del model.tensors[NORM]
    model.write_parts(tmp_path, 3, "other")[2].rename(parts[2])
    assert f"{parts[2]} should be part 3 of 3" in refusal(parts[0])
    parts[2].rename(parts[1])
    assert f"{parts[1]} should be part 2 of 3" in refusal(parts[0])


def test_a_renamed_part(refusal, model, tmp_path):
    part = model.write_parts(tmp_path, 3)[1].rename(tmp_path / "renamed.gguf")
    assert "must end in -00002-of-00003.gguf" in refusal(part)


@pytest.mark.parametrize("name", ["model.gguf.part1", "model.gguf.part2of2"])
def test_raw_slices(refusal, tmp_path, name):
    (tmp_path / name).write_bytes(b"GGUF")
    assert "join the slices" in refusal(tmp_path / name)
    assert "join the slices" in refusal(tmp_path)


def test_a_folder_of_several_models(refusal, model, tmp_path):
    model.write_parts(tmp_path, 2, "a")
    model.write(tmp_path / "b.gguf")
    error = refusal(tmp_path)
    assert "2 GGUF models" in error and error.endswith("a-00001-of-00002.gguf, b.gguf")


@pytest.mark.parametrize("difference", ["config", "weights"])
def test_ranks_that_see_different_files(dsv4, model, prompt, tmp_path, difference):
    first = model.write(tmp_path / "first.gguf")
    if difference == "config":
        model.keys[MODEL + "rope.freq_base"] = F32, 5000
    else:
        model.tensors[EXPERTS].data = model.tensors[EXPERTS].data[::-1]
    second = model.write(tmp_path / "second.gguf")
    error = dsv4.run_each([*prompt, "-m", first], [*prompt, "-m", second]).error()
    assert "different model files" in error and str(second) in error
    assert ("the config in" in error) == (difference == "config")


@pytest.mark.slow
def test_random_damage_to_the_header_never_crashes(dsv4, generated, prompt, tmp_path):
    whole = generated("mixed").read_bytes()
    tokens, tensors = whole.index(b"tokenizer.ggml.tokens"), whole.index(b"token_embd.weight")
    places = [*range(tokens + 60), *range(tensors, tensors + 2000)]
    path, rng = tmp_path / "model.gguf", random.Random(1)
    for place in rng.sample(places, 100):
        path.write_bytes(whole[:place] + rng.randbytes(1) + whole[place + 1 :])
        outcome = dsv4.run("-m", path, *prompt, "-n", 1)
        assert outcome.status == 0 or outcome.error(1 if outcome.status == 1 else 2), place
