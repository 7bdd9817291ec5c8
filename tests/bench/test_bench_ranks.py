"""What bench says of latencies and of each rank, and the files that it writes."""

import csv
import json
import signal

import h5py
import pytest
from harness import STORED, finish, wait_for_line
from traces import read_trace

TIMES = ("rank_compute_ns", "rank_transfer_ns", "rank_wait_ns")


def bench(dsv4, flags, *more, **options):
    return dsv4.run("bench", "-t", 1, "-r", 1, *flags.split(), *more, **options)


@pytest.mark.parametrize("ranks", [1, 3])
def test_each_ranks_time_and_the_latencies(dsv4, ranks):
    flags = "-p 40 -n 5 -pg 40,2 -ub 8 --parallel 2 -o json"
    prompt, decode, both = bench(dsv4, flags, ranks=ranks).json()
    for record in (prompt, decode, both):
        sums = [sum(parts) for parts in zip(*(record[key] for key in TIMES), strict=True)]
        assert sums == pytest.approx([record["avg_ns"]] * ranks, abs=5)
        assert min(record["rank_compute_ns"]) > 0
        assert (max(record["rank_transfer_ns"]) > 0) == (ranks > 1)
    assert 0 < prompt["ttft_p50_ns"] < prompt["ttft_p99_ns"] <= prompt["avg_ns"]
    assert 0 < decode["itl_p50_ns"] <= decode["itl_p99_ns"] < decode["avg_ns"]
    assert both["ttft_p99_ns"] + both["itl_p99_ns"] <= both["avg_ns"]
    assert prompt["itl_p50_ns"] is decode["ttft_p50_ns"] is both["bandwidth_share"] is None


def test_the_share_of_the_limit_is_bytes_over_bandwidth_and_time(dsv4, plan, tmp_path):
    model = "--synthetic v4-mini --layers 4 --experts 6"
    flags = f"{model} -p 0 -n 3 --split 1,3 -o jsonl --h5"
    record = bench(dsv4, flags, tmp_path / "out.h5", ranks=2).json()
    stored = plan(*model.split(), "--gpus", "2x80G", "--split", "1,3")["ranks"]
    # A token reads every weight, but for the embedding and the tables that route it.
    unread = [1024 * 256 * 2 + 1024 * 6 * 8, 2 * 1024 * 6 * 8]
    with h5py.File(tmp_path / "out.h5") as file:
        speeds = [file[f"ranks/{rank}"].attrs["bandwidth_alone"] for rank in range(2)]
    least = [3e9 * (stored[r]["stored_bytes"] - unread[r]) / speeds[r] for r in range(2)]
    assert record["bandwidth_share"] == pytest.approx(sum(least) / record["avg_ns"], rel=1e-4)
    shares = [least[r] / record["rank_compute_ns"][r] for r in range(2)]
    assert record["rank_bandwidth_share"] == pytest.approx(shares, rel=1e-4)


def test_the_results_file_has_the_records_and_the_environment(dsv4, tmp_path):
    flags = ["--label", "é <b>", "--h5", tmp_path / "out.h5"]
    records = bench(dsv4, "-p 4 -n 2 -o json", *flags, ranks=2, env={"UCX_TLS": "rc"}).json()
    with h5py.File(tmp_path / "out.h5") as file:
        assert (file.attrs["format"], file.attrs["format_version"]) == ("dsv4-bench", 1)
        assert (file.attrs["label"], file.attrs["planned_tests"]) == ("é <b>", 2)
        assert file["model"].attrs["layers"] == 6
        assert file["ranks/1/environment"].attrs["UCX_TLS"] == "rc"
        assert file["ranks/1/build"].attrs["commit"] == records[0]["build_commit"]
        assert (file["links/1"].attrs["from"], file["links/1"].attrs["to"]) == (1, 0)
        for number, record in enumerate(records):
            test = file[f"tests/{number}"]
            stored = dict(test.attrs) | {key: list(test[key]) for key in test}
            assert stored.keys() == {key for key in record if record[key] is not None}
            assert all(stored[key] == pytest.approx(record[key]) for key in stored)


def test_details_in_markdown_and_lists_in_csv(dsv4):
    tables = bench(dsv4, "-p 4 -n 2 --details", ranks=2).succeeded().stdout.split("\n\n")
    assert [len(table.splitlines()) for table in tables] == [4, 4, 6]
    assert all(len(set(map(len, table.splitlines()))) == 1 for table in tables)
    job, rank = (table.splitlines()[0].split("|")[-2] for table in tables[1:])
    assert "memory limit" in job and "bandwidth in compute" in rank
    for line in tables[2].splitlines()[2:]:
        assert sum(map(float, line.split("|")[5:8])) == pytest.approx(100, abs=0.2)
    (row,) = csv.DictReader(bench(dsv4, "-p 4 -n 0 -o csv", ranks=2).stdout.splitlines())
    assert len(row["rank_wait_ns"].split("/")) == 2 and row["itl_p50_ns"] == ""


@pytest.mark.parametrize(("where", "logit_bytes"), [("all", 1280 * 4), ("last", 0)])
def test_the_trace_follows_each_step_round_the_ranks(dsv4, tmp_path, where, logit_bytes):
    flags = f"-p 20 -n 0 -ub 8 --sample-on {where} --trace"
    bench(dsv4, flags, tmp_path / "trace.json", ranks=3).succeeded()
    compute, transfer = read_trace(tmp_path / "trace.json")
    assert [[span.tokens for span in compute[rank]] for rank in range(3)] == [[8, 8, 4]] * 3
    for step, tokens in enumerate([8, 8, 4]):
        way = [
            span[step] for rank in range(3) for span in (compute[rank], transfer[(rank + 1) % 3])
        ]
        times = [time for span in way for time in (span.start, span.end)]
        assert times == sorted(times)
        assert 0 < transfer[1][step].bytes - tokens * 4 * 128 * 4 < 512
    assert 0 < transfer[0][2].bytes - logit_bytes < 512


def test_a_signal_leaves_whole_files(dsv4, tmp_path):
    files = ["--h5", tmp_path / "out.h5", "--trace", tmp_path / "trace.json"]
    job = dsv4.start("bench", "-t", 1, "-p", 1, "-n", 16000, "-r", 100, *files)
    wait_for_line(job, "test 2 of 2")
    job.send_signal(signal.SIGUSR1)
    assert finish(job).status == 75
    with h5py.File(tmp_path / "out.h5") as file:
        assert (len(file["tests"]), file.attrs["planned_tests"]) == (1, 2)
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]


@pytest.mark.parametrize("flag", ["--h5", "--trace"])
def test_a_file_that_cannot_be_written_is_refused_before_loading(dsv4, tmp_path, flag):
    outcome = bench(dsv4, flag, tmp_path / "missing" / "out")
    assert "cannot create" in outcome.error() and "layers" not in outcome.stderr


def test_two_names_of_one_file_are_refused(dsv4, tmp_path):
    outcome = bench(dsv4, "--h5", tmp_path / "out", "--trace", f"{tmp_path}/./out")
    assert "name the same file" in outcome.error() and not list(tmp_path.glob("out*"))


def test_a_run_without_results_leaves_earlier_files(dsv4, tmp_path):
    files = [tmp_path / "out.h5", tmp_path / "trace.json"]
    earlier = [(STORED / "bench-1.h5").read_bytes(), b'{"otherData": {"format": "dsv4-trace"}}']
    for file, content in zip(files, earlier, strict=True):
        file.write_bytes(content)
    flags = ["-p", 0, "-n", 16000, "-r", 100, "--h5", files[0], "--trace", files[1]]
    job = dsv4.start("bench", "-t", 1, *flags)
    wait_for_line(job, "test 1 of 1")
    job.send_signal(signal.SIGUSR1)
    assert finish(job).status == 75
    assert [file.read_bytes() for file in files] == earlier


@pytest.mark.slow
def test_emulated_gpus_joined_by_nccl(emu, tmp_path):
    flags = "-p 4 -n 1 -ub 2 --no-warmup --n-cpu-moe 2 -o json --h5"
    prompt, _ = bench(emu, flags, tmp_path / "out.h5", ranks=2, timeout=600).json()
    assert min(prompt["rank_compute_ns"]) > 0
    assert (prompt["n_cpu_moe"], prompt["n_paged_layers"]) == (2, 0)
    with h5py.File(tmp_path / "out.h5") as file:
        assert "NCCL" in file["links/0"].attrs["transport"]
        assert file["ranks/1"].attrs["uuid"].startswith("GPU-")
