"""Signals, faulty ranks and failed writes."""

import os
import shutil
import signal
import time
from pathlib import Path

import h5py
import pytest
from harness import STORED, TINY, finish, rank_process

ENDLESS = ["-n", 100000, "--ignore-eos"]


def wait_until_loaded(process):
    while b"layers" not in (line := process.stderr.readline()):
        assert line, "the job ended early"


@pytest.mark.parametrize(
    ("rank", "number"), [(0, signal.SIGINT), (1, signal.SIGUSR1), (2, signal.SIGTERM)]
)
def test_a_signal_to_any_rank_cancels_in_good_order(dsv4, tiny, rank, number):
    job = dsv4.start(*tiny, *ENDLESS, ranks=3)
    start = os.read(job.stdout.fileno(), 4096).decode()  # the reply streams
    os.kill(rank_process(job, rank), number)
    outcome = finish(job)
    tokens = [int(token) for token in (start + outcome.stdout).splitlines()[0].split()]
    assert (
        outcome.status == 75 and f"stopped by a signal after {len(tokens)} tokens" in outcome.stderr
    )
    assert tokens == dsv4.generate(*tiny, "--ignore-eos", "-n", len(tokens))["tokens"]


def test_a_long_prompt_shows_progress_and_can_be_cancelled(dsv4, tmp_path):
    prompt, logits = dsv4.token_file([5, 6] * 200000), tmp_path / "out" / "logits.h5"
    logits.parent.mkdir()
    job = dsv4.start("score", "-m", TINY, "--tokens", prompt, "--logits", logits, ranks=2)
    while b"reading the prompt: " not in (line := job.stderr.readline()):
        assert line, "the job ended without reporting progress"
    job.send_signal(signal.SIGUSR1)
    outcome = finish(job)
    assert (outcome.status, outcome.stdout) == (75, "")
    assert list(logits.parent.iterdir()) == []


@pytest.mark.parametrize(
    ("victim", "draw", "drafts"), [(0, 3, 0), (1, 3, 0), (1, 8, 0), (0, 3, 1), (1, 3, 1)]
)
def test_a_rank_that_draws_another_token_stops_the_job(dsv4, build_dir, tiny, victim, draw, drafts):
    fault = {
        "LD_PRELOAD": str(build_dir / "tests" / "unit" / "libcorrupt_logits.so"),
        "CORRUPT_LOGITS": f"{victim} {draw} 512",
    }
    command = [dsv4.program, *tiny, "-n", 8, "--json"]
    command += ["--spec-draft-n-min", drafts, "--spec-draft-n-max", drafts]
    settings = [f"{name}={value}" for name, value in fault.items()]
    outcome = finish(
        dsv4.launch(["mpirun", "-np", 2, *command, ":", "-np", 1, "env", *settings, *command])
    )
    assert f"rank 1 disagrees with rank 0 about generated token {draw}" in outcome.error(status=1)
    assert "tokens" not in outcome.stdout


@pytest.mark.parametrize("rank", [0, 1])
def test_a_silent_rank_is_named(dsv4, tiny, rank):
    job = dsv4.start(*tiny, *ENDLESS, "--timeout", 2, ranks=3)
    wait_until_loaded(job)
    os.kill(rank_process(job, rank), signal.SIGSTOP)
    assert f"error: rank {rank} on " in finish(job, timeout=60).error(status=1)


def test_a_slow_rank_is_waited_for(dsv4, tmp_path):
    os.mkfifo(tmp_path / "prompt")
    job = dsv4.start("-f", tmp_path / "prompt", "--timeout", 2, "--json", ranks=2)
    with (tmp_path / "prompt").open("w") as prompt:
        while b"for rank 0 on" not in (line := job.stderr.readline()):
            assert line, "the job gave up"
        prompt.write("What is 11 + 22?")
    assert finish(job).json()["text"] == "11 + 22 = 33."


def test_a_warning_of_the_time_limit_during_start_up(dsv4, tmp_path):
    os.mkfifo(tmp_path / "prompt")
    job = dsv4.start("-f", tmp_path / "prompt")
    with (tmp_path / "prompt").open("w") as prompt:
        job.send_signal(signal.SIGUSR1)
        prompt.write("Hello")
    assert finish(job).status == 75


def test_a_shard_that_shrinks_in_use(dsv4, tiny, tiny_copy):
    job = dsv4.start(*tiny, "-m", tiny_copy, *ENDLESS, "--no-repack", ranks=2)
    wait_until_loaded(job)
    shard = tiny_copy / "model-00007-of-00009.safetensors"
    os.truncate(shard, 0)
    error = finish(job).error(status=1)
    assert f"{shard} shrank" in error and "rank 1 on" in error


def test_a_failed_write_to_stdout(dsv4):
    with Path("/dev/full").open("w") as full:
        job = dsv4.start(stdout=full)
    assert b"cannot write to standard output" in job.communicate(timeout=60)[1]
    assert job.returncode == 1


def test_the_logits_file_is_versioned_and_repeatable(dsv4, tiny, expected, tmp_path):
    result = dsv4.score(*tiny, "--logits", tmp_path / "a.h5")
    dsv4.score(*tiny, "--logits", tmp_path / "b.h5", "-ub", 77, ranks=2)
    assert (tmp_path / "a.h5").read_bytes() == (tmp_path / "b.h5").read_bytes()
    with h5py.File(tmp_path / "a.h5") as file:
        assert (file.attrs["format"], file.attrs["format_version"]) == ("dsv4-logits", 1)
        assert file.attrs["arithmetic"] == result["arithmetic"]
        assert list(file["tokens"]) == list(expected["input_ids"])


def test_the_logits_file_follows_a_link_and_replaces_a_stale_draft(dsv4, tiny, tmp_path):
    (tmp_path / "real.h5").touch()
    (tmp_path / "real.h5.dsv4.partial").write_text("left by a killed job")
    (tmp_path / "link.h5").symlink_to("real.h5")
    dsv4.score(*tiny, "--logits", tmp_path / "link.h5")
    assert (tmp_path / "link.h5").is_symlink() and h5py.is_hdf5(tmp_path / "real.h5")
    assert not list(tmp_path.glob("*.partial"))


def test_a_failed_run_leaves_an_earlier_logits_file_alone(dsv4, tiny, tmp_path):
    path = tmp_path / "out" / "logits.h5"
    assert "No such file or directory" in dsv4.run("score", *tiny, "--logits", path).error()
    path.parent.mkdir()
    shutil.copy(STORED / "logits-1.h5", path)
    earlier = path.read_bytes()
    # Files may grow to 100 KB, and a write beyond that fails as on a full disk.
    limited = ["sh", "-c", 'trap "" XFSZ; ulimit -f 200; exec "$@"', "sh", dsv4.program]
    outcome = finish(dsv4.launch([*limited, "score", *tiny, "--logits", path]))
    assert f"cannot write {path}: File too large" in outcome.error(status=1)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [earlier]


@pytest.mark.parametrize("flags", [[], ["score", "-p", "Hello"], ["-n", 99999]])
def test_nothing_leaks(dsv4, leak_check, flags):
    assert dsv4.run(*flags, ranks=2, env=leak_check).status == (2 if "-n" in flags else 0)


def test_a_rank_that_never_starts_is_not_waited_for_for_ever(dsv4):
    command = ["mpirun", "-np", 1, dsv4.program, ":", "-np", 1, "sleep", 1000]
    outcome = finish(dsv4.launch(command, {"DSV4_START_TIMEOUT": "1"}))
    assert "waited 1 s for the others to start" in outcome.error(status=1)


def test_the_mpirun_of_another_mpi_is_noticed(dsv4):
    assert "but MPI sees one" in dsv4.run(env={"PMI_SIZE": "2"}).error(status=1)


def test_a_rank_that_cannot_start_gives_its_message_time_to_be_read(dsv4, tmp_path):
    """Slurm discards unread output as it kills the other ranks. A slow machine cannot fail this."""
    log = tmp_path / "log"
    in_a_step = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "0"}
    job = dsv4.start(prefix=["sh", "-c", 'exec "$@" 2>"$0"', log], env=in_a_step)
    assert finish(job).status == 1
    assert time.time() - log.stat().st_mtime >= 0.45
    assert "but MPI sees one" in log.read_text()
