"""Ways of writing and of naming one model, which must all give its logits."""

import shutil

import pytest
from gguf_files import (
    ARRAY,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    MODEL,
    STRING,
    U8,
    U16,
    U32,
    U64,
    Tensor,
)
from harness import TINY

LAYERS = 4
TQ1_0, BYTES = 34, 24  # tensor types that dsv4 lacks


def test_numbers_of_any_width(model, digest, original):
    for i, (key, (kind, value)) in enumerate(model.keys.items()):
        if kind in (U32, I32):
            largest = max(value) if isinstance(value, list) else value
            fitting = {I8: 7, U8: 8, I16: 15, U16: 16, I32: 31, I64: 63, U64: 64}
            kinds = [kind for kind, bits in fitting.items() if largest < 2**bits]
            model.keys[key] = kinds[i % len(kinds)], value
        elif kind == F32:
            model.keys[key] = F64, value
    assert digest(model) == original


def test_what_is_unknown_or_unused_is_skipped(model, digest, original):
    model.keys = {
        "nested": (ARRAY, [(STRING, ["a", ""]), (ARRAY, [(U16, [1, 2])]), (F64, [])]),
        "general.file_type": (U32, 9999),
        MODEL + "vocab_size": (U32, 512),
        **model.keys,
    }
    model.tensors["blk.2.exp_probs_b_vl.bias"] = model.tensors["blk.2.exp_probs_b.bias"]
    model.tensors["mtp.0.e_proj.weight"] = Tensor((256, 1), TQ1_0, bytes(54))
    model.tensors = dict(reversed(model.tensors.items()))
    assert digest(model) == original


def test_optional_keys(model, digest, original):
    for key in ["embedding_length_out", "swiglu_clamp_shexp", "rope.scaling.yarn_beta_fast"]:
        del model.keys[MODEL + key]
    model.keys[MODEL + "swiglu_clamp_exp"] = F32, 10.0
    assert digest(model) == original


def test_the_clamp_is_used(model, digest, original):
    for key in ["swiglu_clamp_exp", "swiglu_clamp_shexp"]:
        model.keys[MODEL + key] = F32, [0.5] * LAYERS
    assert digest(model) != original


@pytest.mark.parametrize("alignment", [1, 4096])
def test_alignment(model, digest, original, tmp_path, alignment):
    model.keys["general.alignment"] = U32, alignment
    model.tensors = {"odd": Tensor((17,), BYTES, bytes(17)), **model.tensors}
    assert digest(model.write(tmp_path / "model.gguf", alignment)) == original


def test_names_of_early_forks(model, digest, original):
    model.rename("output_hc_", "hc_head_")
    model.rename("attn_kv.", "attn_kv_latent.")
    model.rename("attn_compressor_", "attn_compress_")
    model.rename("indexer_compressor_", "indexer.compress_")
    assert digest(model) == original


@pytest.mark.parametrize("counted, present", [(False, False), (True, False), (True, True)])
def test_a_draft_layer_is_left_out(dsv4, model, prompt, original, tmp_path, counted, present):
    model.keys[MODEL + "nextn_predict_layers"] = U32, 1
    model.keys[MODEL + "block_count"] = U32, LAYERS + counted
    model.keys[MODEL + "attention.compress_ratios"][1].append(0)
    model.keys[MODEL + "swiglu_clamp_exp"] = F32, [10.0] * LAYERS + [0.0]
    if present:
        for name in ["nextn.enorm.weight", "attn_kv.weight"]:
            model.tensors[f"blk.{LAYERS}.{name}"] = model.tensors["output_norm.weight"]
    outcome = dsv4.run("score", "--json", "-m", model.write(tmp_path / "model.gguf"), *prompt)
    assert outcome.json()["logits_sha256"] == original and "warning" not in outcome.stderr


def test_split_files_from_any_part_or_their_folder(model, digest, original, tmp_path):
    parts = model.write_parts(tmp_path, 3)
    assert [digest(path) for path in [parts[0], parts[2], tmp_path]] == [original] * 3


def test_a_first_part_without_tensors(model, digest, original, tmp_path):
    assert digest(model.write_parts(tmp_path, 3, first_is_bare=True)[0], ranks=2) == original


def test_a_merged_file_that_keeps_its_split_keys(model, digest, original):
    model.keys |= {"split.no": (U16, 0), "split.count": (U16, 0)}
    assert digest(model) == original


def test_a_file_is_known_by_its_content(generated, digest, original, tmp_path):
    assert digest(shutil.copy(generated("mixed"), tmp_path / "sha256-0123")) == original


def test_a_folder_with_other_files(generated, digest, original, tmp_path):
    (tmp_path / "model.gguf").symlink_to(generated("mixed"))
    for name in ["config.json", "._model.gguf", "model.gguf.part1"]:
        (tmp_path / name).write_text("{}")
    assert digest(tmp_path) == original


def test_safetensors_come_first_in_a_folder(digest, tiny_copy):
    (tiny_copy / "other.gguf").write_text("")
    assert digest(tiny_copy) == digest(TINY)


def test_ranks_with_their_own_copies(dsv4, generated, prompt, original, tmp_path):
    copy = shutil.copy(generated("mixed"), tmp_path / "copy.gguf")
    flags = [["score", "--json", *prompt, "-m", path] for path in [generated("mixed"), copy]]
    assert dsv4.run_each(*flags).json()["logits_sha256"] == original
