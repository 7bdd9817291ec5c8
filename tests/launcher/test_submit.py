"""dsv4 submit's command line, and the scripts against stand-ins for Slurm and the job."""

import os
import shlex
import shutil
import signal
import subprocess

import pytest
from harness import ROOT, finish, wait_for_line, write_script


@pytest.fixture
def submit(dsv4, build_dir, tmp_path):
    (tmp_path / "in").touch()
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "array").write_text("[{}, {}]")

    def run(line):
        command = [build_dir / "dsv4", "submit", "--dry-run", *shlex.split(line)]
        return finish(dsv4.launch(command, cwd=tmp_path))

    return run


@pytest.mark.parametrize(
    ("line", "site", "script", "rest"),
    [
        ("-p batch -W generate -p hi -n 3", "-p batch -W", "generate", "generate -p hi -n 3"),
        ("-N2 --qos batch -- -p --shards", "-N2 --qos batch", "generate", "generate -p=--shards"),
        ("--reboot generate", "--reboot", "generate", "generate"),
        ("--exclusive score --ranks 2 -f in", "--exclusive", "generate", "score --ranks 2 -f in"),
        ("-o log batch -i in -o=out", "-o log", "batch", "-i in -o out"),
        ("batch -i in -o out --shards 3", "--array=0-2", "array", "3 -i in -o out"),
        ("--shards 9 -a 0-8%2 batch -i in -o out", "-a 0-8%2", "array", "9 -i in -o out"),
    ],
)
def test_the_command(submit, build_dir, line, site, script, rest):
    programs = [str(build_dir / "slurm" / f"{script}.sbatch"), str(build_dir / "dsv4")]
    expected = ["sbatch", *site.split(), *programs, *rest.split()]
    assert shlex.split(submit(line).succeeded().stdout) == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-N 2 -p hi", "no mode"),
        ("generat", "did you mean generate?"),
        ("generate --tmep 1", "did you mean --temp?"),
        ("generate --ranks none", "--ranks takes a whole number"),
        ("generate -f :", "write FLAG=:"),
        ("--ranks 2 generate", "--ranks goes after the mode"),
        ("--shards 2 generate", "--shards is for batch"),
        ("batch -i in", "needs -i IN.jsonl and -o OUT.jsonl"),
        ("batch -i absent -o out", "cannot open absent"),
        ("generate -f absent", "cannot open absent"),
        ("score --file -", "--file takes a regular file"),
        ("generate --messages=absent", "cannot open absent"),
        ("generate --tokens data", "--tokens takes a regular file"),
        ("generate -p hi -sysf absent", "cannot open absent"),
        ("-D data batch -i in -o out", "cannot open in"),
        ("-D data batch -i array -o out", "array is a JSON array"),
        ("batch -i in -o absent/out", "cannot write absent/out"),
        ("batch -i /dev/stdin -o out", "-i takes a regular file"),
        ("batch -i . -o out", "-i takes a regular file"),
        ("batch -i in -o .", "-o takes a regular file"),
        ("batch -i in -o ./in", "would both use"),
        ("batch -i in -o out --h5 absent/h5", "cannot write absent/h5"),
        ("batch -i in -o out --deadline soon", "--deadline takes"),
        ("batch -i in -o out --shard 5/2", "from 0 to N-1"),
        ("--shards 2 --array=1-2 batch -i in -o out", "which are 0 to 1"),
        ("--shards 12 -a0,12%3 batch -i in -o out", "which are 0 to 11"),
        ("--array=0-3 batch -i in -o out", "--array needs --shards"),
        ("--shards 2 batch -i in -o out --shard 0/2", "not both"),
    ],
)
def test_mistakes_are_found_before_the_job_waits(submit, line, message):
    assert message in submit(line).error()


def test_a_model_that_only_the_nodes_may_see_gets_a_warning(submit):
    assert "warning" in submit("generate -m absent -p hi").succeeded().stderr
    assert submit("-D absent batch -i absent -o out").succeeded().stderr == ""
    assert submit("generate -p hi").succeeded().stderr == ""


@pytest.fixture
def script(tmp_path):
    """Starts a script around a dsv4 that runs `work`. scontrol prints what it is asked."""
    shutil.copytree(ROOT / "slurm", tmp_path / "slurm")

    def start(name, work, *args, state="RUNNING", **variables):
        write_script(tmp_path / "dsv4", f"#!/bin/bash\n{work}\n")
        write_script(tmp_path / "squeue", f"#!/bin/sh\necho {state}; [ '{state}' ]\n")
        write_script(tmp_path / "sleep", "#!/bin/sh\nexec /bin/sleep 0.1\n")
        write_script(tmp_path / "scontrol", '#!/bin/sh\necho "$@"\n')
        return subprocess.Popen(
            [ROOT / "slurm" / f"{name}.sbatch", "dsv4", *(args or ["-o", "out"])],
            env={"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "7", **variables},
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )

    return start


@pytest.mark.parametrize(
    ("work", "state", "status", "requeued"),
    [
        ("echo line >>out; exit 75", "RUNNING", 75, True),
        ("echo line >>out; exit 75", "", 75, True),
        ("echo reply >>out.resume; exit 75", "RUNNING", 75, True),
        ("""echo '"lines": 10' >out.resume; exit 75""", "RUNNING", 75, True),
        ("touch out.resume; exit 75", "RUNNING", 75, False),
        ("echo line >>out; exit 75", "COMPLETING", 75, False),
        ("echo line >>out; exit 1", "RUNNING", 1, False),
        ("echo line >>out", "RUNNING", 0, False),
    ],
)
def test_only_a_stop_after_progress_is_requeued(script, tmp_path, work, state, status, requeued):
    (tmp_path / "out").touch()
    (tmp_path / "out.resume").write_text("first\n")
    outcome = finish(script("batch", work, state=state))
    assert (outcome.status, outcome.stdout) == (status, "requeue 7\n" * requeued)


def test_making_the_files_is_no_progress(script):
    outcome = finish(script("batch", """touch out; echo '"lines": 0' >out.resume; exit 75"""))
    assert outcome.stdout == "" and "no progress" in outcome.stderr


@pytest.mark.parametrize(("number", "requeued"), [(signal.SIGUSR1, True), (signal.SIGTERM, False)])
def test_the_script_passes_a_signal_on_and_waits(script, number, requeued):
    work = 'trap "sleep 0.2; echo line >out; exit 75" USR1; echo ready >&2'
    job = script("batch", f"{work}; for i in {{1..999}}; do sleep 0.1; done")
    wait_for_line(job, "ready")
    job.send_signal(number)
    outcome = finish(job)
    assert (outcome.status, outcome.stdout) == (75, "requeue 7\n" * requeued)


@pytest.mark.parametrize("commands", range(4))
@pytest.mark.parametrize(("name", "requeued"), [("USR1", True), ("TERM", False)])
def test_a_signal_before_the_script_waits_is_not_lost(script, tmp_path, commands, name, requeued):
    # The script signals itself that many commands after it has started dsv4.
    send = f"until [[ -e ready ]]; do sleep 0.1; done; kill -{name} $$"
    hook = f"trap 'if [[ ${{!:-}} ]] && ((left-- == 0)); then {send}; fi' DEBUG"
    (tmp_path / "hook").write_text(f"unset BASH_ENV; left={commands}; {hook}\n")
    work = 'trap "echo line >out; exit 75" USR1; touch ready; for i in {1..200}; do sleep 0.1; done'
    outcome = finish(script("batch", work, BASH_ENV="hook"))
    assert (outcome.status, outcome.stdout) == (75, "requeue 7\n" * requeued)


def test_a_task_of_an_array_has_its_own_files_and_requeues_only_itself(script):
    work = '[ "$*" = "submit --scripts" ] && exec echo slurm\n'
    work += 'printf "%s|" "$@"; echo line >"my out.03-of-12.jsonl"; exit 75'
    flags = ["12", "-i", "in.jsonl", "-o", "my out.jsonl", "--h5", "v1.0/ids"]
    job = script("array", work, *flags, SLURM_ARRAY_JOB_ID="7", SLURM_ARRAY_TASK_ID="3")
    assert finish(job).stdout == (
        "run|batch|--shard|3/12|-i|in.jsonl|-o|my out.03-of-12.jsonl|--h5|v1.0/ids.03-of-12|"
        "requeue 7_3\n"
    )


def test_the_command_that_a_server_suggests_can_be_pasted(script):
    files = ["--api-key-file", "my keys/it's", "--ssl-cert-file", "a b.pem"]
    said = finish(script("serve", "true", *files)).succeeded().stdout
    words = shlex.split(said.partition("in the cluster:")[2].splitlines()[0])
    assert words[:-1] == ["dsv4", "chat", *files[:2], "--cacert", "a b.pem", "--url"]
