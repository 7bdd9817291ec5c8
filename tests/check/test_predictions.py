"""dsv4 plan --check, on made-up measurements whose predictions can be worked out by hand."""

import json

import pytest
from harness import ROOT, TINY, TINY_V41

PARTS = ("streams", "caches", "window", "attention", "selection")
TYPES = ("F32", "BF16", "FP8", "FP4")
FREE = {"tokens": [1], "seconds": [1e-20]}
FLASH = ["--synthetic", "v4-flash", "--layers", 8, "--experts", 12, "-c", 8192]
STREAM_BYTES, LOGIT_BYTES = 4 * 4096 * 4, 129280 * 4
EXPERT_WEIGHTS = 3 * 2048 * 4096
ASSUMED = ROOT / "bench" / "assumed-h100.json"


def rank(host, memory=1e12, **curves):
    speeds = dict.fromkeys(PARTS + TYPES, FREE) | curves
    return {"host": host, "memory": memory, "host_memory": memory, "speeds": speeds}


def steady(host, seconds=1e-3):
    """A layer takes so long for each token."""
    return rank(host, caches={"tokens": [1], "seconds": [seconds]})


def document(*ranks, bandwidth=1e15, latency_ns=0):
    links = [{"bandwidth": bandwidth, "latency_ns": latency_ns} for _ in ranks]
    return {"format": "dsv4-check", "format_version": 1, "ranks": ranks, "links": links}


@pytest.fixture
def run(plan, tmp_path):
    def run(check, *flags):
        (tmp_path / "check.json").write_text(json.dumps(check))
        return plan.run("--check", tmp_path / "check.json", *flags)

    return run


@pytest.fixture
def predict(run):
    return lambda check, *flags: run(check, *FLASH, "--json", *flags).json()["predictions"]


def rates(row):
    return row["prompt_ts"], row["one_sequence_ts"], row["many_sequences_ts"]


def test_a_pipeline_fills_and_drains(predict):
    (row,) = predict(document(steady("a"), steady("b")), "--split", "2,2,2,2", "-p", 2048)
    assert (row["ranks"], row["nodes"], row["parallel"]) == (4, 4, 64)
    assert rates(row) == pytest.approx((2048 / ((4 + 3) * 1.024), 125, 500), rel=1e-4)


def test_a_slow_link_is_the_slowest_station(predict):
    check = document(steady("a"), steady("b"), bandwidth=STREAM_BYTES * 100, latency_ns=1e6)
    (row,) = predict(check, "--split", "4,4", "-p", 1024, "--parallel", 2)
    logits = LOGIT_BYTES / STREAM_BYTES / 100 + 1e-3
    prompt = 2 * 2.048 + 2 * 5.121 + logits
    wanted = (1024 / prompt, 1 / (8e-3 + 11e-3 + logits), 1 / 11e-3)
    assert rates(row) == pytest.approx(wanted, rel=1e-4)


def test_experts_are_read_once_for_all_the_tokens_that_choose_them(predict):
    flat = {"tokens": [1, 512], "seconds": [1e-10, 1e-10], "alone": 5e-11}
    (row,) = predict(document(rank("a", FP4=flat)), "--ranks", 1, "--parallel", 3, "-p", 512)
    every = 8 * 12 * EXPERT_WEIGHTS * 1e-10
    # Of 3 tokens, an expert gets one with a chance of 3/8, and more with one of 4/8.
    wanted = (512 / every, 1 / (every / 4), 3 / (every * (3 / 16 + 4 / 8)))
    assert rates(row) == pytest.approx(wanted, rel=1e-4)


def test_depth_costs_attention_and_selection(predict):
    curves = {name: {"tokens": [1], "seconds": [1e-3]} for name in ("window", "selection")}
    check = document(rank("a", attention={"tokens": [1], "seconds": [5e-3]}, **curves))
    (row,) = predict(check, "--ranks", 1, "-d", 8191, "-p", 1)
    # Two layers see a window; three also 512 picks of 2048 keys, and three 64 entries.
    assert 1e3 / row["one_sequence_ts"] == pytest.approx(2 + 3 * 5.5 + 3 * 1.5, rel=1e-4)


@pytest.mark.cases(quick=1)
@pytest.mark.parametrize(
    ("model", "depth", "rows"),
    [(TINY, 0, 65), (TINY, 0, 2), (TINY_V41, 23, 1)],
    ids=["two-batches", "no-scores", "v41"],
)
def test_launches_are_those_of_the_cuda_back_end(run, emu, tmp_path, model, depth, rows):
    log = tmp_path / "counts.json"
    flags = ["-m", model, "-c", depth + rows, "-d", depth, "-p", rows]
    env = {"DSV4_EMU_LOG": str(log)}
    emu.run("bench", *flags, "-n", 0, "-r", 1, env=env).succeeded()
    check = document(rank("a", launch=1e-3))
    (row,) = run(check, *flags, "--ranks", 1, "--json").json()["predictions"]
    assert 1e3 * rows / row["prompt_ts"] == pytest.approx(
        json.loads(log.read_text())["graph_nodes"], rel=1e-4
    )


@pytest.mark.parametrize("mode", ["batch", "generate"])
def test_a_split_for_ranks_of_unequal_speed(predict, run, mode):
    check = document(steady("a", 3e-3), steady("b"))
    (row,) = predict(check, "--split", "4,4", "--mode", mode)
    assert row["better"]["split"] == "2,6"
    assert row["better"]["prompt_ts"] > 1.8 * row["prompt_ts"]
    assert predict(check, "--split", "2,6", "--mode", mode)[0]["better"] is None
    text = run(check, *FLASH, "--split", "4,4", "--mode", mode).succeeded().stdout
    assert "Predicted tokens per second, not measured" in text and text.endswith("  2,6\n")


def test_a_suggested_split_fits_in_memory(predict):
    """The head takes 1.06 GB and a layer 0.31, of which 85% of 2.5 GB holds three."""
    fast = steady("b") | {"host_memory": 2.5e9}
    (row,) = predict(document(steady("a", 3e-3), fast), "--split", "7,1")
    assert row["better"]["split"] == "5,3"


def test_what_is_not_known_is_not_predicted(predict, run):
    one_host = document(steady("a"), steady("a"))
    assert [row["outcome"] for row in predict(one_host)] == [
        *["predicted"] * 2,
        *["network unknown"] * 2,
    ]
    assert all("prompt_ts" in row for row in predict(one_host, "--network", 10))
    small = document(rank("a", memory=1e9))
    outcome = run(small, *FLASH, "--ranks", 1)
    assert "has a prediction" in outcome.error(status=1) and "too little memory" in outcome.stdout


@pytest.mark.parametrize(
    ("check", "flags", "message"),
    [
        ([], [], "not a file that `check --save` writes"),
        (document(steady("a")) | {"format_version": 2}, [], "version 2"),
        (document(), [], "ranks must list"),
        (document({"host": "a"}), [], "rank 0: it has no speeds"),
        (document(steady("a"), rank("b", memory=-1)), [], "rank 1: memory must be"),
        (document(steady("a"), steady("b"), bandwidth=0), [], "link 0: bandwidth"),
        (document(rank("a", FP8={"tokens": [2], "seconds": [1]})), [], "speeds.FP8 needs"),
        (document(rank("a", window={"tokens": [1], "seconds": [0]})), [], "speeds.window needs"),
        (document(rank("a", launch="5us")), [], "speeds.launch must"),
        (document(steady("a")), ["--ranks", 9], "--ranks takes numbers from 1 to 8"),
        (document(steady("a")), ["-d", 8000, "-p", 500], "the context is 8192"),
        (document(steady("a")), ["--gpus", "80G"], "leave out --gpus"),
        (document(steady("a")), ["--n-cpu-moe", 1], "no prediction"),
    ],
)
def test_bad_input(run, check, flags, message):
    assert message in run(check, *FLASH, *flags).error()


def test_the_usual_prompt_shrinks_to_fit(run):
    assert run(document(steady("a")), *FLASH, "-d", 8000, "--json").json()["n_prompt"] == 192


def test_a_type_that_was_not_measured(run):
    lacking = steady("a")
    del lacking["speeds"]["FP4"]
    assert "has FP4 weights" in run(document(lacking), *FLASH).error()


def test_flags_of_a_prediction_need_a_check(plan):
    assert "need --check" in plan.run("--gpus", "80G", "--ranks", 2).error()


@pytest.mark.parametrize(("name", "model"), [("Flash", "v4-flash"), ("Pro", "v4-pro")])
def test_the_manual_has_todays_predictions(plan, name, model):
    flags = ["--synthetic", model, "--network", 400, "-c", 65536, "-p", 32768, "--ranks", "2-32*2"]
    manual = (ROOT / "docs" / "performance.md").read_text()
    rows = plan.run("--check", ASSUMED, *flags, "--json").json()["predictions"]
    rows = [row for row in rows if row["outcome"] == "predicted"]
    assert rows
    for row in rows:
        prompt, one, many = (f"{float(f'{rate:.2g}'):,.0f}" for rate in rates(row))
        assert (
            f"| {name} | {row['ranks']} | {prompt} | {one} | {row['parallel']} | {many} |" in manual
        )
