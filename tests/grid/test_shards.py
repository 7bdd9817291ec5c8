"""Tensor shards give the bits of one rank."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from harness import ROOT, findings, finish, rank_process, wait_for, wait_for_output

DRAFTS = ["-n", 24, "--ignore-eos", "--top-p", 0.98, "--spec-draft-n-min", 2]
TCP = {"OMPI_MCA_btl": "self,tcp"}


@pytest.mark.cases(quick=3, full=9)
@pytest.mark.parametrize(("shards", "stages"), [(3, 1), (2, 2), (4, 1), (2, 1), (3, 2), (4, 2)])
@pytest.mark.parametrize("model", ["v41", "mtp", "dspark"])
def test_logits_tokens_and_drafts(dsv4, models, prompt, model, shards, stages):
    flags, grid = ["-m", models[model], *prompt(300)], ["-tp", shards, "-ub", 77]
    ranks = shards * stages
    assert dsv4.score(*flags, *grid, ranks=ranks) == dsv4.score(*flags)
    flags += [*DRAFTS, "--spec-draft-n-max", 2]
    reply, counts = dsv4.generate(*flags), dsv4.counts
    assert counts["drafted"] > 0
    for where in ("all", "last"):
        assert dsv4.generate(*flags, *grid, "--sample-on", where, ranks=ranks) == reply
        assert dsv4.counts == counts  # so the drafter's bits are the same too


def test_the_pinned_digest(dsv4, tiny):
    assert dsv4.score(*tiny, "-tp", 2, ranks=2)["logits_sha256"].startswith("e3eca87f5b92ec97")


@pytest.mark.cases(quick=2, full=6)
@pytest.mark.parametrize(
    "flags",
    [
        ["--no-repack"],
        ["--backend", "ref"],
        ["--precision", "f32"],
        ["--isa", "portable"],
        ["-t", 2],
        ["-ub", 1],
    ],
    ids=str,
)
def test_ways_of_computing(dsv4, models, prompt, flags):
    flags = ["-m", models["mtp"], *prompt(70), *flags]
    assert dsv4.score(*flags, "-tp", 3, ranks=3) == dsv4.score(*flags)


def test_over_tcp(dsv4, models, prompt):
    flags, grid = ["-m", models["v41"], *prompt(600), *DRAFTS], ["-tp", 3, "--transport", "mpi"]
    outcome = dsv4.run("generate", "--json", *flags, *grid, ranks=6, env=TCP)
    assert outcome.stderr.count("gathers by MPI") == 6
    assert outcome.reply() == dsv4.generate(*flags)


@pytest.mark.cases(quick=1, full=3)
@pytest.mark.parametrize("mix", ["mixed", "q2", "mxfp4"])
def test_gguf_formats(dsv4, prompt, tmp_path, mix):
    model = tmp_path / "model.gguf"
    command = [sys.executable, ROOT / "bench" / "make_model.py", "--tiny", "--mix", mix, model]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    flags = ["-m", model, *prompt(40)]
    assert dsv4.score(*flags, "-tp", 2, ranks=2) == dsv4.score(*flags)


def test_synthetic_weights(dsv4, prompt):
    flags = ["--synthetic", "v4-mini", "--layers", 4, *prompt(200)]
    assert dsv4.score(*flags, "-tp", 2, ranks=2) == dsv4.score(*flags)


@pytest.mark.cases(quick=1)
@pytest.mark.parametrize("model", ["v41", "mtp"])
def test_saved_state_goes_on_under_another_grid(dsv4, models, prompt, tmp_path, model):
    for length, cached, shards, ranks in [(260, 0, 2, 4), (391, 260, 3, 3), (400, 391, 2, 6)]:
        flags = ["-m", models[model], *prompt(length), *DRAFTS]
        cache = ["--prompt-cache", tmp_path / "state.h5", "-tp", shards]
        reply = dsv4.generate(*flags, *cache, ranks=ranks)
        assert reply.pop("cached_tokens") == cached and reply == dsv4.generate(*flags)


@pytest.mark.parametrize(
    ("flags", "ranks", "message"),
    [
        (["-tp", 3], 3, "use -tp 2 or less"),
        (["-tp", 2], 3, "need a multiple of 2 ranks, but the job has 3"),
        (["-dp", 2], 2, "generate has one sequence"),
        (["-tp", 2, "--split", "3,3"], 2, "is for 2 stages, but the job has 1"),
        (["-tp", 2, "--transport", "nccl"], 2, "do not both have a GPU"),
    ],
)
def test_a_grid_that_cannot_be(dsv4, flags, ranks, message):
    assert message in dsv4.run(*flags, ranks=ranks).error()


def test_unlike_gpus_are_refused_before_loading(emu):
    rank = [emu.program, "-tp", 2]
    command = ["mpirun", "-np", 1, *rank, ":", "-np", 1, "env", "DSV4_EMU_ARCHITECTURE=80", *rank]
    assert "their GPUs are sm_90 and sm_80" in finish(emu.launch(command)).error()


def test_shards_with_other_arithmetic_are_refused(dsv4):
    outcome = dsv4.run_each(["-tp", 2], ["--backend", "ref"])
    assert "must give the same bits" in outcome.error()


def test_as_many_shards_as_can_be(dsv4, models, prompt):
    outcome = dsv4.run("score", "-m", models["mtp"], *prompt(9), "-tp", 0, ranks=6)
    assert "the ranks are 2 stages x 3 shards" in outcome.succeeded().stderr


@pytest.mark.cases(quick=1)
@pytest.mark.parametrize("transport", ["auto", "mpi"])
@pytest.mark.parametrize("rank", [1, 0])
def test_a_stopped_shard_is_named(dsv4, tiny, rank, transport):
    flags = ["-n", 100000, "--ignore-eos", "--timeout", 2, "--transport", transport]
    job = dsv4.start(*tiny, *flags, "-tp", 2, ranks=2)
    wait_for_output(job)
    os.kill(rank_process(job, rank), signal.SIGSTOP)
    assert f"error: rank {rank} on " in finish(job, timeout=60).error(status=1)


def test_a_signal_to_a_shard_stops_in_good_order(dsv4, tiny):
    job = dsv4.start(*tiny, "-n", 100000, "--ignore-eos", "-tp", 2, ranks=2)
    wait_for_output(job)
    os.kill(rank_process(job, 1), signal.SIGUSR1)
    assert finish(job).status == 75


def with_faulty_attach(dsv4, build_dir, fault, *args):
    command = [dsv4.program, *args, "-tp", 2]
    library = build_dir / "tests" / "unit" / "libfaulty_attach.so"
    faulty = ["env", f"LD_PRELOAD={library}", f"FAULTY_ATTACH={fault}", *command]
    return finish(dsv4.launch(["mpirun", "-np", 1, *command, ":", "-np", 1, *faulty]))


def shared_segments():
    return [line.split()[1] for line in Path("/proc/sysvipc/shm").read_text().splitlines()]


def test_a_shard_killed_while_starting_leaves_no_memory(dsv4, build_dir, tiny):
    outcome = with_faulty_attach(dsv4, build_dir, "kill", "score", *tiny)
    (segment,) = re.findall(r"attaching segment (\d+)", outcome.stderr)
    assert outcome.status != 0
    # mpirun kills the other rank but does not wait for it, so that may still be attached.
    wait_for(lambda: segment not in shared_segments(), "the segment to be freed", seconds=10)


def test_shards_that_see_different_memory_gather_by_mpi(dsv4, build_dir):
    document, _ = findings(with_faulty_attach(dsv4, build_dir, "other", "check", "--json"))
    assert document["logits"]["same_as_one_rank"] is True
    assert [rank["gathers_by"] for rank in document["ranks"]] == ["MPI", "MPI"]


def test_check_knows_the_grid(dsv4):
    document, _ = findings(dsv4.run("check", "--json", "-tp", 2, "-dp", 2, ranks=4))
    assert document["logits"]["same_as_one_rank"] is True
    places = [(rank["replica"], rank["stage"], rank["shard"]) for rank in document["ranks"]]
    assert places == [(0, 0, 0), (0, 0, 1), (1, 0, 0), (1, 0, 1)]
    assert all(r["gather_ns"] > 0 and r["gathers_by"] == "shared memory" for r in document["ranks"])


@pytest.mark.slow
def test_eight_shards_at_the_true_widths(dsv4, prompt):
    """They take little more memory together than one rank."""

    def run(ranks):
        model = ["--synthetic", "v4-flash", "--layers", 3, "--experts", 64, "-tp", ranks]
        flags = [*model, *prompt(24), "-n", 1000, "--ignore-eos", "-t", 1]
        job = dsv4.start(*flags, ranks=ranks)
        wait_for_output(job)
        processes = [rank_process(job, r) for r in range(ranks)] if ranks > 1 else [job.pid]
        texts = [Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in processes]
        os.kill(processes[0], signal.SIGUSR1)
        assert finish(job).status == 75
        memory = sum(int(re.search(r"Pss:\s+(\d+)", text)[1]) for text in texts)
        return dsv4.score(*model, *prompt(24), ranks=ranks, timeout=600), memory

    (one, alone), (eight, together) = run(1), run(8)
    print(f"kB on one rank: {alone}; on eight: {together}")
    assert eight == one and together <= 1.2 * alone
