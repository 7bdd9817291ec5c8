"""dsv4 run and dsv4 submit on a real Slurm of two nodes, each with 4 CPUs and 2 fake GPUs."""

import json
import os
import shutil
import signal
import subprocess
import time

import pytest
from harness import (
    AWKWARD_WORDS,
    Outcome,
    fake_gpus,
    finish,
    wait_for,
    wait_for_output,
    write_script,
)

QUESTION = ["-p", "What is 12 + 30?", "--json"]
SALLOC = ["salloc", "--quiet"]


def test_srun_starts_the_ranks_of_a_submitted_job(slurm, launcher, dsv4, tmp_path):
    site = ["-N2", "-D", tmp_path, "-o", "out", "-e", "log"]
    slurm.call(launcher, "submit", *site, "generate", "--ranks", 3, *QUESTION)
    slurm.wait_until_idle()
    outcome = Outcome(0, (tmp_path / "out").read_text(), (tmp_path / "log").read_text())
    assert outcome.reply() == dsv4.run(*QUESTION).reply()
    assert "rank 1 on n1" in outcome.stderr and "rank 2 on n2" in outcome.stderr


def test_mpirun_starts_them_where_srun_has_no_pmix(slurm, launcher, dsv4, tmp_path):
    line = f'[ "$1" = --mpi=list ] && echo none pmi2 || exec {shutil.which("srun")} "$@"'
    write_script(tmp_path / "srun", f"#!/bin/sh\n{line}\n")
    path = ["env", f"PATH={tmp_path}:{slurm.env['PATH']}"]
    outcome = finish(slurm.launch(*SALLOC, "-N2", *path, launcher, "run", "-np", 4, *QUESTION))
    assert outcome.reply() == dsv4.run(*QUESTION).reply()
    for part in ("so mpirun starts the ranks", "rank 1 on n1", "rank 2 on n2"):
        assert part in outcome.stderr


@pytest.mark.cases(quick=3)
@fake_gpus
@pytest.mark.parametrize(
    ("allocation", "flags", "places", "cpus"),
    [
        ("-N2 --gres=gpu:2", "", "n1 n1 n2 n2", "1 1 1 1"),
        ("-N2 --gpus=4 --exclusive", "--hosts n1:1,n2:2", "n1 n2 n2", "4 4 4"),
        ("-N2 -n4 --gpus-per-task=1 -c2", "", "n1 n1 n2 n2", "4 4 4 4"),
        ("-N2 -n2 --gpus-per-task=2", "", "n1 n1 n2 n2", "1 1 1 1"),
        ("-N2 --gpus=4", "--ranks 1", "n1", "1"),
        ("-w n2 -n1 -c4 --gres=gpu:2", "", "n2 n2", "4 4"),
        ("-N2 --ntasks-per-node=3", "", "n1 n1 n1 n2 n2 n2", "3 3 3 3 3 3"),
    ],
)
def test_where_the_ranks_go(slurm, reporter, allocation, flags, places, cpus):
    command = [*SALLOC, *allocation.split(), reporter, "run", *flags.split()]
    job = slurm.launch(*command, stdin=subprocess.PIPE)
    job.stdin.write(b"piped")
    reports = finish(job).reports()
    assert [each["host"] for each in reports] == places.split()
    assert [each["env"]["SLURM_CPUS_ON_NODE"] for each in reports] == cpus.split()
    assert [each["input"] for each in reports] == ["piped"] + [""] * (len(reports) - 1)
    assert {each["by"] for each in reports} == {"srun"}
    if "gpu" in allocation:
        assert {each["env"]["CUDA_VISIBLE_DEVICES"] for each in reports} == {"0,1"}


@fake_gpus
def test_nodes_with_different_numbers_of_gpus(slurm, reporter):
    reports = finish(slurm.launch(*SALLOC, "-N2", "--gpus=3", reporter, "run")).reports()
    seen = sorted(each["env"]["CUDA_VISIBLE_DEVICES"].count(",") + 1 for each in reports)
    assert seen == [1, 2, 2]


def test_an_uneven_step_names_no_number_of_nodes(slurm, launcher):
    """Slurm 23.11 and later would refuse it."""
    command = [*SALLOC, "-N2", "-n3", launcher, "run", "--dry-run", "--hosts", "n1:1,n2:2"]
    line = finish(slurm.launch(*command)).succeeded().stdout
    assert "--distribution=arbitrary" in line and "--nodes" not in line


@pytest.mark.cases(quick=1)
@pytest.mark.parametrize(
    ("site", "user", "fence"),
    [(None, [], "tree"), ("ring", [], None), (None, ["SLURM_PMIX_FENCE=mixed"], "mixed")],
)
def test_fences_are_trees_unless_others_were_chosen(hosts, request, reporter, site, user, fence):
    if site:
        (hosts.folder / "mpi.conf").write_text(f"PMIxCollFence={site}\n")
    slurm = request.getfixturevalue("slurm")
    reports = finish(slurm.launch(*SALLOC, "-N2", "env", *user, reporter, "run")).reports()
    assert [each["env"].get("SLURM_PMIX_FENCE") for each in reports] == [fence, fence]


def test_a_host_outside_the_job(slurm, launcher):
    outcome = finish(slurm.launch(*SALLOC, "-w", "n1", launcher, "run", "--hosts", "n2"))
    assert "n2 is not one of this Slurm job's nodes" in outcome.error()


@pytest.mark.cases(quick=1)
@pytest.mark.parametrize("shards", [[], ["--shards", 1]])
def test_arguments_and_the_end_time_reach_the_ranks(slurm, reporter, tmp_path, shards):
    texts = [word for text in AWKWARD_WORDS for word in ("--stop", text)]
    site = ["-D", tmp_path, "-o", "log", "-t", "10:00:00", "--export=SLURM_CONF,HOME,ASAN_OPTIONS"]
    (tmp_path / "$i").touch()
    began = time.time()
    slurm.call(
        reporter, "submit", *site, *shards, "batch", "--ranks", 1, *texts, "-i", "$i", "-o", "o 1"
    )
    slurm.wait_until_idle()
    [report] = Outcome(0, (tmp_path / "log").read_text(), "").reports()

    words = [part for word in report["args"] for part in word.split("=")]
    shard, output = (["--shard", "0/1"], "o 1.0-of-1") if shards else ([], "o 1")
    assert words == ["batch", *shard, *texts, "-i", "$i", "-o", output]
    assert began - 1 <= int(report["env"]["SLURM_JOB_END_TIME"]) - 36000 <= time.time()


def test_ctrl_c_under_srun(slurm, hosts, launcher, tiny):
    endless = [*tiny, "-n", 100000, "--ignore-eos"]
    job = slurm.launch(*SALLOC, "-N2", launcher, "run", "-np", 3, *endless)
    wait_for_output(job)
    os.kill(int(subprocess.check_output(["pgrep", "-P", str(job.pid), "dsv4"])), signal.SIGINT)
    outcome = finish(job)
    assert outcome.status == 75 and "stopped by a signal after" in outcome.stderr


class Batch:
    """Requests, and what one unbroken process answers."""

    def __init__(self, dsv4, folder, requests, *flags, **fields):
        self.input, self.output, self.log = (
            folder / "in.jsonl",
            folder / "out.jsonl",
            folder / "log",
        )
        prompts = [f"What is {10 + i % 90} + {10 + i // 90 % 90}?" for i in range(requests)]
        self.input.write_text("".join(json.dumps({"prompt": p} | fields) + "\n" for p in prompts))
        self.flags = ["-i", self.input, "-t", 1, *flags]
        self.dsv4 = dsv4

    def submit(self, slurm, launcher, *site):
        site = ["--parsable", "-o", self.log, *site]
        return slurm.call(launcher, "submit", *site, "batch", *self.flags, "-o", self.output)

    def wait_for_a_line(self):
        wait_for(lambda: self.output.exists() and self.output.stat().st_size, "the first reply")

    def unbroken(self):
        path = self.output.with_name("unbroken.jsonl")
        self.dsv4.run("batch", *self.flags, "-o", path).succeeded()
        return path.read_bytes()


@pytest.mark.slow
def test_a_batch_gets_usr1_is_requeued_and_finishes(slurm, hosts, launcher, dsv4, tmp_path):
    batch = Batch(dsv4, tmp_path, 128, "--parallel", 2)
    job = batch.submit(slurm, launcher, "-N2")
    batch.wait_for_a_line()

    # The job cannot finish while one of its ranks is held.
    held = next(iter(hosts.ranks("n2").values()))
    os.kill(held, signal.SIGSTOP)
    slurm.call("scancel", "--batch", "--signal=USR1", job)
    wait_for(lambda: "stopping in good order" in batch.log.read_text(), "the signal")
    os.kill(held, signal.SIGCONT)

    wait_for(lambda: slurm.job(job)["JobState"] == "PENDING", "the job to be requeued")
    assert 0 < len(batch.output.read_text().splitlines()) < 128
    expected = batch.unbroken()
    slurm.wait_until_idle()
    assert (slurm.job(job)["JobState"], slurm.job(job)["Restarts"]) == ("COMPLETED", "1")
    assert batch.output.read_bytes() == expected


@pytest.mark.release
def test_a_batch_is_requeued_before_a_real_time_limit(slurm, launcher, dsv4, tmp_path):
    batch = Batch(dsv4, tmp_path, 50000, "--parallel", 2)
    job = batch.submit(slurm, launcher, "-N2", "--time=1", "--signal=B:CONT@1")  # no warning
    wait_for(lambda: slurm.job(job)["Restarts"] == "1", "the job to be requeued")
    assert "deadline" in batch.log.read_text()


def test_a_cancelled_batch_stays_cancelled(slurm, launcher, dsv4, tmp_path):
    batch = Batch(dsv4, tmp_path, 50000, "--parallel", 2)
    job = batch.submit(slurm, launcher, "-N2")
    batch.wait_for_a_line()
    slurm.call("scancel", job)
    slurm.wait_until_idle()
    assert (slurm.job(job)["JobState"], slurm.job(job)["Restarts"]) == ("CANCELLED", "0")
    assert "requeueing" not in batch.log.read_text()


def test_two_nodes_score_prompts_as_one_process_does(slurm, launcher, dsv4, tmp_path):
    batch = Batch(dsv4, tmp_path, 5, echo=True, logprobs=1, max_tokens=0)
    batch.submit(slurm, launcher, "-N2")
    slurm.wait_until_idle()
    assert "rank 1 on n2" in batch.log.read_text()
    assert batch.output.read_bytes() == batch.unbroken()
    body = json.loads(batch.output.read_text().splitlines()[-1])["response"]["body"]
    first, *rest = body["choices"][0]["logprobs"]["token_logprobs"]
    assert first is None and rest and max(rest) <= 0


def test_the_shards_of_an_array_add_up_to_the_whole(slurm, launcher, dsv4, tmp_path):
    batch = Batch(dsv4, tmp_path, 7)
    batch.submit(slurm, launcher, "--shards", 3)
    slurm.wait_until_idle()
    shards = sorted(tmp_path.glob("out.*-of-3.jsonl"))
    assert len(shards) == 3, batch.log.read_text()
    assert b"".join(shard.read_bytes() for shard in shards) == batch.unbroken()
