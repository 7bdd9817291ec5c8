"""Random V4.1 models of other layer patterns: right by the oracle, and with one answer."""

from types import SimpleNamespace

import numpy as np
import pytest
from logit_checks import FLOAT32_PATHS, assert_close
from v41_checkpoints import save_random_checkpoint, token_map
from v41_oracle import Oracle
from v41_patterns import CHOSEN, random_pattern

LENGTH = 45
PATTERNS = [
    *(pytest.param(settings, id=name) for name, settings in CHOSEN.items()),
    *(
        pytest.param(random_pattern(seed), id=f"random-{seed}", marks=pytest.mark.slow)
        for seed in range(20)
    ),
]


@pytest.fixture(scope="module", params=PATTERNS)
def model(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pattern")
    checkpoint = save_random_checkpoint(folder, request.param, np.random.default_rng(1))
    oracle = Oracle(checkpoint, token_map())
    return SimpleNamespace(folder=folder, oracle=oracle, config=oracle.config)


@pytest.fixture
def fast(dsv4, model):
    """The flags for a prompt of which the exact tail is less than half."""
    config = model.config
    layers = config.num_hidden_layers - max(config.kv_source_layer_ids, default=0)
    tail = 1 + layers * (config.sliding_window - 1)
    tokens = np.random.default_rng(2).integers(config.vocab_size, size=2 * tail + LENGTH)
    return ["-m", model.folder, "--tokens", dsv4.token_file(tokens), "-t", 1]


@pytest.mark.cases(quick=6, full=24)
@pytest.mark.parametrize("rounding", ["on", "off"])
def test_float32_logits(dsv4, model, rounding):
    wanted = model.oracle.safe_run(LENGTH, rounding == "on", np.random.default_rng(3))
    flags = ["-m", model.folder, "--tokens", dsv4.token_file(wanted.tokens), "-t", 1]
    for path in FLOAT32_PATHS.values():
        assert_close(dsv4.logits(*flags, *path, "--cache-rounding", rounding), wanted.logits)


def test_a_rank_for_each_layer_changes_no_bit(dsv4, model, fast):
    apart = dsv4.score(*fast, "-ub", 7, ranks=model.config.num_hidden_layers)
    assert apart["logits_sha256"] == dsv4.score(*fast)["logits_sha256"]


@pytest.mark.cases(quick=3, full=10)
def test_exact_tail_and_drafter_change_no_reply(dsv4, model, fast):
    # With a few tokens to draw from, a random drafter is often right and often wrong.
    biases = [word for token in range(5, 9) for word in ("-l", f"{token}+30")]
    flags = [*fast, *biases, "-n", 30, "--temp", 0.7, "--logprobs", 3]
    plain = [*flags, "--spec-type", "none"]
    drafting = [*flags, "--spec-type", "draft-dspark"]
    drafting += ["--spec-draft-n-min", 2, "--spec-draft-n-max", 2]

    wanted = dsv4.generate(*plain, "--no-exact-tail")
    assert dsv4.generate(*plain) == wanted
    assert dsv4.generate(*drafting, "--no-exact-tail") == wanted
    counts = dsv4.counts
    assert 0 < counts["accepted"] < counts["drafted"]
    assert dsv4.generate(*drafting, "-ub", 5, ranks=model.config.num_hidden_layers) == wanted
    assert dsv4.counts == counts
