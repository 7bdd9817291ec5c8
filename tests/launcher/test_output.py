"""How results and the log reach a terminal, a pipe, or a file that cannot take them."""

import json
import os
import shlex
import signal
import subprocess

import pytest
from harness import finish, streaming_flags, wait_for, write_script
from terminals import SAFE, SAYING_UNSAFE, UNSAFE, has_controls, on_terminal

FULL = "cannot write to standard output: No space left on device"


@pytest.fixture
def programs(build_dir):
    rank = build_dir / "dsv4-rank"
    return {
        "alone": [rank],
        "mpirun": ["mpirun", *streaming_flags(), "-np", 2, rank],
        "run": [build_dir / "dsv4", "run", "-np", 2],
    }


@pytest.fixture
def scripted(build_dir, tmp_path):
    """The command for a job that is a shell script in place of mpirun."""

    def command(script):
        write_script(tmp_path / "starter", f'#!/bin/sh\n[ "$1" = --version ] && exit\n{script}\n')
        return [build_dir / "dsv4", "run", "--starter", tmp_path / "starter"]

    return command


def redirected(dsv4, redirection, *command, **options):
    return finish(dsv4.launch(["sh", "-c", f'exec "$@" {redirection}', "sh", *command], **options))


@pytest.mark.parametrize("way", ["alone", "mpirun", "run"])
def test_a_terminal_gets_the_reply_whole_and_without_controls(dsv4, programs, tmp_path, way):
    command = [*programs[way], *SAYING_UNSAFE]
    piped = finish(dsv4.launch(command)).succeeded().stdout
    assert UNSAFE in piped
    shown = on_terminal(dsv4.launch, *command, "--prompt-cache", tmp_path / "state")
    assert piped.replace(UNSAFE, SAFE) in shown
    assert "now has the state" in shown and not has_controls(shown)


def test_a_rank_s_own_redirection_counts_under_mpirun(dsv4, programs, tmp_path):
    rank = ["sh", "-c", f'"$@" | cat >{tmp_path}/out', "sh", *programs["alone"], *SAYING_UNSAFE]
    on_terminal(dsv4.launch, "mpirun", "-np", 1, *rank)
    assert UNSAFE.encode() in (tmp_path / "out").read_bytes()


def test_the_log_does_not_cut_a_json_document(dsv4, programs):
    bench = ["bench", "-t", 1, "-p", "1,2", "-n", 0, "-r", 1, "-o", "json"]
    lines = on_terminal(dsv4.launch, *programs["alone"], *bench).split("\n")
    results = [line for line in lines if not line.startswith("dsv4: ")]
    assert "}," in results and len(json.loads("".join(results))) == 2


def test_under_open_mpi_5_the_log_lets_the_reply_go_first(dsv4, tmp_path):
    out, log = tmp_path / "out", tmp_path / "log"
    env = {"PRTE_LAUNCHED": "1"}
    redirected(dsv4, f">{out} 2>{log}", dsv4.program, *SAYING_UNSAFE, env=env).succeeded()
    assert log.stat().st_mtime - out.stat().st_mtime > 0.15 and UNSAFE.encode() in out.read_bytes()


def test_json_has_its_controls_as_escapes(dsv4, programs):
    shown = on_terminal(dsv4.launch, *programs["alone"], *SAYING_UNSAFE, "--json")
    [line] = [line for line in shown.split("\n") if line.startswith("{")]
    assert UNSAFE in json.loads(line)["reasoning"] and not has_controls(shown)


def test_a_message_quotes_text_on_one_line_and_without_controls(dsv4, build_dir):
    name = os.fsdecode(b"a\x1b[2J\xc2\x9b\x9b\ndsv4: error: \xc3\xa9")
    outcome = finish(dsv4.launch([build_dir / "dsv4", "tokenize", "-f", name]))
    assert r"a\x1b[2J\xc2\x9b\x9b\ndsv4: error: é" in outcome.error()


@pytest.mark.slow
def test_other_commands_spare_the_terminal_too(dsv4, build_dir, tmp_path):
    model = tmp_path / f"model{UNSAFE}"
    model.symlink_to(build_dir / "toy-model")
    bench = ["bench", "-m", model, "-t", 1, "-p", 1, "-n", 0, "-r", 1, "-o", "csv"]
    shown = on_terminal(dsv4.launch, dsv4.program, *bench)
    assert f"model{SAFE}" in shown and not has_controls(shown)

    word = UNSAFE + "'\\"
    line = on_terminal(dsv4.launch, build_dir / "dsv4", "run", "--dry-run", "-p", word)
    last_word = subprocess.check_output(["bash", "-c", f'set -- {line}printf %s "${{!#}}"'])
    assert last_word.decode() == word and not has_controls(line)


def test_the_log_waits_for_the_end_of_a_reply(dsv4, scripted):
    pieces = [r"printf 'one \302'", r"printf 'dsv4: \033note\n' >&2", r"printf '\233two\nthree'"]
    shown = on_terminal(dsv4.launch, *scripted("; sleep 0.1; ".join(pieces)))
    assert shown == "one two\nthree\ndsv4: note\n"


@pytest.mark.slow
def test_the_log_of_a_stuck_job_is_shown(dsv4, scripted):
    script = "printf one; sleep 0.5; echo 'dsv4: stuck' >&2; sleep 7; echo two"
    assert on_terminal(dsv4.launch, *scripted(script)) == "one\ndsv4: stuck\ntwo\n"


def test_a_slow_reader_gets_every_byte_and_delays_no_signal(dsv4, scripted, tmp_path):
    data = bytes(range(256)) * 12000
    (tmp_path / "data").write_bytes(data)
    script = "trap 'touch stopped' USR1; echo 'dsv4: up' >&2; head -c 200000 data; touch full\n"
    script += "until [ -e stopped ]; do sleep 0.02; done; tail -c +200001 data; exit 75"
    job = dsv4.launch(scripted(script), cwd=tmp_path)
    wait_for((tmp_path / "full").exists, "the pipe to fill", seconds=20)
    job.send_signal(signal.SIGINT)
    wait_for((tmp_path / "stopped").exists, "the signal to be passed on", seconds=20)
    assert job.communicate(timeout=60)[0] == data and job.returncode == 75


def test_a_full_disk_ends_a_long_reply(dsv4, programs, tiny):
    outcome = redirected(dsv4, ">/dev/full", *programs["run"], *tiny, "-n", 100000, "--ignore-eos")
    assert FULL in outcome.error(status=1) and "stopped by a signal after" in outcome.stderr


@pytest.mark.parametrize(
    "line",
    [
        "run --json",
        pytest.param("run score -p Hello", marks=pytest.mark.slow),
        pytest.param("run bench -p 1 -n 0 -r 1", marks=pytest.mark.slow),
        pytest.param("run check", marks=pytest.mark.slow),
        pytest.param("run generate --help", marks=pytest.mark.slow),
        "run --dry-run",
        "plan --gpus 80G",
        "submit --dry-run generate",
    ],
)
def test_every_command_reports_a_full_disk(dsv4, build_dir, line):
    outcome = redirected(dsv4, ">/dev/full", build_dir / "dsv4", *line.split())
    assert outcome.status == 1 and FULL in outcome.stderr


@pytest.mark.slow
def test_a_sweep_ends_at_a_full_disk(dsv4, build_dir, tmp_path):
    flags = ["--ranks", "1,2", "-p", 1, "-n", 0, "-r", 1, "-t", 1]
    outcome = redirected(dsv4, ">/dev/full", build_dir / "dsv4", "sweep", *flags, cwd=tmp_path)
    assert FULL in outcome.error(status=1) and "sweep: 1 rank" not in outcome.stderr
    assert (tmp_path / "sweep" / "report.html").exists()


def test_submit_names_the_job_whose_id_it_cannot_write(dsv4, build_dir, tmp_path):
    write_script(tmp_path / "sbatch", "#!/bin/sh\necho Submitted batch job 12; exit 0\n")
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    outcome = redirected(dsv4, ">/dev/full", build_dir / "dsv4", "submit", "generate", env=env)
    assert f"is queued (Submitted batch job 12): {FULL}" in outcome.error(status=1)


@pytest.mark.parametrize(
    ("setup", "cause"),
    [
        ("exec >&-", "Bad file descriptor"),
        ("ulimit -f 0; exec >out", "File too large"),
        ("mkfifo pipe; exec 3<>pipe >pipe 3<&-", "Broken pipe"),
    ],
)
def test_other_failures_to_write(dsv4, scripted, build_dir, tmp_path, setup, cause):
    for command in (
        scripted("echo results"),
        [build_dir / "dsv4", "tokenize", "-p", "Hello"],
        [dsv4.program, "--version"],
    ):
        line = f"rm -f pipe; {setup}; exec {shlex.join(map(str, command))}"
        outcome = finish(dsv4.launch(["sh", "-c", line], cwd=tmp_path))
        assert outcome.error(status=1).endswith(f"standard output: {cause}")
