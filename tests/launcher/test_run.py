"""dsv4 run on one host."""

import os
import pty
import shlex
import signal
import subprocess
import time
from pathlib import Path

import pytest
from harness import (
    AWKWARD_WORDS,
    environment_of,
    fake_gpus,
    finish,
    wait_for,
    wait_for_line,
    wait_for_output,
    write_script,
)

ENDLESS = ["-n", 100000, "--ignore-eos"]
ONE_NUMA_NODE = {"HWLOC_SYNTHETIC": f"pu:{os.cpu_count()}", "HWLOC_THISSYSTEM": "1"}
TWO_NUMA_NODES = {"HWLOC_SYNTHETIC": "numa:2 pu:1", "HWLOC_THISSYSTEM": "1"}


@pytest.fixture
def start(dsv4, build_dir):
    def launch(*args, program=build_dir / "dsv4", env=None, **options):
        return dsv4.launch([program, "run", *args], env, **options)

    return launch


@pytest.fixture
def planned(start):
    def command(*args, env=None):
        outcome = finish(start("--dry-run", *args, env={**ONE_NUMA_NODE, **(env or {})}))
        return shlex.split(outcome.succeeded().stdout)

    return command


def after(flag, words):
    return words[words.index(flag) + 1]


def children(pid):
    return subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, text=True).stdout.split()


def starters(job):
    """The launcher's children that lead a session."""
    found = subprocess.run(["ps", "-o", "pid=,sid=", "--ppid", str(job.pid)], capture_output=True)
    return [int(pid) for pid, sid in map(bytes.split, found.stdout.splitlines()) if pid == sid]


def running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_it_answers_as_dsv4_rank_does(start, dsv4):
    flags = ["-p", "What is 12 + 30?", "--json"]
    outcome = finish(start("-np", 2, *flags))
    assert outcome.reply() == dsv4.run(*flags).reply() and "rank 1 on" in outcome.stderr


def test_the_status_and_the_message_of_the_ranks_come_through(start):
    outcome = finish(start("-np", 2, "--tmep", 1))
    assert "unknown flag --tmep" in outcome.error(status=2)
    assert outcome.stderr == outcome.error(status=2) + "\n"


def test_mpirun_is_heard_where_the_ranks_say_nothing(start, reporter):
    write_script(reporter.parent / "dsv4-rank", "#!/bin/sh\nexit 3\n")
    outcome = finish(start("-np", 2, program=reporter))
    assert "ended with status 3" in outcome.error(status=1) and "non-zero" in outcome.stderr


def framed(text):
    return f"{'-' * 74}\n{text}\n\nmore of it\n{'-' * 74}\n"


@pytest.mark.parametrize("piece", [1, 4096])
@pytest.mark.parametrize("explained", [True, False])
def test_only_notices_of_a_status_are_held_back(start, tmp_path, piece, explained):
    cause = "dsv4: error: planted\n" * explained
    warning, rest = framed("no network was found"), f"{'long ' * 1000}\n-{'-' * 200}\nunfinished"
    notices = [
        framed("MPI_ABORT was invoked on rank 0"),
        framed("prterun detected that one or more processes exited with non-zero status,"),
    ]
    (tmp_path / "said").write_text(warning + notices[0] + cause + notices[1] + warning + rest)
    say = f"dd if=said bs={piece} status=none >&2"
    write_script(tmp_path / "starter", f'#!/bin/sh\n[ "$1" = --version ] || {say}\nexit 2\n')
    outcome = finish(start("--starter", "./starter", cwd=tmp_path))
    verdict = "dsv4: error: ./starter ended with status 2; see its messages above\n"
    ending = "" if explained else "".join(notices) + verdict
    assert outcome.stderr == warning + cause + warning + rest + ending


def test_arguments_arrive_unchanged_and_only_rank_0_reads(start, reporter):
    job = start("-np", 2, "--", *AWKWARD_WORDS, program=reporter, stdin=subprocess.PIPE)
    job.stdin.write(b"piped")
    reports = finish(job).reports()
    assert [(each["args"], each["input"]) for each in reports] == [
        (AWKWARD_WORDS, "piped"),
        (AWKWARD_WORDS, ""),
    ]


@pytest.mark.parametrize(("rank", "read"), [("0", "piped"), ("1", "")])
def test_only_rank_0_reads_whatever_the_starter_does(dsv4, build_dir, rank, read):
    command = ["sh", "-c", 'printf piped | "$0" node bind=none /bin/cat', build_dir / "dsv4"]
    assert finish(dsv4.launch(command, {"PMI_RANK": rank})).succeeded().stdout == read


def test_the_printed_command_does_the_same(start, reporter, dsv4):
    flags = ["-x", "TEST_A=b c", "--mca", "test_name", "d", "--", *AWKWARD_WORDS]
    line = finish(start("--dry-run", "-np", 1, *flags, program=reporter)).succeeded().stdout
    [pasted] = finish(dsv4.launch(["sh", "-c", line])).reports()
    assert [pasted] == finish(start("-np", 1, *flags, program=reporter)).reports()
    assert (pasted["env"]["TEST_A"], pasted["env"]["OMPI_MCA_test_name"]) == ("b c", "d")


@pytest.mark.parametrize(
    ("line", "ranks", "rest"),
    [
        ("-n 4", 1, "-n 4"),
        ("-np 3 bench -np 4", 3, "bench -np 4"),
        ("bench -np 4 --ranks=2 -r 1", 2, "bench -np 4 -r 1"),
        ("-p --ranks --ranks 2", 2, "-p --ranks"),
        ("-- score --ranks 2", 1, "score --ranks 2"),
        ("--split 1,2,3", 3, "--split 1,2,3"),
    ],
)
def test_whose_flag_is_whose(planned, build_dir, line, ranks, rest):
    words = planned(*line.split())
    assert after("-np", words) == str(ranks)
    assert words[words.index(str(build_dir / "dsv4-rank")) + 1 :] == rest.split()


@fake_gpus
@pytest.mark.parametrize(
    ("visible", "flags", "ranks"),
    [
        ("2,0,GPU-8f6e", [], 3),
        ("0,1,-1,2", [], 2),
        ("NoDevFiles", [], 1),
        ("0,1", ["--backend", "cpu"], 1),
        ("0,1,2,3,4,5,6,7", [], 6),  # the toy model's layers
        ("0,1,2,3,4,5,6,7", ["check"], 8),
    ],
)
def test_one_rank_for_each_visible_gpu(planned, visible, flags, ranks):
    assert after("-np", planned(*flags, env={"CUDA_VISIBLE_DEVICES": visible})) == str(ranks)


@pytest.mark.parametrize(("gpus", "ranks"), [(4, 4), (0, 1)])
def test_a_driver_has_the_last_word(planned, build_dir, tmp_path, gpus, ranks):
    (tmp_path / "libcuda.so.1").symlink_to(build_dir / "tests" / "unit" / "libfake_driver.so")
    path = f"{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', '')}"
    env = {"LD_LIBRARY_PATH": path, "FAKE_GPUS": str(gpus), "CUDA_VISIBLE_DEVICES": "0,1"}
    assert after("-np", planned(env=env)) == str(ranks)


@pytest.mark.skipif(not {0, 1} <= os.sched_getaffinity(0), reason="needs CPUs 0 and 1")
@pytest.mark.parametrize(
    ("flags", "visible", "cpus"),
    [
        ([], "", [[0], [1]]),
        (["-np", 4], "", [[0], [0], [1], [1]]),
        (["-np", 3], "", [None] * 3),
        (["--bind-to", "none"], "", [None] * 2),
        pytest.param([], "0,1", [None] * 2, marks=fake_gpus),
        (["--backend", "cpu"], "0,1,2", [[0], [1]]),
    ],
)
def test_cpu_ranks_are_bound_to_numa_nodes(start, reporter, flags, visible, cpus):
    env = {**TWO_NUMA_NODES, "CUDA_VISIBLE_DEVICES": visible}
    env["OMPI_MCA_hwloc_base_binding_policy"] = "core"  # as mpirun does by default
    reports = finish(start(*flags, program=reporter, env=env)).reports()
    everything = sorted(os.sched_getaffinity(0))
    assert [each["cpus"] for each in reports] == [share or everything for share in cpus]


@pytest.mark.skipif(not {0, 1} <= os.sched_getaffinity(0), reason="needs CPUs 0 and 1")
def test_one_reply_is_sharded_across_numa_nodes(start, planned):
    outcome = finish(start(env=TWO_NUMA_NODES)).succeeded()
    assert "sharded across" in outcome.stderr and "the ranks are 2 shards" in outcome.stderr
    assert "47 + 38 = 85" in outcome.stdout
    assert "-tp=0" in planned("serve", "--parallel=1", env=TWO_NUMA_NODES)
    for flags in (["-tp", 1], ["--split", "3,3"], ["-np", 2], ["batch"], ["serve"], ["score"]):
        assert "-tp=0" not in planned(*flags, env=TWO_NUMA_NODES)
    assert "-tp=0" not in planned()


def test_ranks_are_counted_for_the_grid(planned):
    for flags, ranks in [
        (["-H", "a:7", "-tp", 2], 6),
        (["-H", "a:64", "batch", "-dp", 4], 24),
        (["--split", "3,3", "-tp=2", "-dp", 3], 12),
        (["-tp", 2], 2),
    ]:
        assert after("-np", planned(*flags)) == str(ranks)


def test_a_grid_may_come_before_the_mode(planned):
    words = planned("-np", 4, "-dp", 2, "-tp=2", "batch", "-i", "a", "-o", "b")
    assert words[-8:] == ["batch", "-dp", "2", "-tp=2", "-i", "a", "-o", "b"]
    assert after("-np", planned("-tp", 2, "-np", 6, "-p", "hi")) == "6"


def test_host_lists_and_hostfiles(planned, tmp_path):
    assert after("--host", planned("-H", "a:2,b,c:1,b")) == "a:2,b:2,c:1"
    assert after("--host", planned("-H", "a:4,b:2", "-np", 3)) == "a:2,b:1"
    assert after("--host", planned("-H", "a:4,b:4,c:4", "-np", 2)) == "a:1,b:1"
    (tmp_path / "hosts").write_bytes(b"# ours\r\na slots=2 max_slots=8\r\n\r\nb:1 # new\nc\nc")
    assert after("--host", planned("--hostfile", tmp_path / "hosts")) == "a:2,b:1,c:2"
    (tmp_path / "hosts").write_bytes(b"# ours\ra:2\rb:1\r")
    assert after("--host", planned("--hostfile", tmp_path / "hosts")) == "a:2,b:1"


@pytest.mark.parametrize(
    "lines",
    [
        "localhost max_slots=3",
        "localhost slots=2 max-slots=3",
        pytest.param("localhost slots_max=3 slots=1", marks=pytest.mark.slow),
        pytest.param("localhost\nlocalhost max_slots=4", marks=pytest.mark.slow),
    ],
)
def test_a_hostfile_gives_as_many_ranks_as_under_mpirun(planned, dsv4, tmp_path, lines):
    (tmp_path / "hosts").write_text(lines + "\n")
    started = finish(dsv4.launch(["mpirun", "--hostfile", tmp_path / "hosts", "echo"])).succeeded()
    assert int(after("-np", planned("--hostfile", tmp_path / "hosts"))) == len(started.stdout)


def test_no_host_gets_more_than_its_max_slots(planned, start, tmp_path):
    hostfile = ["--hostfile", tmp_path / "hosts"]
    (tmp_path / "hosts").write_text("a max_slots=2\nb slots=1 max_slots=4\n")
    assert after("--host", planned(*hostfile, "-np", 6)) == "a:2,b:4"
    outcome = finish(start("--dry-run", *hostfile, "-np", 7))
    assert "7 ranks are more than the 6 that max_slots allows" in outcome.error()


@pytest.mark.parametrize(
    ("rank", "starter"),
    [
        (0, "srun"),
        (0, "mpirun"),
        pytest.param(1, "srun", marks=pytest.mark.slow),
    ],
)
def test_ranks_that_mpi_starts_alone_do_no_work(dsv4, rank, starter):
    """The variables are a starter's, and Open MPI 4 is shown none that it would act on."""
    env = {
        "srun": {"SLURM_STEP_NUM_TASKS": "3", "SLURM_PROCID": str(rank), "PMIX_RANK": str(rank)},
        "mpirun": {"PMI_SIZE": "3", "PMI_RANK": str(rank), "MPI_LOCALNRANKS": "3"},
    }
    outcome = dsv4.run(env=env[starter])
    assert (outcome.status, outcome.stdout, outcome.stderr.count("\n")) == (1, "", rank == 0)
    assert rank > 0 or ("MPI sees one" in outcome.error(status=1) and starter in outcome.stderr)


@pytest.mark.parametrize(
    ("version", "raw"), [("(OpenRTE) 4.1.4", False), ("(Open MPI) 5.0.1", True)]
)
def test_open_mpi_5_is_told_to_pass_on_parts_of_lines(planned, tmp_path, version, raw):
    write_script(tmp_path / "mpiexec", f"#!/bin/sh\necho 'mpiexec {version} www.open-mpi.org'\n")
    assert (":raw" in planned("--starter", tmp_path / "mpiexec")) == raw


def test_mpich_gets_its_own_spellings(planned, tmp_path):
    write_script(tmp_path / "mpiexec", "#!/bin/sh\necho HYDRA build details\n")
    words = planned("--starter", tmp_path / "mpiexec", "-H", "a:2,b:1", "--starter-flag", "-v")
    assert words[1:8] == ["-bind-to", "none", "-v", "-hosts", "a:2,b:1", "-np", "3"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--ranks 0", "--ranks takes a whole number from 1"),
        ("--ranks", "--ranks needs a value"),
        ("-H a:1,,b:1", "'' is not a host's name"),
        ("-H a:many", "1 to 1024 ranks, not 'many'"),
        ("-H n[1-4]", "write out each name"),
        ("-H a:1 --hostfile bad", "not both"),
        ("-H a:1 -H b:1", "in one list"),
        ("--hostfile absent", "absent: No such file"),
        ("--hostfile empty", "empty names no host"),
        ("--hostfile bad", "bad, line 2: expected slots=N"),
        ("--hostfile over", "over, line 1: a has 3 slots, but its max_slots is 2"),
        ("--hostfile vague", "1 to 1024 ranks, not 'many'"),
        ("--mca btl", "needs two words"),
        ("-x NOT_SET", "a variable that is set"),
        ("--starter srun", "needs a Slurm job"),
        ("--starter absent", "no program 'absent'"),
    ],
)
def test_bad_flags(start, tmp_path, line, message):
    (tmp_path / "empty").write_text("# none\n")
    (tmp_path / "over").write_text("a slots=3 max_slots=2\n")
    (tmp_path / "vague").write_text("a max_slots=many\n")
    (tmp_path / "bad").write_text("a:1\nb cpus=2\n")
    assert message in finish(start("--dry-run", *line.split(), cwd=tmp_path)).error()


def test_bad_surroundings(start, reporter):
    assert "load the MPI" in finish(start(env={"PATH": "/absent"})).error(status=1)
    assert "run it alone" in finish(start(env={"OMPI_COMM_WORLD_SIZE": "2"})).error()
    (reporter.parent / "dsv4-rank").unlink()
    assert "dsv4-rank is missing" in finish(start(program=reporter)).error(status=1)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGUSR1"])
def test_a_signal_stops_the_job_in_good_order(start, tiny, name):
    job = start("-np", 2, *tiny, *ENDLESS)
    wait_for_output(job)
    os.killpg(job.pid, signal.Signals[name])  # as a terminal does
    outcome = finish(job)
    assert outcome.status == 75 and "stopped by a signal after" in outcome.stderr
    assert "non-zero" not in outcome.stderr


def test_tagged_lines_are_understood(start):
    outcome = finish(start("--starter-flag", "--tag-output", "-m", "absent"))
    assert outcome.status == 2 and outcome.stderr.count("dsv4: error: ") == 1


def test_hosts_that_do_not_answer_are_given_up(start, tmp_path):
    write_script(tmp_path / "starter", '#!/bin/sh\n[ "$1" = --version ] || exec sleep 1000\n')
    job = start(
        "--starter", tmp_path / "starter", "-H", "localhost", env={"DSV4_START_TIMEOUT": "1"}
    )
    assert "could not ask the hosts" in finish(job).error(status=1)


@pytest.mark.parametrize("answering", [0, 1])
def test_every_host_must_answer(start, tmp_path, answering):
    answer = f"node {answering}: 4 GPUs, 1 NUMA nodes, 8 CPUs on a"
    write_script(tmp_path / "starter", f"#!/bin/sh\necho '{answer}'\n")
    job = start("--dry-run", "--starter", tmp_path / "starter", "-H", "a,b")
    assert "could not ask the hosts" in finish(job).error(status=1)


def test_a_signal_during_the_start_is_not_taken_for_success(start, tmp_path):
    # mpirun can do this, at a moment that a test cannot hit.
    script = f'[ "$1" = --version ] && exit; trap "exit 0" USR1 TERM; touch {tmp_path}/up'
    write_script(tmp_path / "starter", f"#!/bin/sh\n{script}; sleep 100 & wait\n")
    job = start("--starter", tmp_path / "starter")
    wait_for((tmp_path / "up").exists, "the starter")
    job.send_signal(signal.SIGUSR1)
    outcome = finish(job, timeout=60)
    assert (outcome.status, outcome.stderr) == (75, "dsv4: stopped before the ranks began\n")


@pytest.fixture
def stuck(start, tiny):
    """A job that cannot stop in good order, since its first rank is suspended; and its ranks."""
    job = start("-np", 2, *tiny, *ENDLESS)
    wait_for_output(job)
    first, second = [pid for keeper in children(starters(job)[0]) for pid in children(keeper)]
    os.kill(int(first), signal.SIGSTOP)
    return job, [first, second]


def test_a_second_ctrl_c_kills(stuck):
    job, ranks = stuck
    job.send_signal(signal.SIGINT)
    wait_for_line(job, "another Ctrl-C kills")
    time.sleep(0.5)
    job.send_signal(signal.SIGINT)
    assert "killed at the second signal" in finish(job).error(status=1)
    wait_for(lambda: not any(map(running, ranks)), "the ranks to end")


def test_a_rank_that_crashes_is_named(stuck):
    job, ranks = stuck
    rank = environment_of(ranks[1])["PMIX_RANK"]
    os.kill(int(ranks[1]), signal.SIGUSR2)
    message = f"rank {rank} on {os.uname().nodename} died (User defined signal 2)"
    assert finish(job).error(status=1).endswith(message)


def test_a_starter_that_fails_by_itself(start):
    assert "false ended with status 1" in finish(start("--starter", "false")).error(status=1)


def test_no_rank_outlives_a_killed_launcher(stuck):
    job, ranks = stuck
    job.kill()
    finish(job)
    wait_for(lambda: not any(map(running, ranks)), "the ranks to end")


def test_a_prompt_can_be_typed(dsv4, build_dir):
    keyboard, terminal = pty.openpty()
    # The shell leads a session, so the first terminal that it opens becomes its own.
    line = f'exec "$@" <{os.ttyname(terminal)}'
    job = dsv4.launch(["sh", "-c", line, "sh", build_dir / "dsv4", "run", "-f", "-", "--json"])
    os.write(keyboard, b"What is 11 + 22?\x04\x04")
    assert finish(job).json()["text"] == "11 + 22 = 33."
    os.close(keyboard)
    os.close(terminal)
