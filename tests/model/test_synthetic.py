"""Models that are made in memory."""

import numpy as np
import pytest

MINI = ["--synthetic", "v4-mini", "--layers", 5]


@pytest.fixture
def text(dsv4):
    return ["--tokens", dsv4.token_file(range(3, 1000, 7))]


def test_the_weights_are_the_same_for_any_split(dsv4, text):
    one = dsv4.score(*MINI, *text)
    assert dsv4.score(*MINI, *text, "--split", "1,3,1", ranks=3) == one
    assert dsv4.score(*MINI, *text, "--no-repack", "-t", 1) == one
    assert dsv4.score(*MINI, *text, "--experts", 7)["logits_sha256"] != one["logits_sha256"]


def test_logits_have_the_size_of_a_real_models(dsv4, text):
    logits = dsv4.logits("--synthetic", "v4-mini", *text)
    assert 0.5 < logits.std() < 2 and len(set(logits.argmax(axis=1))) > len(logits) / 2


def test_every_back_end_gets_the_same_weights(dsv4, gpu):
    flags = ["--synthetic", "v4-mini", "--layers", 3, "--tokens", dsv4.token_file(range(9))]
    flags += ["--precision", "f32", "--cache-rounding", "off"]
    ref = dsv4.logits(*flags, "--backend", "ref")
    for logits in (dsv4.logits(*flags), gpu.logits(*flags, "--backend", "cuda")):
        assert np.abs(logits - ref).max() < 1e-4


@pytest.mark.cases(quick=0, full=1)
@pytest.mark.parametrize("name", ["v4-flash", "v4-pro", "v41-flash"])
def test_true_widths_for_any_split(dsv4, name):
    flags = ["--synthetic", name, "--layers", 3, "--experts", 7, "-n", 2, "--temp", 0]
    flags += ["--tokens", dsv4.token_file([5, 129279, 77, 5, 9])]
    one = dsv4.generate(*flags, timeout=600)
    assert len(one["tokens"]) == 2
    assert dsv4.generate(*flags, "--split", "1,2", ranks=2, timeout=600) == one


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("bench --synthetic flash", "takes v4-flash|v4-pro|v41-flash|v4-mini, not 'flash'"),
        ("bench --synthetic v4-mini -m x", "not both"),
        ("bench --layers 2", "a --synthetic model only"),
        ("bench --synthetic v4-flash --layers 44", "more than the 43"),
        ("bench --synthetic v4-flash --experts 5", "from 6"),
        ("bench --synthetic v4-flash --experts 257", "to the 256"),
        ("bench --synthetic v4-pro --backend cpu", "cut it down with --layers"),
        ("generate --synthetic v4-mini -p hello", "no tokenizer"),
    ],
)
def test_bad_flags(dsv4, flags, message):
    assert message in dsv4.run(*flags.split()).error()
