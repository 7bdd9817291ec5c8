"""dsv4-rank in a real Slurm's steps, scripts and shells, and what reaches srun's stdout."""

import shlex

import pytest
from harness import finish, wait_for
from slurm_daemons import PLAIN_SRUN
from terminals import SAFE, SAYING_UNSAFE, UNSAFE, has_controls, on_terminal

SUM = "47 + 38 = 85."
UNCONNECTED = "srun started 2 ranks, but MPI sees one"


@pytest.fixture
def terminal(slurm):
    return lambda *command, **options: on_terminal(
        lambda words: slurm.launch(*words), *command, **options
    )


def test_ranks_that_cannot_connect_end_with_one_message(slurm, dsv4):
    outcome = finish(slurm.launch("srun", "-K1", "-N2", dsv4.program))
    assert outcome.status != 0 and outcome.stdout == ""
    messages = [line for line in outcome.stderr.splitlines() if "MPI" in line]
    assert len(messages) == 1, outcome.stderr
    assert messages[0].startswith(f"dsv4: error: {UNCONNECTED}")


def test_a_lone_rank_runs_in_an_interactive_shell(terminal, dsv4):
    shell = ["srun", "-n2", "--pty", "sh", "-c"]
    assert SUM in terminal(*shell, '[ $SLURM_PROCID = 1 ] || "$0" -t 1; true', dsv4.program)


@pytest.mark.slow
def test_what_else_is_started_from_an_interactive_shell(slurm, terminal, dsv4, launcher, tmp_path):
    rank, run = shlex.quote(str(dsv4.program)), shlex.quote(str(launcher))

    def typed(line):
        return terminal("srun", "-n2", "--pty", "sh", "-c", f"[ $SLURM_PROCID = 1 ] || {line}; :")

    assert typed(f"setsid -w {rank}").count(SUM) == 1
    assert typed(f"mpirun -np 1 {rank}").count(SUM) == 1
    assert typed(f"{run} run").count(SUM) == 1
    nested = typed(f"srun --overlap -n2 {rank}")
    assert nested.count(UNCONNECTED) == 1 and SUM not in nested
    assert "run it alone" in typed(f"srun --overlap -n2 {run} run")

    # The job inherits the variables of the shell's step.
    script = f"{rank} && {run} run && mpirun -np 1 {rank} && echo done"
    # In one file, mpirun may put a line of stderr in the middle of a reply.
    files = ["-o", str(tmp_path / "log"), "-e", str(tmp_path / "errors")]
    typed(shlex.join(["sbatch", "-n2", *files, "--wrap", script]))
    wait_for((tmp_path / "log").exists, "the job")
    slurm.wait_until_idle()
    log = (tmp_path / "log").read_text()
    assert log.count(SUM) == 3 and log.endswith("done\n")


def test_dsv4_run_sees_where_srun_s_output_goes(slurm, terminal, launcher):
    run = ["salloc", "--quiet", "-N2", launcher, "run", *SAYING_UNSAFE]
    shown = terminal(*run)
    assert SAFE in shown and not has_controls(shown)
    with open("/dev/full", "w") as full:
        job = slurm.launch(*run, stdout=full)
    assert b"No space left on device" in job.communicate(timeout=120)[1] and job.returncode == 1


@pytest.mark.slow
def test_controls_are_kept_only_where_no_terminal_can_be(slurm, terminal, dsv4, launcher, tmp_path):
    srun = [*PLAIN_SRUN, "-N2", dsv4.program, *SAYING_UNSAFE]
    remote = ["mpirun", "-H", "n2", dsv4.program, *SAYING_UNSAFE]
    for command in (srun, remote):
        shown = terminal(*command)
        assert SAFE in shown and not has_controls(shown) and "were left out" in shown
    run = ["salloc", "--quiet", "-N2", launcher, "run", *SAYING_UNSAFE]
    remote_run = [launcher, "run", "-H", "n2:1", *SAYING_UNSAFE]
    for command in (["env", "DSV4_RAW_OUTPUT=1", *srun], run, remote_run):
        assert UNSAFE in finish(slurm.launch(*command)).succeeded().stdout

    line = shlex.join(map(str, srun))
    slurm.call("sbatch", "-N2", "-o", tmp_path / "out", "-e", "/dev/null", "--wrap", line)
    slurm.wait_until_idle()
    assert UNSAFE.encode() in (tmp_path / "out").read_bytes()
