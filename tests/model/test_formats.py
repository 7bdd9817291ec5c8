"""The tiny model's values, stored in other types and other files, give the same logits."""

import numpy as np
import pytest
from checkpoints import E4M3, Checkpoint, Tensor, encode, read_header, scale_name
from harness import TINY
from logit_checks import EXACT, FLOAT32_PATHS, assert_close, assert_roughly_close

CPU_F32 = FLOAT32_PATHS["cpu"]
REF_TOKENS = 60  # ref is slow, and these reach every tensor but the ratio-128 compressors'


def all_f32(model):
    for name in model.weights():
        model.replace(name, encode(model.values(name), "F32"))


def narrow_where_exact(model, dtype):
    for name in model.weights():
        values = model.values(name)
        narrow = encode(values, dtype)
        if np.array_equal(narrow.decode(), values):
            model.replace(name, narrow)
    assert model.tensors["layers.5.attn.wq_b.weight"].dtype == dtype
    assert model.tensors["layers.5.ffn.experts.7.w2.weight"].dtype == dtype


def bf16_where_exact(model):
    narrow_where_exact(model, "BF16")


def f16_where_exact(model):
    narrow_where_exact(model, "F16")


def fp8_experts(model):
    """As in the Base releases, with F32 scales."""
    model.config["expert_dtype"] = "fp8"
    for name in [name for name, tensor in model.tensors.items() if tensor.dtype == "I8"]:
        # Each is one block. Its largest value becomes at most 6 * 64, which E4M3 can hold.
        scale = model.values(scale_name(name)).max(keepdims=True) / 64
        model.replace(name, encode(model.values(name) / scale, "F8_E4M3"), encode(scale, "F32"))


def f32_scales(model):
    for name in [name for name in model.tensors if name.endswith(".scale")]:
        model.tensors[name] = encode(model.values(name), "F32")


def smaller_fp8_blocks(model):
    model.config["quantization_config"]["weight_block_size"] = [32, 64]
    for name, tensor in model.tensors.items():
        if tensor.dtype == "F8_E4M3":
            scale = model.tensors[scale_name(name)]
            scale.raw = scale.raw.repeat(4, axis=0).repeat(2, axis=1)


def mixed_experts(model):
    """Neither the experts of a layer nor the matrices of an expert share a type."""
    names = sorted(name for name in model.weights() if "experts." in name)
    for name in names[::4]:
        model.replace(name, encode(model.values(name), "F32"))
    for name in names[1::4]:
        model.replace(name, encode(model.values(name), "BF16"))


def i32_hash_tables(model):
    for layer in range(model.config["num_hash_layers"]):
        name = f"layers.{layer}.ffn.gate.tid2eid"
        model.replace(name, encode(model.values(name), "I32"))


ENCODINGS = [
    all_f32,
    bf16_where_exact,
    f16_where_exact,
    fp8_experts,
    f32_scales,
    smaller_fp8_blocks,
    mixed_experts,
    i32_hash_tables,
]


@pytest.fixture
def model():
    return Checkpoint.read(TINY)


@pytest.fixture
def logits_of(dsv4, expected):
    def run(folder, *flags, tokens=None, **options):
        prompt = dsv4.token_file(expected["input_ids"][:tokens])
        return dsv4.logits("-m", folder, "--tokens", prompt, *flags, timeout=600, **options)

    return run


@pytest.mark.cases(quick=4)
@pytest.mark.parametrize("change", ENCODINGS)
def test_encoding(model, logits_of, expected, tmp_path, change):
    change(model)
    folder = model.write(tmp_path / "model")
    wanted = expected["cache.logits"]
    assert_close(logits_of(folder, *CPU_F32), wanted)
    assert_close(logits_of(folder, *FLOAT32_PATHS["ref"], tokens=REF_TOKENS), wanted[:REF_TOKENS])
    assert_roughly_close(logits_of(folder, *EXACT), expected["exact.logits"])


@pytest.mark.parametrize("change", ENCODINGS)
def test_encoding_at_odd_offsets(model, logits_of, tmp_path, change):
    """Read in place, so that the kernels meet the odd addresses themselves."""
    change(model)
    aligned = model.write(tmp_path / "aligned")
    odd = model.write(tmp_path / "odd", misalignment=1)
    assert all(read_header(shard)[1] % 2 == 1 for shard in odd.glob("*.safetensors"))
    wanted = logits_of(aligned, tokens=140)
    assert np.array_equal(logits_of(odd, "--no-repack", tokens=140), wanted)


@pytest.mark.parametrize(
    "flags",
    [CPU_F32, [*CPU_F32, "--no-repack"], FLOAT32_PATHS["ref"]],
    ids=["repacked", "mapped", "ref"],
)
def test_odd_offsets(model, logits_of, expected, tmp_path, flags):
    folder = model.write(tmp_path / "model", misalignment=3)
    assert_close(logits_of(folder, *flags, tokens=140), expected["cache.logits"][:140])


@pytest.mark.parametrize("dtype", ["F16", "BF16"])
def test_every_tensor_in_16_bits(model, logits_of, tmp_path, dtype):
    """This rounds some values, so the yardstick is an F32 copy of the rounded ones."""
    for name in model.weights():
        model.replace(name, encode(model.values(name), dtype))
    narrow = model.write(tmp_path / "narrow")
    all_f32(model)
    wide = model.write(tmp_path / "wide")
    assert_close(logits_of(narrow, *CPU_F32, *EXACT), logits_of(wide, *CPU_F32, *EXACT))


def test_nvfp4_as_model_optimizer_writes_it(model, logits_of, plan, tmp_path):
    """The yardstick is an F32 copy of its values: code * (block's scale * tensor's scale)."""
    floats, random = Checkpoint.read(TINY), np.random.default_rng(1)
    model.config["quantization_config"] |= {
        "quant_algo": "MIXED_PRECISION",
        "moe_quant_algo": "NVFP4",
    }
    for name in [n for n, t in model.tensors.items() if t.dtype == "I8" and n.startswith("layers")]:
        codes, stem = model.tensors[name], name.removesuffix("weight")
        factor = np.float32(model.values(scale_name(name)).mean() * random.uniform(0.5, 1) / 16)
        scales = random.integers(0x50, 0x60, (codes.shape[0], codes.shape[1] // 8), np.uint8)
        floats.replace(name, encode(codes.decode() * (E4M3[scales] * factor).repeat(16, 1), "F32"))
        model.replace(name, Tensor("U8", codes.raw))
        model.tensors[stem + "weight_scale"] = Tensor("F8_E4M3", scales)
        model.tensors[stem + "weight_scale_2"] = encode(factor, "F32")
        model.tensors[stem + "input_scale"] = encode(0.01, "F32")
    folder = model.write(tmp_path / "nvfp4", sharded=False)
    wanted = logits_of(floats.write(tmp_path / "floats"), *CPU_F32, *EXACT, tokens=REF_TOKENS)
    assert np.array_equal(logits_of(folder, *CPU_F32, *EXACT, tokens=REF_TOKENS), wanted)
    fast = logits_of(folder, *EXACT, tokens=REF_TOKENS)
    assert_roughly_close(fast, wanted)
    assert np.array_equal(
        logits_of(folder, *EXACT, "-tp", 2, "-ub", 1, tokens=REF_TOKENS, ranks=2), fast
    )

    def stored_bytes(path):
        return plan.run("-m", path, "--gpus", "80G", "--json").json()["model"]["stored_bytes"]

    assert stored_bytes(folder / "config.json") == stored_bytes(folder)


def test_single_file_without_an_index(model, logits_of, expected, tmp_path):
    folder = model.write(tmp_path / "model", sharded=False)
    assert {path.name for path in folder.iterdir()} == {"config.json", "model.safetensors"}
    assert_close(logits_of(folder, *CPU_F32, ranks=2), expected["cache.logits"])


def test_tensors_scattered_over_the_shards(model, logits_of, expected, tmp_path):
    """Only the index says where a tensor is; even a matrix and its scales may be apart."""
    model.weight_map = {name: f"{i % 5}.safetensors" for i, name in enumerate(model.tensors)}
    folder = model.write(tmp_path / "model")
    assert_close(logits_of(folder, *CPU_F32, ranks=2), expected["cache.logits"])


def test_symlinked_files(logits_of, expected, tiny_copy, tmp_path):
    """As in a Hugging Face cache: relative links to files with meaningless names."""
    (tmp_path / "blobs").mkdir()
    for number, path in enumerate(sorted(tiny_copy.iterdir())):
        path.rename(tmp_path / "blobs" / str(number))
        path.symlink_to(f"../blobs/{number}")
    assert_close(logits_of(tiny_copy, *CPU_F32, ranks=2), expected["cache.logits"])


def test_spaces_in_the_path(model, logits_of, expected, tmp_path):
    model.weight_map = {name: shard.replace("-", " ") for name, shard in model.weight_map.items()}
    folder = model.write(tmp_path / "my models" / "tiny  modèle")
    assert_close(logits_of(folder, *CPU_F32, ranks=2), expected["cache.logits"])
