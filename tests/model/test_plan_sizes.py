"""What `dsv4 plan` makes of a model's headers, and of its config alone."""

import json
import shutil
from dataclasses import replace

import pytest
from checkpoints import INDEX, Checkpoint, byte_size, encode, quantise
from harness import ROOT, TINY, TINY_V41
from machine import require_holes
from planner import column
from sparse_flash import hollow_checkpoint

SMALL = ["--gpus", "3x2G", "-c", 4096]


def total(plan):
    return plan["model"]["stored_bytes"] + plan["drafter"]["stored_bytes"]


def payload(model):
    return sum(byte_size(tensor) for tensor in model.tensors.values())


def test_small_models(plan, tiny_dspark):
    toy = ROOT / "demo" / "model"
    for folder, drafter in (TINY, "MTP"), (tiny_dspark, "DSpark"), (toy, "DSpark"):
        planned = plan.same_from_config(folder, *SMALL)
        assert planned["drafter"]["type"] == drafter
        assert total(planned) == payload(Checkpoint.read(folder))
    assert plan(*SMALL) == plan("-m", toy, *SMALL)


@pytest.mark.parametrize(("name", "dtype"), [("bfloat16", "BF16"), ("float32", "F32")])
def test_a_model_that_is_not_quantized(plan, tmp_path, name, dtype):
    model = Checkpoint.read(TINY)
    for tensor in model.weights():
        if model.tensors[tensor].dtype != "F32":
            model.replace(tensor, encode(model.values(tensor), dtype))
    del model.config["quantization_config"]
    model.config["torch_dtype"] = name
    assert total(plan.same_from_config(model.write(tmp_path), *SMALL)) == payload(model)


@pytest.fixture(scope="module")
def fp8_experts():
    """With float32 scales, and a config that still says fp4."""
    model = Checkpoint.read(TINY)
    for tensor in model.weights():
        if ".experts." in tensor:
            codes, scales = quantise(model.values(tensor), "F8_E4M3")
            model.replace(tensor, codes, encode(scales.decode(), "F32"))
    return model


@pytest.mark.parametrize("declared", ["fp8", "fp4", None])
def test_fp8_experts_count_as_fp8_whatever_the_config_says(plan, fp8_experts, tmp_path, declared):
    model = replace(fp8_experts, config=fp8_experts.config | {"expert_dtype": declared})
    assert total(plan.same_from_config(model.write(tmp_path), *SMALL)) == payload(model)

    for shard in tmp_path.glob("*.safetensors"):
        shard.unlink()
    index = {"metadata": {"total_size": payload(model)}, "weight_map": model.weight_map}
    (tmp_path / INDEX).write_text(json.dumps(index))
    assert total(plan("-m", tmp_path, *SMALL)) == payload(model)

    index["metadata"]["total_size"] *= 2
    (tmp_path / INDEX).write_text(json.dumps(index))
    assert "config.json implies at most" in plan.run("-m", tmp_path, *SMALL).error()


def test_the_first_releases_have_fp4_experts_without_saying_so(plan, tmp_path):
    model = Checkpoint.read(TINY)
    del model.config["expert_dtype"]
    assert total(plan.same_from_config(model.write(tmp_path), *SMALL)) == payload(model)


def test_flash(plan, external_data, tmp_path):
    require_holes(tmp_path)
    try:
        folder = hollow_checkpoint(external_data / "configs").write(tmp_path / "flash")
        planned = plan.same_from_config(folder, "--gpus", "2x80G,2x48G")
    finally:
        shutil.rmtree(tmp_path / "flash", ignore_errors=True)
    assert planned["fits"] and planned["drafter"]["included"]


@pytest.mark.parametrize(
    ("release", "published"),
    [
        ("v4-flash", 159_609_485_896),
        ("v4-flash-0731", 166_878_536_440),
        ("v4-pro", 864_704_792_696),
        ("v4-pro-0813", 892_727_580_904),
    ],
)
def test_the_releases_have_their_published_sizes(plan, external_data, release, published):
    config = external_data / "configs" / f"{release}.json"
    assert total(plan("-m", config, "--gpus", "8x141G")) == published


def test_v41_counts_what_text_needs_without_the_engram_tables(plan):
    model = Checkpoint.read(TINY_V41)
    left_out = ("vision.", "aligner.", "image_", ".bias_vl", ".engram.embed.")
    model.tensors = {
        name: tensor
        for name, tensor in model.tensors.items()
        if not any(part in name for part in left_out)
    }
    planned = plan.same_from_config(TINY_V41, *SMALL)
    assert planned["drafter"]["type"] == "DSpark" and total(planned) == payload(model)


@pytest.mark.parametrize(("split", "copied"), [("7,5", 72 + 36), ("11,1", 72)])
def test_v41_counts_a_ranks_copy_of_the_shared_cache_once(plan, split, copied):
    """An entry takes 72 bytes and a key 36, and a page of 256 takes 4 in its table."""
    flags = ["-m", TINY_V41, "--gpus", "2x8G", "--mode", "generate", "--split", split]
    flags += ["-ub", 512]
    short, long = (column(plan(*flags, "-c", 256 * pages), "cache_bytes")[1] for pages in (4, 14))
    assert long - short == 10 * (256 * copied + 4)


def test_v41_flash_has_its_published_size(plan, external_data):
    config = external_data / "configs" / "v41-flash.json"
    planned = plan("-m", config, "--gpus", "4x141G")
    assert round(planned["model"]["stored_bytes"] / 1e9, 1) == 298.6
    assert round(planned["drafter"]["stored_bytes"] / 1e9, 1) == 7.9
    assert planned["fits"] and planned["drafter"]["included"]

    text = json.loads(config.read_text())["text_config"]
    tables = sum(text["engram_num_embeddings"]) * (256 + 8)
    assert planned["model"]["engram_bytes"] == tables
    vision_tower = 510_286_023_000 - total(planned) - tables
    assert round(vision_tower / 1e9, 2) == 0.97

    one_each = plan("-m", config, "--gpus", "40x141G", "--spec-type", "none")
    without_engram = (
        column(one_each, "stored_bytes")[2:14] + column(one_each, "stored_bytes")[15:39]
    )
    assert {round(size / 1e9, 2) for size in without_engram} <= {7.39, 7.40, 7.41}


def test_a_download_that_has_not_begun_or_ended(plan, tiny_copy):
    whole = plan("-m", tiny_copy / "model.safetensors.index.json", *SMALL)
    assert whole["model"]["sizes_from"] == "headers"
    first, *others = sorted(tiny_copy.glob("*.safetensors"))
    first.unlink()
    error = plan.run("-m", tiny_copy, *SMALL).error()
    assert f"{first} is missing" in error and f"-m {tiny_copy / 'config.json'}" in error

    for shard in others:
        shard.unlink()
    assert plan("-m", tiny_copy, *SMALL)["ranks"] == whole["ranks"]
    assert "from the config alone" in plan.run("-m", tiny_copy, *SMALL).succeeded().stdout
    (tiny_copy / "config.json").unlink()
    error = plan.run("-m", tiny_copy, *SMALL).error()
    assert "config.json is missing" in error and "alone" not in error


def changed_config(folder, source, changes):
    config = json.loads((source / "config.json").read_text()) | changes
    (folder / "other.JSON").write_text(json.dumps(config))
    return ["-m", folder / "other.JSON", *SMALL]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"quantization_config": {"quant_method": "awq"}}, "other.JSON: quant_method is awq"),
        ({"expert_dtype": "int4"}, "expert_dtype is int4"),
        (
            {"expert_dtype": None},
            "other.JSON does not say whether the routed experts are FP4 or FP8",
        ),
        ({"moe_intermediate_size": 100}, "multiples of 32"),
        ({"hidden_size": None}, "hidden_size is missing"),
        ({"hidden_size": 1 << 24, "vocab_size": 1 << 24}, "values in tensor embed.weight"),
        ({"head_dim": 640}, "the CUDA kernels take heads of up to 576"),
    ],
)
def test_a_config_that_cannot_be_planned(plan, tmp_path, changes, message):
    assert message in plan.run(*changed_config(tmp_path, TINY, changes)).error()


def test_the_drafter_of_a_config(plan, tiny_dspark, tmp_path):
    none = changed_config(tmp_path, TINY, {"compress_ratios": [0, 0, 4, 128, 4, 128]})
    assert plan(*none)["drafter"] is None
    assert "has no drafter" in plan.run(*none, "--spec-type", "draft-mtp").error()

    damaged = changed_config(tmp_path, tiny_dspark, {"dspark_markov_rank": None})
    outcome = plan.run(*damaged, "--json")
    assert outcome.json()["drafter"] is None and "warning: going on without" in outcome.stderr
    assert "Markov rank is missing" in plan.run(*damaged, "--spec-type", "draft-dspark").error()
