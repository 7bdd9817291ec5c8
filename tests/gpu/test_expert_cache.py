"""A GPU's spare memory caches the experts that stay on its host."""

import json
import re

import pytest
from harness import TINY
from planner import column

HIT_RATE = r"caches had ([\d.]+)% of the (\d+) experts"


@pytest.mark.cases(quick=1)
@pytest.mark.parametrize("ranks", [2, 1])
def test_the_log_has_the_hit_rate_of_all_ranks(emu, brief, brief_score, ranks):
    flags = ["score", *brief, "--json", "--n-cpu-moe", 6, "-ub", 1]
    outcome = emu.run(*flags, ranks=ranks).succeeded()
    assert outcome.json() == brief_score
    rate, needed = re.search(HIT_RATE, outcome.stderr).groups()
    config = json.loads((TINY / "config.json").read_text())
    most = 8 * 6 * config["num_experts_per_tok"]  # a hash layer can name an expert twice
    assert 0.9 * most <= int(needed) <= most
    # There is room for all, so none is missed twice.
    misses = round(int(needed) * (1 - float(rate) / 100))
    assert 6 * config["num_experts_per_tok"] < misses <= 6 * config["n_routed_experts"]


def test_the_plan_counts_the_cache(plan):
    flags = ["--synthetic", "v4-flash", "--gpus", "1x24G", "--mode", "generate", "-c", 8192]
    (least,) = plan(*flags)["ranks"]
    (most,) = plan(*flags, "--n-cpu-moe", 43)["ranks"]
    for rank in (least, most):
        assert rank["needed_bytes"] + rank["expert_cache_bytes"] == rank["gpu_bytes"]
    layer = most["host_bytes"] / 43
    assert layer / 8 <= least["expert_cache_bytes"] < layer * 9 / 8 < most["expert_cache_bytes"]


def test_the_default_chunk_suits_the_stages_and_displaces_no_weights(plan):
    def job(gpus, *flags):
        return plan("--synthetic", "v4-flash", "--mode", "generate", "--gpus", gpus, *flags)

    chunks = [job(gpus)["job"]["ubatch_size"] for gpus in ("1x24G", "1x200G", "4x80G", "8x80G")]
    assert chunks == [4096, 4096, 2048, 1024]
    (rank,) = job("1x200G", "-ub", 1024)["ranks"]
    tight = job(f"{rank['needed_bytes']}B")
    assert (tight["job"]["ubatch_size"], tight["ranks"][0]["host_expert_layers"]) == (1024, 0)
    assert job(f"{rank['needed_bytes']}B", "-ub", 4096)["ranks"][0]["host_expert_layers"] > 0


def test_the_cache_costs_neither_a_fit_nor_is_it_lost_to_the_default_chunk(plan):
    flags = ["--synthetic", "v4-flash", "--mode", "generate", "-c", 32768]
    (all_on_host,) = plan(*flags, "--gpus", "1x24G", "--n-cpu-moe", 43)["ranks"]
    small = plan(*flags, "--gpus", f"{all_on_host['needed_bytes'] + 10**6}B")
    assert small["job"]["ubatch_size"] == 2048
    assert small["ranks"][0]["expert_cache_bytes"] > all_on_host["host_bytes"] / 43 / 8

    flags += ["-ub", 512]
    (snug,) = plan(*flags, "--gpus", "1x80G", "--n-cpu-moe", 39)["ranks"]
    flags += ["--gpus", f"{snug['needed_bytes']}B"]
    assert column(plan(*flags), "host_expert_layers") == [40]
    host = f"{int(snug['host_bytes'] / 0.9) + 10**6}B"
    assert column(plan(*flags, "--host-memory", host), "host_expert_layers") == [39]
