"""check, bench and sweep on two hosts."""

import json

import h5py
import pytest
from harness import finish
from traces import read_trace


@pytest.mark.slow
def test_check_names_a_link_of_100_mbit(hosts, launcher):
    hosts.limit_link("100mbit")
    outcome = finish(hosts.launch(launcher, "run", "--hosts", "n1:1,n2:1", "check", "--json"))
    assert "slow-link" in outcome.error(status=1)
    document = json.loads(outcome.stdout)
    (problem,) = (each for each in document["problems"] if each["kind"] == "slow-link")
    assert problem["ranks"] == [0, 1] and "to rank 1 on n2" in problem["message"]
    for link in document["links"]:
        assert link["transport"] == "TCP on wire" and link["bandwidth"] < 1.05 * 100e6 / 8


def test_a_prompt_is_computed_while_it_crosses_a_slow_link(hosts, launcher, tmp_path):
    hosts.limit_link("100mbit")
    bench = ["bench", "--synthetic", "v4-mini", "--layers", 4, "-p", 2048, "-n", 0, "-ub", 256]
    bench += ["-r", 1, "-t", 1, "-o", "jsonl", "--trace", tmp_path / "trace.json"]
    record = finish(hosts.launch(launcher, "run", "--hosts", "n1:1,n2:1", *bench)).json()
    assert (record["n_nodes"], record["transport"]) == (2, "TCP on wire")
    compute, transfer = read_trace(tmp_path / "trace.json")
    assert all(span.end - span.start > 0.9 * span.bytes * 80 for span in transfer[1][:1])
    for rank in (0, 1):
        assert any(
            max(work.start, message.start) < min(work.end, message.end)
            for work in compute[rank]
            for message in transfer[1]
        )


@pytest.mark.slow
def test_a_submitted_sweep_yields_a_report(slurm, launcher, tmp_path):
    site = ["-N2", "--ntasks-per-node=2", "-D", tmp_path, "-o", "log"]
    bench = ["--synthetic", "v4-mini", "--layers", 4, "-p", 16, "-n", 2, "-r", 1, "-t", 1]
    slurm.call(launcher, "submit", *site, "sweep", *bench)
    slurm.wait_until_idle()
    log = (tmp_path / "log").read_text()
    assert "the report is sweep/report.html" in log, log
    for ranks, places in {1: "n1", 2: "n1 n2", 4: "n1 n1 n2 n2"}.items():
        with h5py.File(tmp_path / "sweep" / f"ranks-{ranks}.h5") as file:
            assert [file[f"ranks/{rank}"].attrs["host"] for rank in range(ranks)] == places.split()
    page = (tmp_path / "sweep" / "report.html").read_text()
    assert "3 runs in 1 series" in page and "<svg" in page
