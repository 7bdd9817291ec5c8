"""The tiny models against the outputs of DeepSeek's reference."""

import hashlib
import shutil

import h5py
import numpy as np
import pytest
from harness import TINY
from logit_checks import EXACT, FLOAT32_PATHS, assert_close, assert_roughly_close

MODES = {"cache": ["--cache-rounding", "on"], "exact": EXACT}


@pytest.fixture(params=["", "_v41"], ids=["v4", "v41"])
def each_model(request):
    return [request.getfixturevalue(name + request.param) for name in ("tiny", "expected")]


@pytest.mark.cases(quick=2, full=4)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("path", FLOAT32_PATHS)
def test_float32_logits(dsv4, each_model, path, mode):
    tiny, expected = each_model
    logits = dsv4.logits(*tiny, *FLOAT32_PATHS[path], *MODES[mode], timeout=600)
    assert_close(logits, expected[f"{mode}.logits"])


@pytest.mark.cases(quick=1, full=2)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "path", [pytest.param(p, marks=[pytest.mark.slow] if p == "ref" else []) for p in FLOAT32_PATHS]
)
def test_greedy_tokens(dsv4, each_model, path, mode):
    tiny, expected = each_model
    wanted = expected[f"{mode}.greedy_ids"].tolist()
    greedy = ["--temp", 0, "-n", len(wanted)]
    reply = dsv4.generate(*tiny, *FLOAT32_PATHS[path], *MODES[mode], *greedy, timeout=600)
    assert reply["tokens"] == wanted


def test_cache_rounding_is_the_default(dsv4, tiny, expected):
    assert_close(dsv4.logits(*tiny, *FLOAT32_PATHS["cpu"]), expected["cache.logits"])


def test_fast_path(dsv4, tiny, expected):
    assert_roughly_close(dsv4.logits(*tiny, "--backend", "cpu", *EXACT), expected["exact.logits"])


def test_fast_path_of_v41(dsv4, smooth_v41, expected_v41):
    """The limit is that for 8-bit inputs of the matrices."""
    errors = dsv4.logits(*smooth_v41, "--backend", "cpu")[::4] - expected_v41["smooth.logits"]
    print(f"RMS error {np.sqrt(np.mean(errors**2)):.2g}")
    assert np.sqrt(np.mean(errors**2)) <= 0.045


def test_scores_describe_the_logits_in_the_file(dsv4, tiny, expected, tmp_path):
    # Several steps, so that both scores have to be carried from one to the next.
    scores = dsv4.score(*tiny, "-ub", 77, "--logits", tmp_path / "out.h5")
    with h5py.File(tmp_path / "out.h5") as file:
        logits = file["logits"][:]
    tokens = expected["input_ids"]
    assert logits.dtype == np.dtype("<f4") and logits.shape == expected["cache.logits"].shape
    assert scores["prompt_tokens"] == len(tokens)
    assert scores["logits_sha256"] == hashlib.sha256(logits.tobytes()).hexdigest()

    rows = logits[:-1].astype(np.float64)
    surprise = np.logaddexp.reduce(rows, axis=1) - rows[np.arange(len(rows)), tokens[1:]]
    assert scores["perplexity"] == pytest.approx(np.exp(surprise.mean()), rel=1e-9)


def test_dspark_release_has_the_same_logits(dsv4, tiny, tiny_copy, expected):
    shutil.copytree(TINY / "dspark", tiny_copy, dirs_exist_ok=True)
    prompt = dsv4.token_file(expected["input_ids"])
    logits = dsv4.logits("-m", tiny_copy, "--tokens", prompt, *FLOAT32_PATHS["cpu"])
    assert_close(logits, expected["cache.logits"])
    assert np.array_equal(logits, dsv4.logits(*tiny, *FLOAT32_PATHS["cpu"]))
