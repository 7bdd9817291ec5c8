"""The logits of GGUF models: against llama.cpp's, against `ref`, and across ranks."""

import hashlib

import numpy as np
import pytest
from safetensors.numpy import load_file

WIDE_SHA256 = "8ddc5f68713a9b2c3ffc44a4e9b2c4cb399290c3d1afce43495fc9ecf82bf93b"
REF, F32, FAST = ["--backend", "ref"], ["--precision", "f32"], ["--precision", "fast"]
UNROUNDED = ["--cache-rounding", "off"]
CUDA = ["--backend", "cuda"]
FLOAT32_PATHS = [
    pytest.param(REF, id="ref", marks=pytest.mark.slow),
    pytest.param(F32, id="f32"),
    pytest.param(CUDA + F32, id="cuda-f32", marks=pytest.mark.slow),
]
FAST_PATHS = [pytest.param(FAST, id="fast"), pytest.param(CUDA + FAST, id="cuda-fast")]
MIXES = ["mixed", "mixed-wide"]  # between them, every type


@pytest.fixture(params=MIXES)
def against_llama_cpp(request, dsv4, external_data, generated):
    """Gives our logits and those of llama.cpp in float32."""
    folder = external_data / "v4-gguf"
    if request.param == "mixed":
        path, wanted = folder / "model.gguf", load_file(folder / "expected.safetensors")
    else:
        path, wanted = generated("mixed-wide", 2), load_file(folder / "expected-wide.safetensors")
        assert hashlib.sha256(path.read_bytes()).hexdigest() == WIDE_SHA256
    tokens = dsv4.token_file(wanted["tokens"])

    def run(*flags):
        program = request.getfixturevalue("gpu") if "cuda" in flags else dsv4
        return program.logits("-m", path, "--tokens", tokens, *flags), wanted["logits_f32"]

    return run


def assert_mostly_close(logits, wanted, median, ninetieth, same_top):
    """Any rounding flips a near tie somewhere, so the worst position has no bound."""
    errors = np.linalg.norm(logits - wanted, axis=1) / np.linalg.norm(wanted, axis=1)
    found = *np.percentile(errors, [50, 90]), np.mean(logits.argmax(1) == wanted.argmax(1))
    print("median {:.3f}, 90th percentile {:.3f}, same top token {:.1%}".format(*found))
    assert found[0] <= median and found[1] <= ninetieth and found[2] >= same_top


def assert_all_close(logits, wanted):
    print(f"largest error {np.abs(logits - wanted).max():.2g}")
    assert np.abs(logits - wanted).max() <= 1e-3


@pytest.mark.cases(quick=1, full=2)
@pytest.mark.parametrize("path", FLOAT32_PATHS)
def test_float32_gives_llama_cpps_logits(against_llama_cpp, path):
    assert_all_close(*against_llama_cpp(*path, *UNROUNDED))


@pytest.mark.cases(quick=1, full=2)
@pytest.mark.parametrize("path", FAST_PATHS)
def test_fast_stays_near_them(against_llama_cpp, path):
    assert_mostly_close(*against_llama_cpp(*path, *UNROUNDED), 0.03, 0.05, 0.90)


@pytest.mark.cases(quick=1, full=2)
@pytest.mark.parametrize("path", [*FLOAT32_PATHS, *FAST_PATHS])
def test_cache_rounding_stays_near_them(against_llama_cpp, path):
    assert_mostly_close(*against_llama_cpp(*path), 0.045, 0.10, 0.85)


@pytest.mark.parametrize(
    "mix", [*MIXES, *(pytest.param(m, marks=pytest.mark.slow) for m in ["converter", "q2", "q4k"])]
)
def test_cpu_agrees_with_ref(dsv4, generated, prompt, mix):
    flags = ["-m", generated(mix), *prompt, *UNROUNDED]
    assert_all_close(dsv4.logits(*flags, *F32), dsv4.logits(*flags, *REF))


@pytest.mark.parametrize("mix", MIXES)
@pytest.mark.parametrize("precision", [F32, FAST], ids=["f32", "fast"])
def test_ranks_chunks_repacking_and_kernels_change_no_bit(digest, generated, mix, precision):
    alone = digest(generated(mix), *precision)
    assert digest(generated(mix), *precision, "-ub", 2, "--no-repack", ranks=3) == alone
    assert digest(generated(mix), *precision, "--isa", "portable") == alone
