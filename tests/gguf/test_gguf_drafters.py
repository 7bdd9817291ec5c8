"""A drafter in each published GGUF layout drafts as it does from its checkpoint."""

import re

import numpy as np
import pytest
from checkpoints import read_shard, scale_name, scaled
from gguf_files import STRING, U32, Gguf, Tensor
from harness import TINY

IN_BLOCK = {
    "attn.wq_a": "attn_q_a",
    "attn.q_norm": "attn_q_a_norm",
    "attn.wq_b": "attn_q_b",
    "attn.wkv": "attn_kv",
    "attn.kv_norm": "attn_kv_a_norm",
    "attn.attn_sink": "attn_sinks",
    "attn.wo_a": "attn_output_a",
    "attn.wo_b": "attn_output_b",
    "ffn.gate": "ffn_gate_inp",
    "ffn.gate.bias": "exp_probs_b",
    **{
        f"ffn.shared_experts.w{i}": f"ffn_{n}_shexp"
        for i, n in [(1, "gate"), (3, "up"), (2, "down")]
    },
    **{f"experts.w{i}": f"ffn_{n}_exps" for i, n in [(1, "gate"), (3, "up"), (2, "down")]},
}
HEAD_MIXER = {f"hc_head_{part}": f"/output_hc_{part}" for part in ("fn", "base", "scale")}
# A leading slash: outside any block.
LAYOUTS = {
    "antirez": {},
    "llama.cpp": HEAD_MIXER
    | {"norm": "nextn.shared_head_norm"}
    | {name: f"nextn.{name}" for name in ("enorm", "hnorm", "eh_proj")},
    "dflash": HEAD_MIXER
    | {
        "norm": "/output_norm",
        "main_proj": "/fc",
        "main_norm": "/enc.output_norm",
        "markov_head.markov_w1": "/markov_w1",
        "markov_head.markov_w2": "/markov_w2",
        "confidence_head.proj": "/conf_proj",
    },
}


def drafter_values(folder):
    """By block and name, with the routed experts stacked."""
    tensors = read_shard(folder / "model-00009-of-00009.safetensors")
    values = {}
    for name in sorted(name for name in tensors if not name.endswith(".scale")):
        scale = tensors.get(scale_name(name)) if name.endswith(".weight") else None
        value = scaled(tensors[name], scale) if scale else tensors[name].decode()
        block, rest = re.fullmatch(r"mtp\.(\d)\.(.*?)(?:\.weight)?", name).groups()
        if expert := re.fullmatch(r"ffn\.experts\.\d\.(w\d)", rest):
            values.setdefault((int(block), f"experts.{expert[1]}"), []).append(value)
        else:
            values[int(block), rest] = value
    return values


def as_gguf(folder, layout):
    values = drafter_values(folder)
    keys = {"general.architecture": (STRING, "dflash" if layout == "dflash" else "deepseek4")}
    if layout == "llama.cpp":
        values[0, "eh_proj"] = np.hstack([values.pop((0, f"{part}_proj")) for part in "eh"])
    if layout == "dflash":
        values[1, "confidence_head.proj"] = values[1, "confidence_head.proj"][0]
        keys["dflash.block_size"] = (U32, 5)
        keys["dflash.target_layers"] = (U32, [4, 5, 6])
        keys["tokenizer.ggml.mask_token_id"] = (U32, 486)

    model = Gguf(keys)
    for (block, name), value in values.items():
        name = (IN_BLOCK | LAYOUTS[layout]).get(name, name)
        prefix = {"antirez": "mtp.0.", "llama.cpp": "blk.6.", "dflash": f"blk.{block}."}[layout]
        array = np.asarray(value, "<f4")
        full_name = name[1:] if name[0] == "/" else prefix + name
        model.tensors[f"{full_name}.weight"] = Tensor(array.shape[::-1], 0, array.tobytes())
    return model


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_same_drafts(dsv4, tiny_dspark, tmp_path, layout):
    """At this temperature shared noise makes many drafts right, and the logits decide which."""
    own, other = (tiny_dspark, TINY) if layout == "dflash" else (TINY, tiny_dspark)
    path = as_gguf(own, layout).write(tmp_path / "drafter.gguf")
    flags = ["--tokens", dsv4.token_file([5, 6, 7]), "-n", 300, "--ignore-eos", "--temp", 3]
    flags += ["--precision", "f32", "--spec-draft-n-min", 3, "--spec-draft-n-max", 3]
    wanted, counts = dsv4.generate("-m", own, *flags), dsv4.counts
    assert 30 < counts["accepted"] < counts["drafted"] - 30
    assert dsv4.generate("-m", other, "-md", path, *flags, ranks=3) == wanted
    assert dsv4.counts == counts


def test_plans_count_gguf_models_and_drafters(plan, tiny_dspark, generated, tmp_path):
    def payload(gguf):
        return sum(len(tensor.data) for tensor in gguf.tensors.values())

    model = plan("-m", generated("mixed"), "--gpus", "2x8G")["model"]
    read = Gguf.read(generated("mixed"))  # with each tensor's padding
    assert 0 <= payload(read) - model["stored_bytes"] < 32 * len(read.tensors)
    drafter = as_gguf(tiny_dspark, "dflash")
    path = drafter.write(tmp_path / "drafter.gguf")
    for trunk in (TINY, TINY / "config.json"):
        planned = plan("-m", trunk, "-md", path, "--gpus", "2x8G")["drafter"]
        assert planned == {"type": "DSpark", "stored_bytes": payload(drafter), "included": True}


def test_drafters_that_do_not_fit_the_model(dsv4, tiny, tiny_dspark, generated, tmp_path):
    def refusal(drafter):
        path = drafter.write(tmp_path / "drafter.gguf") if isinstance(drafter, Gguf) else drafter
        error = dsv4.run(*tiny, "-md", path).error()
        assert path.name in error
        return error

    assert "neither a DSpark drafter nor an MTP drafter" in refusal(generated("mixed"))
    drafter = as_gguf(tiny_dspark, "dflash")
    drafter.keys["dflash.target_layers"] = (U32, [41, 42, 43])
    assert "target layers are not among the model's 6" in refusal(drafter)
    drafter = as_gguf(TINY, "antirez")
    del drafter.tensors["mtp.0.hnorm.weight"]
    assert "hnorm.weight is missing" in refusal(drafter)
