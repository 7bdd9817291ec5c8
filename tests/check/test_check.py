"""dsv4-rank check names the faults that are planted.

Tests run side by side, so any check here may also find a busy core or a slow rank.
"""

import json
import os
import shutil
import signal
import subprocess

import pytest
from harness import OF_A_BUSY_MACHINE, TINY_V41, findings, finish, wait_for_line

CPUS = sorted(os.sched_getaffinity(0))
two_cpus = pytest.mark.skipif(len(CPUS) < 2, reason="needs two CPUs")


def check_each(dsv4, *commands, flags=(), **options):
    """One rank for each command, which ends in its program."""
    tail = ["check", "--json", "-t", 1, *flags]
    words = [word for command in commands for word in (":", "-np", 1, *command, *tail)]
    return finish(dsv4.launch(["mpirun", *words[1:]], **options), timeout=600)


def test_a_sound_job(dsv4):
    env = {"NCCL_DEBUG": "WARN", "DSV4_API_KEY": "hidden", "UNRELATED": "hidden"}
    env["SLURM_EXPORT_ENV"] = "ALL,HF_TOKEN=hidden"
    outcome = dsv4.run("check", "--json", "-t", 1, "--split", "1,4,2", ranks=3, env=env)
    document, problems = findings(outcome)
    assert set(problems) <= OF_A_BUSY_MACHINE
    assert (document["format"], document["format_version"]) == ("dsv4-check", 1)
    assert [rank["layers"] for rank in document["ranks"]] == [1, 4, 2]
    logits = document["logits"]
    assert logits["same_as_one_rank"] is True
    for rank in document["ranks"]:
        assert rank["kernels_pass"] and rank["logits_sha256"] == logits["sha256"]
        assert 1e7 < rank["bandwidth"] <= rank["bandwidth_alone"] < 1e12
        assert rank["environment"]["NCCL_DEBUG"] == "WARN"
    assert "hidden" not in outcome.stdout
    assert [(link["from"], link["to"]) for link in document["links"]] == [(0, 1), (1, 2), (2, 0)]


@two_cpus
def test_the_tables_name_ranks_that_are_pinned(dsv4):
    """As a plain `mpirun -np 2` leaves them."""
    words = [[":", "-np", 1, "taskset", "-c", cpu, dsv4.program, "check"] for cpu in CPUS[:2]]
    outcome = finish(dsv4.launch(["mpirun", *words[0][1:], *words[1]]))
    assert "pinned" in outcome.error(status=1)
    ranks, links, verdicts, problem, *_ = outcome.stdout.split("\n\n")
    assert ranks.split()[:6] == ["rank", "host", "device", "UUID", "CPUs", "binding"]
    assert ranks.count("(pinned)") == 2 and len(links.splitlines()) == 3
    assert "2 of 2 ranks pass" in verdicts and "the same bits as one rank" in verdicts
    assert f"is pinned to one core (CPU {CPUS[0]}); likewise rank 1" in problem
    assert "--bind-to none" in problem


@two_cpus
def test_a_rank_that_shares_its_core_with_a_busy_process(dsv4):
    on = [["taskset", "-c", str(cpu)] for cpu in CPUS[:2]]
    with subprocess.Popen([*on[1], "sh", "-c", "while :; do :; done"]) as busy:
        try:
            outcome = check_each(dsv4, [*on[0], dsv4.program], [*on[1], dsv4.program])
        finally:
            busy.kill()
    document, problems = findings(outcome)
    assert 1 in problems["busy-core"]["ranks"] and document["ranks"][1]["cpu_share"] < 0.7


def test_mixed_builds(dsv4, tmp_path):
    other = shutil.copy(dsv4.program, tmp_path / "other")
    with open(other, "ab") as file:
        file.write(b"\0")
    document, problems = findings(check_each(dsv4, [dsv4.program], [other]))
    assert problems["mixed-builds"]["ranks"] == [1]

    commit = document["ranks"][0]["build"]["commit"].encode()
    other.write_bytes(other.read_bytes().replace(commit, b"z" * len(commit)))
    if commit in dsv4.program.read_bytes():  # unless the compiler has made it part of the code
        assert "built from commit zzz" in check_each(dsv4, [dsv4.program], [other]).error(status=1)


def test_a_link_that_damages_logits(dsv4, build_dir):
    library = build_dir / "tests" / "unit" / "libcorrupt_logits.so"
    faulty = ["env", f"LD_PRELOAD={library}", "CORRUPT_LOGITS=0 6 1024", dsv4.program]
    document, problems = findings(check_each(dsv4, [dsv4.program], faulty))
    assert set(problems) - OF_A_BUSY_MACHINE == {"wrong-logits"}
    assert document["logits"]["same_as_one_rank"] is False


def test_a_model_of_the_users(dsv4):
    document, problems = findings(dsv4.run("check", "--json", "-m", TINY_V41, "-t", 1, ranks=2))
    assert set(problems) <= OF_A_BUSY_MACHINE and document["logits"]["model"] == str(TINY_V41)


def rates_at(plan, saved, flags, factor=1, only=None):
    """The predicted rates, if all that was measured, or `only` some curves, took so much longer."""
    document = json.loads(saved.read_text())
    for link in document["links"]:
        link.update(latency_ns=link["latency_ns"] * factor, bandwidth=link["bandwidth"] / factor)
    for rank in document["ranks"]:
        for name, curve in rank["speeds"].items():
            if only is None or name in only:
                curve.update(seconds=[each * factor for each in curve["seconds"]])
                curve.update(alone=curve["alone"] * factor)
            else:
                curve.update(seconds=[1e-18] * len(curve["seconds"]), alone=1e-18)
    changed = saved.with_name("changed.json")
    changed.write_text(json.dumps(document))
    (row,) = plan.run("--check", changed, *flags, "--json").json()["predictions"]
    return [row[key] for key in ("one_sequence_ts", "many_sequences_ts", "prompt_ts")]


@pytest.mark.release
def test_saved_speeds_give_predictions_for_a_gguf_file(dsv4, plan, external_data, tmp_path):
    model = external_data / "v4-gguf" / "model.gguf"
    saved = tmp_path / "check.json"
    findings(dsv4.run("check", "--json", "-m", model, "--save", saved, ranks=2, timeout=600))
    rates, slower = (rates_at(plan, saved, ["-m", model, "--ranks", 2], each) for each in (1, 4))
    assert 0 < rates[0] < rates[1] and [4 * each for each in slower] == pytest.approx(rates, 1e-3)


@pytest.mark.slow
def test_saved_speeds_give_predictions(dsv4, plan, tmp_path):
    saved = tmp_path / "check.json"
    findings(dsv4.run("check", "--json", "--save", saved, timeout=600))
    model = ["--synthetic", "v4-flash", "--layers", 1, "--experts", 6]
    speeds = json.loads(saved.read_text())["ranks"][0]["speeds"]
    # Attention's time is a line through two of the curves.
    parts = {name: [name] for name in speeds if name != "window"}
    parts["attention"].append("window")
    seconds = {name: 1 / rates_at(plan, saved, model, only=only)[0] for name, only in parts.items()}
    assert seconds["FP4"] == pytest.approx(6 * 3 * 2048 * 4096 * speeds["FP4"]["alone"], 1e-3)
    assert 1 / rates_at(plan, saved, model)[0] == pytest.approx(sum(seconds.values()), 1e-3)


@pytest.mark.cases(quick=0, full=1)
@pytest.mark.parametrize(("gpus", "kinds"), [(2, set()), (1, {"shared-gpu"})])
def test_emulated_gpus(emu, gpus, kinds):
    outcome = check_each(emu, [emu.program], [emu.program], env={"DSV4_EMU_GPUS": str(gpus)})
    document, problems = findings(outcome)
    assert set(problems) - OF_A_BUSY_MACHINE == kinds
    assert len({rank["uuid"] for rank in document["ranks"]}) == gpus
    assert ("NCCL" in document["links"][0]["transport"]) == (gpus == 2)
    assert document["logits"]["same_as_one_rank"] is True


@pytest.mark.release
def test_gpus_without_nccl(emu):
    env = {"DSV4_NCCL_LIBRARY": "/nonexistent"}
    _, problems = findings(check_each(emu, [emu.program], [emu.program], env=env))
    assert problems["no-nccl"]["ranks"] == [0]
    assert "cannot load NCCL" in problems["no-nccl"]["message"]


@pytest.mark.release
def test_a_gpu_with_wrong_tensor_cores(emu):
    outcome = check_each(emu, [emu.program], ["env", "DSV4_EMU_FAULT=mma", emu.program])
    assert findings(outcome)[1]["wrong-kernels"]["ranks"] == [1]


def test_a_file_that_cannot_be_saved_is_refused_at_once(dsv4, tmp_path):
    outcome = dsv4.run("check", "--save", tmp_path / "missing" / "check.json")
    assert "cannot create" in outcome.error() and "layers" not in outcome.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--synthetic", "v4-pro", "--split", "60,2"], "adds up to 62"),
        (["--split", "2,x"], "not '2,x'"),
    ],
)
def test_a_bad_layout_is_refused_before_the_lone_run(dsv4, flags, message):
    outcome = dsv4.run("check", *flags, ranks=2)
    assert message in outcome.error() and "whole model" not in outcome.stderr


def test_a_signal_stops_it(dsv4, tmp_path):
    job = dsv4.start("check", "--save", tmp_path / "check.json")
    wait_for_line(job, "rank 0 on")
    job.send_signal(signal.SIGUSR1)
    assert finish(job).status == 75 and not list(tmp_path.glob("check.json*"))
