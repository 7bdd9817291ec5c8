"""Replicas behind one file or one port give one rank's answers."""

import json
import os
import random
import re
import resource
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from batch_support import Batch, chat, count_in_log, mixed_requests, wait_until
from harness import TINY, finish, rank_process
from servers import CALCULATOR, asking, essence, serving

SCORED = [{"prompt": [5, 6, 7 + i] * 9, "echo": True, "logprobs": 2} for i in range(6)]
SCHEMA = chat("What is 12 + 30?", max_tokens=60, response_format={"type": "json_object"})


@pytest.mark.cases(quick=2, full=4)
@pytest.mark.parametrize(
    ("flags", "ranks"),
    [
        (["-dp", 2, "-tp", 2], 8),
        (["-dp", 7], 7),
        (["-dp", 2, "--sample-on", "all"], 4),
        (["-tp", 2], 2),
        (["-dp", 3, "-tp", 2], 6),
    ],
    ids=str,
)
def test_a_batch_writes_the_same_files(dsv4, flags, ranks):
    batch = Batch(dsv4).write(
        [*mixed_requests(40), *(r | {"max_tokens": 2} for r in SCORED), SCHEMA]
    )
    stored = ["--h5", batch.h5, "--h5-hidden", "1,5", "--h5-experts", "--parallel", 3]
    wanted = batch.afresh(*stored), batch.h5.read_bytes()
    batch.h5.unlink()
    assert (batch.afresh(*stored, *flags, ranks=ranks), batch.h5.read_bytes()) == wanted


@pytest.mark.slow
def test_on_emulated_gpus(emu):
    requests = [{"prompt": [3 + i, 9, 4], "max_tokens": 3, "logprobs": 1} for i in range(4)]
    batch, flags = Batch(emu).write(requests), ["-m", TINY, "-c", 32, "-ub", 8, "--parallel", 2]
    assert batch.afresh(*flags, "-dp", 2, "-tp", 2, ranks=8, timeout=500) == batch.afresh(*flags)


def test_a_stopped_batch_goes_on_under_another_grid(dsv4):
    batch = Batch(dsv4).write(mixed_requests(300))
    wanted = batch.afresh()
    batch.output.unlink()
    for flags, victim in [(["-dp", 2], 1), (["-tp", 2], 0)]:
        written = batch.written()
        job = batch.start(*flags, "--parallel", 2, ranks=2)
        wait_until(lambda written=written: batch.written() > written, job)
        os.kill(rank_process(job, victim), signal.SIGUSR1)
        assert finish(job).status == 75
    batch.run("-dp", 2, "-tp", 2, ranks=4).succeeded()
    assert batch.output.read_bytes() == wanted


def test_prompts_go_where_their_start_is(dsv4):
    starts = [random.Random(n).choices(range(3, 500), k=400) for n in range(6)]
    requests = [
        {"prompt": [*start, 9 + i, 8], "max_tokens": 1} for start in starts for i in range(4)
    ]
    batch = Batch(dsv4).write(requests)
    batch.afresh("-m", TINY, "-dp", 3, ranks=3)
    assert count_in_log(batch.outcome.stderr, "tokens computed") < 1.2 * 6 * 400


def test_a_test_of_many_subjects_costs_replicas_little_more_than_one_rank(dsv4):
    def tokens(seed, count):
        return random.Random(seed).choices(range(3, 500), k=count)

    prompts = (
        [*tokens(subject, 48), *tokens(f"{subject} {question}", 40), 3 + option, 3]
        for subject in range(24)
        for question in range(9)
        for option in range(4)
    )
    batch = Batch(dsv4).write([{"prompt": prompt, "max_tokens": 1} for prompt in prompts])
    batch.afresh("-dp", 2, ranks=2)
    least = 24 * (2 * 48 + 9 * (40 + 4 * 2))
    assert count_in_log(batch.outcome.stderr, "tokens computed") < 1.2 * least


def test_all_replicas_work(dsv4):
    """One could take all the replies at once, in 200 steps."""
    requests = [{"prompt": [3 + i], "max_tokens": 200, "ignore_eos": True} for i in range(8)]
    batch, flags = Batch(dsv4).write(requests), ["-m", TINY, "--spec-type", "none", "--parallel", 8]
    batch.afresh(*flags, "-dp", 4, ranks=4)
    assert count_in_log(batch.outcome.stderr, "steps") == 4 * 200


@pytest.mark.cases(quick=1)
@pytest.mark.parametrize("victim", [1, 0])
def test_a_stopped_replica_is_named(dsv4, victim):
    batch = Batch(dsv4).write(mixed_requests(3000))
    job = batch.start("-dp", 2, "--timeout", 2, ranks=2)
    wait_until(batch.written, job)
    os.kill(rank_process(job, victim), signal.SIGSTOP)
    assert f"error: rank {victim} on " in finish(job).error(status=1)


def test_a_failed_write_ends_all_replicas(dsv4):
    batch = Batch(dsv4).write(mixed_requests(300))
    command = [dsv4.program, "batch", "-i", batch.input, "-o", batch.output, "-dp", 2]
    job = dsv4.launch(["mpirun", "-np", 2, *command])
    wait_until(batch.written, job)
    resource.prlimit(rank_process(job, 0), resource.RLIMIT_FSIZE, (1, 1))
    assert "File too large" in finish(job).error(status=1)


def test_a_list_of_prompts_is_spread_over_the_replicas(dsv4):
    """One could take all the replies at once, in 50 steps."""
    body = {"prompt": [[3 + n] for n in range(8)], "max_tokens": 50, "ignore_eos": True}
    with serving(dsv4, "-dp", 2, "--spec-type", "none", ranks=2) as server:
        assert len(server.ask(body)["choices"]) == 8
        server.await_metric("steps_total", 2 * 50)


def test_a_server(dsv4, tmp_path):
    bodies = [CALCULATOR | {"seed": 1, "max_tokens": 80}, SCHEMA | {"seed": 1}]
    bodies += [asking(f"What is {10 + n} + 38?", seed=n, n=1 + n % 2) for n in range(12)]
    long = [{"prompt": [3 + n] * 200, "max_tokens": 2, "seed": 1} for n in range(4)]
    with serving(dsv4) as server:
        wanted = [essence(server.ask(body)) for body in bodies + long]
    flags = ["--parallel", 2, "--cache-dir", tmp_path / "states"]
    with (
        serving(dsv4, *flags, "-dp", 2, "-tp", 2, ranks=4) as server,
        ThreadPoolExecutor(16) as pool,
    ):
        assert [essence(answer) for answer in pool.map(server.ask, bodies + long)] == wanted
        cached = [server.ask(body)["usage"]["prompt_cache_hit_tokens"] for body in long]
        assert cached == [199] * 4
    with serving(dsv4, *flags, "-dp", 2, ranks=4) as server:
        answers = [server.ask(body) for body in long]
        assert [essence(answer) for answer in answers] == wanted[-4:]
        assert [answer["usage"]["prompt_cache_hit_tokens"] for answer in answers] == [199] * 4


def test_bench_and_its_trace(dsv4, tmp_path):
    flags = [
        "bench",
        "-m",
        TINY,
        "-p",
        16,
        "-n",
        4,
        "-d",
        8,
        "-r",
        1,
        "--parallel",
        2,
        "-o",
        "json",
    ]
    files = ["--trace", tmp_path / "trace.json", "--h5", tmp_path / "out.h5"]
    tests = dsv4.run(*flags, *files, "-dp", 2, "-tp", 2, ranks=8).json()
    for test, tokens in zip(tests, (16, 4), strict=True):
        grid = [test[key] for key in ("n_ranks", "n_replicas", "n_shards", "split_mode")]
        assert grid == [8, 2, 2, "tensor"] and min(test["rank_compute_ns"]) > 0
        assert test["avg_ts"] == pytest.approx(2 * 2 * tokens * 1e9 / test["avg_ns"])
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    names = [e["args"]["name"] for e in events if e["name"] == "process_name"]
    assert re.fullmatch(r"rank 7 on \S+ \(replica 1, stage 1, shard 1\)", names[7])
    assert {e["pid"] - 1 for e in events if e["name"] == "transfer"} == {2, 3, 6, 7}
    report = [
        dsv4.program.parent / "dsv4",
        "report",
        tmp_path / "out.h5",
        "-o",
        tmp_path / "r.html",
    ]
    finish(dsv4.launch(report)).succeeded()
    assert "tp 2" in (tmp_path / "r.html").read_text()
