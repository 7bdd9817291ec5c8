"""Random models of other sizes against Hugging Face transformers, which has no cache rounding."""

import re
import shutil
from types import SimpleNamespace

import pytest
from checkpoints import Checkpoint, encode, quantise
from logit_checks import EXACT, FLOAT32_PATHS, assert_close, assert_roughly_close

pytestmark = pytest.mark.release

WINDOW = "sliding_attention"
SPARSE = "compressed_sparse_attention"
HEAVY = "heavily_compressed_attention"


def layers(*types, hashed):
    routing = ["hash_moe"] * hashed + ["moe"] * (len(types) - hashed)
    return {"num_hidden_layers": len(types), "layer_types": list(types), "mlp_layer_types": routing}


def widths(vocabulary, hidden, query_rank, out_rank):
    return {
        "vocab_size": vocabulary,
        "hidden_size": hidden,
        "q_lora_rank": query_rank,
        "o_lora_rank": out_rank,
    }


def heads(count, size, rotary, groups, window):
    return {
        "num_attention_heads": count,
        "head_dim": size,
        "partial_rotary_factor": rotary / size,
        "o_groups": groups,
        "sliding_window": window,
    }


def indexer(count, size, picks):
    """With few heads, the ReLU often cuts them all, and entries tie at 0."""
    return {"index_n_heads": count, "index_head_dim": size, "index_topk": picks}


def experts(count, active, width):
    return {
        "n_routed_experts": count,
        "num_experts_per_tok": active,
        "moe_intermediate_size": width,
    }


def yarn(factor, positions, **betas):
    scaling = {"factor": factor, "original_max_position_embeddings": positions, **betas}
    return {
        "rope_parameters": {"rope_type": "yarn", **scaling},
        "max_position_embeddings": factor * positions,
    }


MODELS = {
    "like-flash": {
        "settings": layers(WINDOW, WINDOW, SPARSE, HEAVY, SPARSE, hashed=3)
        | widths(320, hidden=192, query_rank=96, out_rank=64)
        | heads(8, size=128, rotary=64, groups=4, window=32)
        | indexer(16, size=128, picks=16)
        | experts(16, active=6, width=160)
        | yarn(16, 65536),
        "seed": 1,
        "length": 270,
        "max_shard_size": "4MB",
    },
    "like-pro-in-bf16": {
        "settings": layers(HEAVY, HEAVY, SPARSE, HEAVY, hashed=1)
        | widths(257, hidden=160, query_rank=48, out_rank=40)
        | heads(6, size=96, rotary=32, groups=3, window=17)
        | indexer(16, size=64, picks=9)
        | experts(12, active=4, width=75)
        | yarn(4, 128, beta_fast=8, beta_slow=2)
        | {"routed_scaling_factor": 2.5, "swiglu_limit": 1.0},
        "seed": 2,
        "length": 263,
        "dtype": "bfloat16",
    },
    "odd-sizes-without-hash-layers-or-yarn": {
        "settings": layers(SPARSE, WINDOW, HEAVY, SPARSE, hashed=0)
        | widths(211, hidden=75, query_rank=37, out_rank=19)
        | heads(3, size=43, rotary=10, groups=3, window=7)
        | indexer(17, size=16, picks=5)
        | experts(7, active=3, width=53)
        | {"rms_norm_eps": 1e-2, "hc_eps": 1e-3, "hc_sinkhorn_iters": 3, "swiglu_limit": 0.5},
        "seed": 3,
        "length": 141,
    },
    "other-rates-in-f16": {
        "settings": layers(HEAVY, SPARSE, WINDOW, SPARSE, hashed=2)
        | widths(131, hidden=130, query_rank=67, out_rank=33)
        | heads(10, size=150, rotary=18, groups=2, window=11)
        | indexer(19, size=32, picks=7)
        | experts(5, active=2, width=99)
        | yarn(8, 64)
        | {"compress_rates": {SPARSE: 3, HEAVY: 10}}
        | {"rope_theta": 500.0, "compress_rope_theta": 7000.0},
        "seed": 4,
        "length": 101,
        "dtype": "float16",
        "max_shard_size": "1MB",
    },
    "narrower-than-a-vector": {
        "settings": layers(WINDOW, SPARSE, HEAVY, hashed=1)
        | widths(13, hidden=15, query_rank=7, out_rank=5)
        | heads(1, size=6, rotary=6, groups=1, window=2)
        | indexer(23, size=8, picks=1)
        | experts(3, active=1, width=9)
        | {"compress_rates": {SPARSE: 8, HEAVY: 4}, "hc_sinkhorn_iters": 1},
        "seed": 5,
        "length": 70,
    },
    "odd-index-size": {
        "settings": layers(SPARSE, SPARSE, WINDOW, hashed=2)
        | widths(97, hidden=64, query_rank=32, out_rank=21)
        | heads(5, size=32, rotary=14, groups=5, window=9)
        | indexer(18, size=21, picks=4)
        | experts(6, active=5, width=96),
        "seed": 7,
        "length": 67,
    },
    "real-heads": {
        "settings": layers(WINDOW, SPARSE, HEAVY, hashed=1)
        | widths(300, hidden=96, query_rank=64, out_rank=24)
        | heads(64, size=512, rotary=64, groups=8, window=128)
        | indexer(64, size=128, picks=20)
        | experts(256, active=6, width=32)
        | yarn(16, 65536),
        "seed": 6,
        "length": 150,
    },
}


@pytest.fixture(scope="module", params=MODELS)
def model(request, tmp_path_factory):
    reason = "needs torch and transformers 5.17 or later"
    pytest.importorskip("torch", reason=reason)
    pytest.importorskip("transformers", minversion="5.17", reason=reason)
    from random_models import save_random_model

    folder = tmp_path_factory.mktemp("random")
    recipe = MODELS[request.param]
    prompt, logits = save_random_model(folder, **recipe)
    assert (len(list(folder.glob("*.safetensors"))) > 1) == ("max_shard_size" in recipe)
    (folder / "prompt.txt").write_text(" ".join(str(token) for token in prompt))
    flags = ["--tokens", folder / "prompt.txt"]
    yield SimpleNamespace(folder=folder, prompt=flags, logits=logits, settings=recipe["settings"])
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def folders(model):
    """The fast path has kernels of its own for FP8 and FP4, which transformers does not save."""
    checkpoint = Checkpoint.read(model.folder)
    checkpoint.config["quantization_config"] = {"weight_block_size": [128, 128]}
    pattern = r"\.(wq_a|wq_b|attn\.wkv|wo_a|wo_b|w1|w2|w3)\.weight$"
    names = [name for name in checkpoint.tensors if re.search(pattern, name)]
    assert names
    for name in names:
        values = checkpoint.values(name)
        fp4 = ".experts." in name and values.shape[1] % 32 == 0
        checkpoint.replace(name, *quantise(values, "I8" if fp4 else "F8_E4M3"))
    quantised = checkpoint.write(model.folder / "quantised")
    for name in names:
        checkpoint.replace(name, encode(checkpoint.values(name), "F32"))
    decoded = checkpoint.write(model.folder / "decoded")
    return {"saved": model.folder, "quantised": quantised, "decoded": decoded}


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("path", FLOAT32_PATHS)
def test_float32_logits(dsv4, model, path, ranks):
    chunks = ["-ub", 50] if ranks > 1 else []
    flags = ["-m", model.folder, *model.prompt, *FLOAT32_PATHS[path], *EXACT, *chunks]
    assert_close(dsv4.logits(*flags, ranks=ranks, timeout=1200), model.logits)


def test_fast_path(dsv4, model):
    logits = dsv4.logits("-m", model.folder, *model.prompt, *EXACT, timeout=1200)
    assert_roughly_close(logits, model.logits)


def test_quantised_copy_agrees_with_its_values_in_f32(dsv4, model, folders):
    def logits(copy, *flags):
        return dsv4.logits("-m", folders[copy], *model.prompt, *EXACT, *flags, timeout=1200)

    wanted = logits("decoded", *FLOAT32_PATHS["cpu"])
    assert_close(logits("quantised", *FLOAT32_PATHS["cpu"]), wanted)
    assert_roughly_close(logits("quantised", "--backend", "cpu"), wanted)


@pytest.mark.parametrize("copy", ["saved", "quantised"])
def test_fast_path_has_one_answer(dsv4, model, folders, copy):
    # The rounding includes a Hadamard transform, which needs a power of two.
    rounding = "on" if model.settings["index_head_dim"].bit_count() == 1 else "off"

    def digest(*flags, ranks=1):
        fast = [
            "-m",
            folders[copy],
            *model.prompt,
            "--backend",
            "cpu",
            "--cache-rounding",
            rounding,
        ]
        return dsv4.score(*fast, *flags, ranks=ranks, timeout=1200)["logits_sha256"]

    wanted = digest("-t", 1)
    digests = {
        "3 ranks": digest(ranks=3),
        "single tokens": digest("-ub", 1, "-t", 1),
        "2 ranks, chunks of 13": digest("-ub", 13, ranks=2),
        "3 threads": digest("-t", 3),
        "portable": digest("--isa", "portable"),
        "mapped": digest("--no-repack"),
        "mapped, single tokens": digest("--no-repack", "-ub", 1, "-t", 1),
    }
    assert digests == dict.fromkeys(digests, wanted)
