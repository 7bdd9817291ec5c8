"""`dsv4 plan` with shards, replicas, cards and NUMA nodes."""

import pytest
from planner import DOES_NOT_FIT, column

FLASH, PRO = (["--synthetic", name, "-c", 32768] for name in ("v4-flash", "v4-pro"))


def test_shards_hold_their_share(plan):
    one, eight = (plan(*FLASH, "--gpus", f"{n}x300G", "-tp", n) for n in (1, 8))
    assert column(eight, "shard") == list(range(8)) and column(eight, "layers") == [43] * 8
    assert 1 < sum(column(eight, "stored_bytes")) / sum(column(one, "stored_bytes")) < 1.06


def test_a_batch_is_balanced_for_a_batch(plan):
    assert min(column(plan(*FLASH, "--gpus", "8xH100"), "layers")) >= 4
    assert column(plan(*FLASH, "--gpus", "8xH100", "--mode", "generate"), "layers")[-1] < 4


def test_shards_for_one_reply_and_none_for_throughput(plan):
    grids = plan(*PRO, "--gpus", "8xh200")["grids"]
    assert grids["for_one_reply"]["shards"] > 1 == grids["for_throughput"]["shards"]
    assert (
        grids["for_one_reply"]["predicted_one_reply_ts"] > grids["given"]["predicted_one_reply_ts"]
    )
    for grid in (grids["for_one_reply"], grids["for_throughput"]):
        count = grid["replicas"] * grid["stages"] * grid["shards"]
        flags = ["--gpus", f"{count}xH200", "-tp", grid["shards"], "-dp", grid["replicas"]]
        planned = plan(*PRO, *flags)
        assert planned["fits"] and planned["host_bytes"] == 0
    assert "predicted, not measured" in plan.run(*FLASH, "--gpus", "8xH100").stdout


def test_shards_stay_within_a_node(plan):
    grid = plan(*PRO, "--gpus", "8xH200", "--gpus-per-node", 4)["grids"]["for_one_reply"]
    assert grid["shards"] == 4


def test_numa_nodes(plan):
    planned = plan(*FLASH, "--cpus", "2x256G")
    assert planned["fits"] and planned["grids"]["for_one_reply"]["shards"] == 2
    outcome = plan.run(*PRO, "--cpus", "2x256G")
    assert "would page it from disk" in outcome.error(DOES_NOT_FIT)
    assert plan(*PRO, "--cpus", "2x256G")["fewest_gpus"]["to_fit"] == 4


def test_the_host_memory_that_is_assumed_is_totalled(plan):
    planned = plan(*PRO, "--gpus", "H100")
    assert planned["host_bytes"] == planned["host_bytes_on_fewest_gpus"] > 750e9
    text = plan.run(*PRO, "--gpus", "H100").stdout
    amount = f"{planned['host_bytes'] / 1e9:.1f} GB of host memory"
    assert f"It fits only with {amount}" in text and f"1, with {amount}" in text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--gpus", "8xH101"], "RTX4090"),
        (["--cpus", "2xH100"], "--cpus takes"),
        (["--cpus", "2x8G", "--gpus", "8G"], "leave out --gpus"),
        (["--gpus", "3x80G", "-tp", 2], "a multiple of 2"),
        (["--gpus", "2x80G", "-dp", 2, "--mode", "generate"], "-dp is for"),
    ],
)
def test_bad_flags(plan, flags, message):
    assert message in plan.run(*FLASH, *flags).error()


def test_cards_that_give_other_bits_share_no_stage(plan):
    flags = [*FLASH, "--gpus", "4xH100,4xA100"]
    grids = plan(*flags)["grids"].values()
    assert all(grid["replicas"] == 1 and grid["shards"] <= 4 for grid in grids)
    assert "rank 4's A100 has another architecture" in plan.run(*flags, "-tp", 8).error()


def test_more_gpus_than_layers_get_a_grid(plan):
    grids = plan(*FLASH, "--gpus", "64xH100")["grids"]
    best = grids["for_throughput"]
    assert (
        grids["given"]["stages"] == 43 and best["replicas"] * best["stages"] * best["shards"] == 64
    )
