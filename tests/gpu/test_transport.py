"""NCCL where it works, MPI where it does not, and a loud end when it stops working."""

import os
import signal

import pytest
from harness import finish, rank_process

NO_LIBRARY = {"DSV4_NCCL_LIBRARY": "/nonexistent/libnccl.so"}
FAULTS = {
    "cannot load NCCL": NO_LIBRARY,
    "has no ncclGetVersion": {"DSV4_NCCL_LIBRARY": "libm.so.6"},
    "has failed: system error": {"DSV4_EMU_NCCL_FAULT": "connect"},
    "has damaged a test message": {"DSV4_EMU_NCCL_FAULT": "damage"},
    "does not answer": {"DSV4_EMU_NCCL_FAULT": "stall"},
}


@pytest.fixture
def score(emu, brief):
    flags = ["score", *brief, "--json", "--timeout", 3, "-ub", 3]
    return lambda *more, ranks=2, **options: emu.run(*flags, *more, ranks=ranks, **options)


def test_nccl_is_the_default_and_mpi_can_be_chosen(score):
    assert "activations cross 2 of 2 cuts by NCCL" in score(ranks=3).succeeded().stderr
    assert "NCCL" not in score("--transport", "mpi", env=NO_LIBRARY).succeeded().stderr


@pytest.mark.cases(quick=1, full=2)
@pytest.mark.parametrize("reason", FAULTS)
def test_a_link_that_does_not_work_falls_back_on_mpi(score, brief_score, reason):
    outcome = score(env=FAULTS[reason])
    assert "warning: 1 of 1 cuts fall back on MPI" in outcome.stderr and reason in outcome.stderr
    assert outcome.json() == brief_score


def test_only_the_cuts_of_a_rank_without_nccl_fall_back(emu, brief, brief_score):
    command = [emu.program, "score", *brief, "--json", "-ub", 3]
    without = ["env", "DSV4_NCCL_LIBRARY=/nonexistent", *command]
    outcome = finish(emu.launch(["mpirun", "-np", 2, *command, ":", "-np", 1, *without]))
    assert "1 of 2 cuts fall back on MPI; after rank 1" in outcome.stderr
    assert "cross 1 of 2 cuts by NCCL" in outcome.stderr
    assert outcome.json() == brief_score


def test_ranks_on_one_gpu_use_mpi(score, brief_score):
    outcome = score(env={"DSV4_EMU_GPUS": "1"})
    assert "ranks 0 and 1 share a GPU" in outcome.stderr and "NCCL" not in outcome.stderr
    assert outcome.json() == brief_score


def test_asking_for_nccl_allows_no_fallback(score):
    nccl = ["--transport", "nccl"]
    assert "cannot load NCCL" in score(*nccl, env=NO_LIBRARY).error(status=1)
    assert "they share a GPU" in score(*nccl, env={"DSV4_EMU_GPUS": "1"}).error()
    assert "do not both have a GPU" in score(*nccl, "--backend", "cpu").error()


@pytest.mark.cases(quick=1)
@pytest.mark.parametrize(("fault", "message"), [("stall", "does not answer"), ("error", "failed")])
def test_a_link_that_breaks_ends_the_job(score, fault, message):
    outcome = score(ranks=3, env={"DSV4_EMU_NCCL_FAULT": fault, "DSV4_EMU_NCCL_MESSAGE": "2"})
    error = outcome.error(status=1)
    assert "the NCCL link" in error and message in error and outcome.stdout == ""


@pytest.mark.release
def test_a_slow_sender_is_no_broken_link(emu, tiny):
    """Its step takes several times the timeout."""
    flags = ["--split", "5,1", "--precision", "f32", "--timeout", 1, "--transport", "nccl"]
    assert emu.score(*tiny, *flags, ranks=2)["prompt_tokens"] == 300


def test_a_signal_stops_a_job_on_nccl_in_good_order(emu, brief):
    job = emu.start(*brief, "-n", 100000, "--ignore-eos", ranks=3)
    os.read(job.stdout.fileno(), 1)
    os.kill(rank_process(job, 1), signal.SIGUSR1)
    assert finish(job).status == 75


@pytest.mark.slow
def test_links_outlast_the_closing_of_the_pipeline(emu):
    flags = ["-p", 3, "-n", 2, "-d", "0,4", "--parallel", 3, "-r", 2, "-o", "json"]
    assert len(emu.run("bench", *flags, "--transport", "nccl", ranks=3).json()) == 4


@pytest.mark.slow
def test_nvls_is_off_unless_it_is_asked_for(score):
    broken = {"DSV4_EMU_NCCL_FAULT": "nvls"}
    assert "1 of 1 cuts by NCCL" in score(env=broken).succeeded().stderr
    assert "fall back on MPI" in score(env=broken | {"NCCL_NVLS_ENABLE": "1"}).succeeded().stderr


@pytest.mark.slow
def test_nccl_can_be_tested_on_one_gpu(emu, brief, brief_score):
    def run(transport):
        command = [emu.program, "score", *brief, "--json", "--transport", transport]
        first, second = (["-np", 1, "env", f"NCCL_HOSTID={host}", *command] for host in "ab")
        return finish(emu.launch(["mpirun", *first, ":", *second], env={"DSV4_EMU_GPUS": "1"}))

    forced = run("nccl")
    assert "1 of 1 cuts by NCCL" in forced.stderr and forced.json() == brief_score
    assert "NCCL" not in run("auto").succeeded().stderr
