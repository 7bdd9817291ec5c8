"""gpu-check, with the emulator or with scripts in place of a card."""

import json
import os
import shlex
import signal
import subprocess
from pathlib import Path

import h5py
import pytest
from harness import ROOT, STORED, Outcome, wait_for, write_script

slow = pytest.mark.slow
PROGRAMS = ["rank", "kernel-tests", "gpu-bench", "drafters-tests", "v41-tests"]
CARD = {"name": "a script", "count": 1, "free_bytes": 8e10}
LIMITS = {"bandwidth": 3e12, "mma_flops": 6e14}


class Check:
    def __init__(self, dsv4, emulator):
        self.dsv4, self.build = dsv4, emulator.parent
        self.output = dsv4.scratch / "the results"

    def start(self, *stages, flags=(), **settings):
        command = [self.build / "gpu-check", "--emulator", self.build, "-o", self.output, *flags]
        command += [word for stage in stages for word in ("--stage", stage)]
        return self.dsv4.launch(command, env=settings)

    def finish(self, process):
        stdout, stderr = process.communicate(timeout=7200)
        assert b"Sanitizer" not in stderr and b"runtime error" not in stderr, stderr
        saved = self.output / "gpu-check.json"
        self.results = json.loads(saved.read_text()) if saved.exists() else {"stages": []}
        self.stages = {stage["name"]: stage for stage in self.results["stages"]}
        return Outcome(process.returncode, stdout.decode(), stdout.decode() + stderr.decode())

    def run(self, *stages, **options):
        return self.finish(self.start(*stages, **options))

    def failures(self):
        checks = [check for stage in self.stages.values() for check in stage["checks"]]
        return {check["name"]: check["seen"] for check in checks if not check["passed"]}

    def scripted(self, **scripts):
        """The flags for a card whose programs are these scripts, and otherwise succeed."""
        folder = self.dsv4.scratch / "scripts"
        folder.mkdir()
        card, limits = (shlex.quote(json.dumps(answer)) for answer in (CARD, LIMITS))
        scripts = {"gpu_bench": f'[ "$2" = card ] && echo {card} || echo {limits}'} | scripts
        for name in PROGRAMS:
            script = scripts.get(name.replace("-", "_"), "true")
            write_script(folder / f"dsv4-{name}-emu", f"#!/bin/sh\n{script}\n")
        return ["--emulator", folder]


@pytest.fixture
def check(dsv4, emulator):
    return Check(dsv4, emulator)


def test_without_a_gpu(check):
    outcome = check.run(DSV4_EMU_GPUS="0")
    assert outcome.status == 77 and "no GPU is visible" in outcome.stderr
    assert not check.output.exists()


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"DSV4_EMU_FAULT": "busy"}, "cannot be used"),
        ({"DSV4_EMU_FAULT": "image"}, "CMAKE_CUDA_ARCHITECTURES"),
        ({"DSV4_EMU_DRIVER": "11080"}, "driver is for CUDA 11.8"),
    ],
)
def test_a_card_that_cannot_be_used_is_a_failure(check, setting, message):
    outcome = check.run(**setting)
    assert outcome.status == 1 and message in outcome.stderr


def test_bad_input(check, tmp_path):
    assert "not 'sped'" in check.run("sped").error()
    assert f"{tmp_path}/v4-tiny" in check.run(flags=["--fixtures", tmp_path]).error()
    check.output.mkdir()
    (check.output / "gpu-check.json").write_text('{"stages": []}')
    assert "gpu-check.json" in check.run("torch").error()


def test_a_run_that_checks_nothing_does_not_pass(check):
    assert check.run("fixtures").status == 77
    assert check.stages["fixtures"]["result"] == "skipped"


def key_paths(value):
    if isinstance(value, list):
        return set().union(*map(key_paths, value))
    items = value.items() if isinstance(value, dict) else []
    return {(key, *rest) for key, inner in items for rest in {()} | key_paths(inner)}


def hanging(pids):
    return f"trap '' TERM; echo $$ >>{shlex.quote(str(pids))}; exec sleep 600"


def have_ended(pids):
    stats = [Path(f"/proc/{pid}/stat") for pid in pids.read_text().split()]
    return not any(stat.exists() and ") Z" not in stat.read_text() for stat in stats)


def test_a_stage_that_hangs_is_ended_and_the_next_runs(check, tmp_path):
    flags = check.scripted(kernel_tests=hanging(tmp_path / "pids"), rank='touch "$RAN"')
    outcome = check.run(
        "kernels", "speed", flags=[*flags, "--time-limit", 15], RAN=str(tmp_path / "ran")
    )
    assert outcome.status == 1 and check.failures()["products"] == "out of time"
    assert (tmp_path / "ran").exists() and check.results["finished"]
    wait_for(lambda: have_ended(tmp_path / "pids"), "the jobs' end")


def test_a_signal_ends_the_jobs_and_leaves_the_results(check, tmp_path):
    process = check.start(flags=check.scripted(kernel_tests=hanging(tmp_path / "pids")))
    wait_for((tmp_path / "pids").exists, "a job")
    process.send_signal(signal.SIGINT)
    assert check.finish(process).status == 75
    assert list(check.stages) == ["kernels"] and not check.results["finished"]
    assert not list(tmp_path.glob("*/gpu-check-*"))
    wait_for(lambda: have_ended(tmp_path / "pids"), "the jobs' end")


def test_speeds_are_scaled_to_the_whole_model(check, tmp_path):
    """A scripted test takes 2 ms, and 1 ms more for each layer. v4-mini has 64."""
    tests = [(6, 0, 4, 1), (9, 0, 4, 1), (0, 2, 4, 1), (0, 2, 8, 1), (0, 2, 4, 2)]
    rows = [
        {
            "n_prompt": p,
            "n_gen": n,
            "n_depth": d,
            "n_parallel": s,
            "n_ubatch": 512,
            "samples_ns": [9e9, "T"],
        }
        for p, n, d, s in tests
    ]
    (tmp_path / "rows").write_text("".join(json.dumps(row) + "\n" for row in rows))
    script = f'sed "s/\\"T\\"/$(($7 + 2))000000/g" {shlex.quote(str(tmp_path / "rows"))}'
    check.run("speed", flags=check.scripted(rank=script)).succeeded()
    figures = check.stages["speed"]["figures"]
    decode = figures["tests"][2]
    assert (decode["measured_ts"], decode["scaled_ts"]) == pytest.approx(
        (2 / 7e-3, 2 / 66e-3), 1e-5
    )
    assert figures["headline"]["prefill_ts"] == pytest.approx(9 / 66e-3, 1e-5)
    assert figures["headline"]["six_token_step"] == pytest.approx(2, 1e-5)

    write_script(tmp_path / "scripts" / "dsv4-rank-emu", f"#!/bin/sh\n{script} | head -n 3; exit 1")
    assert check.run("speed", flags=["--emulator", tmp_path / "scripts"]).status == 1
    headline = check.stages["speed"]["figures"]["headline"]
    assert headline["decode_ts"] == decode["scaled_ts"] and headline["far_depth_ratio"] is None

    # bench reckons the least time of the same test from what its rank really holds.
    flags = ["--synthetic", "v4-mini", "-p", 0, "-n", 2, "-r", 1, "--h5", tmp_path / "b.h5"]
    (real,) = check.dsv4.run("bench", *flags, "-o", "json").json()
    with h5py.File(tmp_path / "b.h5") as file:
        read = (
            real["bandwidth_share"]
            * real["avg_ns"]
            * 1e-9
            * file["ranks/0"].attrs["bandwidth_alone"]
        )
    assert decode["bandwidth_share"] == pytest.approx(read / LIMITS["bandwidth"] / 66e-3, 1e-3)


def test_kernels_are_timed_within_their_graph(check, tmp_path):
    outcome = check.run("profile", DSV4_EMU_LOG=str(tmp_path / "counts")).succeeded()
    steps = check.stages["profile"]["figures"]["steps"]
    assert [step["tokens"] for step in steps] == [1, 8, 9]
    # Of the three layers one has an indexer, which at this depth picks everything.
    assert sum(kernel["calls"] for kernel in steps[0]["kernels"]) == 1 + 3 * 10 + 1 + 1 + 2
    assert max(kernel["us"] for kernel in steps[0]["kernels"]) > 0
    assert "split_attention" in outcome.stdout
    assert json.loads((tmp_path / "counts").read_text().splitlines()[-1])["replays"] > 0


@slow
@pytest.mark.parametrize("cards", [1, 2])
def test_nccl_on_one_card_or_two(check, cards):
    check.run("nccl", DSV4_EMU_GPUS=str(cards)).succeeded()
    assert ("one card" in check.stages["nccl"]["summary"]) == (cards == 1)
    stored = json.loads((STORED / "gpu-check-1.json").read_text())
    assert ("stages", "checks", "seen") in key_paths(stored) <= key_paths(check.results)


@pytest.mark.cases(quick=0, full=2)
@pytest.mark.parametrize(
    ("settings", "stage", "sign"),
    [
        ({"FAULT": "mma"}, "kernels", "tensor-core kernels"),
        ({"FAULT": "mma"}, "toy", "-plain"),
        ({"FAULT": "shuffle"}, "kernels", "FAILED"),
        ({"FAULT": "idle"}, "kernels", "FAILED"),
        ({"FAULT": "idle"}, "fixtures", ""),
        ({"FAULT": "no-barrier"}, "kernels", ""),
        ({"FAULT": "no-await"}, "kernels", "tensor-core kernels"),
        ({"FAULT": "no-wait"}, "kernels", ""),
        ({"FAULT": "replay"}, "bits", "it differs"),
        ({"LAUNCHES": "40"}, "speed", "status 1"),
        ({"LAUNCHES": "40"}, "profile", "status 1"),
        ({"NCCL_FAULT": "connect"}, "nccl", "status 1"),
        ({"NCCL_FAULT": "damage", "NCCL_MESSAGE": "2"}, "nccl", "it differs"),
        ({"NCCL_FAULT": "stall", "NCCL_MESSAGE": "2"}, "nccl", "status 1"),
        ({"NCCL_FAULT": "error", "NCCL_MESSAGE": "2"}, "nccl", "status 1"),
    ],
    ids=lambda value: next(iter(value.values())) if isinstance(value, dict) else value,
)
def test_every_planted_fault_fails(check, settings, stage, sign):
    env = {f"DSV4_EMU_{name}": value for name, value in settings.items()}
    outcome = check.run(stage, flags=["--fixtures", ROOT / "tests" / "data"], **env)
    assert outcome.status == 1 and check.stages[stage]["result"] == "failed", outcome.stderr
    assert any(sign in seen for seen in check.failures().values()), check.failures()


@pytest.mark.cases(quick=0, full=1)
@pytest.mark.parametrize("finds", [False, True])
def test_the_sanitizer_stage_with_a_script_for_the_tool(check, tmp_path, finds):
    """The script runs the real workloads."""
    verdict = '[ "$tool" = racecheck ] && echo "========= a hazard" && exit 1' if finds else ""
    script = f"""#!/bin/sh
        [ "$5" = --version ] && exit
        while [ "${{1#--}}" != "$1" ]; do tool=$2; shift 2; done
        echo "========= COMPUTE-SANITIZER"
        {verdict}
        exec {"true" if finds else ""} "$@"
    """
    write_script(tmp_path / "compute-sanitizer", script)
    outcome = check.run("sanitizer", PATH=f"{tmp_path}:{os.environ['PATH']}")
    assert outcome.status == finds, outcome.stderr
    assert check.failures() == ({"racecheck": "status 1, ========= a hazard"} if finds else {})


@pytest.mark.cases(quick=0, full=1)
@pytest.mark.parametrize("model", ["v4-flash", "v4-pro", "v41-flash"])
def test_the_kernels_at_a_models_shapes(emulator, model):
    """Its products and experts would take the emulator minutes."""
    subprocess.run([emulator.with_name("dsv4-kernel-tests-emu"), f"{model}:rest"], check=True)


def test_the_script_without_a_gpu(tmp_path):
    (tmp_path / "scripts").mkdir()
    (tmp_path / "scripts" / "gpu-check").symlink_to(ROOT / "scripts" / "gpu-check")
    write_script(tmp_path / "nvidia-smi", "#!/bin/sh\necho No devices were found\nexit 6\n")
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    outcome = subprocess.run([tmp_path / "scripts" / "gpu-check"], env=env, capture_output=True)
    assert outcome.returncode == 77 and b"no GPU" in outcome.stderr


@pytest.mark.parametrize(
    ("cards", "wanted"), [("9.0\n8.6\n7.5", "86"), ("12.1", "121"), ("", "80")]
)
def test_the_architecture_to_build_for(tmp_path, cards, wanted):
    write_script(tmp_path / "nvidia-smi", f"#!/bin/sh\necho '{cards}'\n")
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    printed = subprocess.check_output([ROOT / "scripts" / "gpu-architecture", "80"], env=env)
    assert printed.decode() == f"{wanted}\n"
