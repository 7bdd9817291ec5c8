"""Tensor shards on emulated GPUs."""

import json

import pytest
from harness import finish

ONE_GPU = {"DSV4_EMU_GPUS": "1"}
REPLY = ["-n", 5, "--ignore-eos", "--spec-draft-n-min", 1, "--spec-draft-n-max", 1]


@pytest.mark.cases(quick=1, full=4)
@pytest.mark.parametrize(("shards", "stages"), [(2, 2), (3, 1), (4, 1)])
@pytest.mark.parametrize("model", ["v41", "mtp", "dspark"])
def test_by_nccl_in_graphs(emu, models, prompt, tmp_path, model, shards, stages):
    flags = ["generate", "--json", "-m", models[model], *prompt(20), *REPLY, "--logprobs", 2]
    log = tmp_path / "counts.jsonl"
    env = {"DSV4_EMU_LOG": str(log)}
    outcome = emu.run(*flags, "-tp", shards, ranks=shards * stages, env=env, timeout=400)
    assert outcome.succeeded().stderr.count("gathers by NCCL") == shards * stages
    assert outcome.json() == emu.run(*flags).json()
    assert all(json.loads(line)["replays"] > 0 for line in log.read_text().splitlines())


@pytest.mark.cases(quick=1)
@pytest.mark.parametrize("flags", [["--n-cpu-moe", 6], [], ["--precision", "f32"]], ids=str)
def test_on_one_gpu_through_the_host(emu, models, prompt, flags):
    """The prompt is long enough for the wide kernels and the indexer."""
    flags = ["score", "--json", "-m", models["mtp"], *prompt(60), *flags]
    outcome = emu.run(*flags, "-tp", 2, ranks=2, env=ONE_GPU, timeout=400)
    assert "gathers by shared memory" in outcome.stderr
    assert outcome.json() == emu.run(*flags).json()


@pytest.mark.cases(quick=1)
@pytest.mark.parametrize(
    ("env", "reason"),
    [
        ({"DSV4_EMU_NCCL_FAULT": "damage"}, "has damaged a test message"),
        ({"DSV4_EMU_NCCL_FAULT": "connect"}, "has failed: system error"),
        ({"DSV4_NCCL_LIBRARY": "/nonexistent"}, "cannot load NCCL"),
    ],
)
def test_without_nccl_they_gather_through_the_host(emu, models, prompt, env, reason):
    flags = ["score", "--json", "-m", models["mtp"], *prompt(3)]
    outcome = emu.run(*flags, "-tp", 2, ranks=2, env=env)
    assert "gather through host memory" in outcome.stderr and reason in outcome.stderr
    assert outcome.json() == emu.run(*flags).json()


@pytest.mark.cases(quick=1)
@pytest.mark.parametrize("message", [9, 0])
def test_a_gather_that_stalls_ends_the_job(emu, models, prompt, message):
    env = {"DSV4_EMU_NCCL_FAULT": "stall", "DSV4_EMU_NCCL_MESSAGE": str(message)}
    flags = ["score", "-m", models["mtp"], *prompt(3), "-tp", 2, "--timeout", 1]
    outcome = emu.run(*flags, ranks=2, env=env)
    assert "the NCCL gather of ranks 0 to 1 does not answer" in outcome.error(status=1)


def test_a_shard_without_a_gpu_is_refused(emu):
    command = [emu.program, "-tp", 2]
    words = ["mpirun", "-np", 1, *command, ":", "-np", 1, *command, "--backend", "cpu"]
    assert "only rank 0 has a GPU" in finish(emu.launch(words)).error()
