"""Runs dsv4-rank as a user would."""

import ctypes
import functools
import json
import os
import select
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import h5py
import pytest

ROOT = Path(__file__).parent.parent
TINY = ROOT / "tests" / "data" / "v4-tiny"
TINY_V41 = ROOT / "tests" / "data" / "v41-tiny"
STORED = ROOT / "tests" / "data" / "stored"

# Open MPI would spend half of a short job's time looking at PCI devices.
NO_DEVICE_SEARCH = {"HWLOC_COMPONENTS": "-pci,-linuxio,-opencl,-gl"}
# Any number of ranks on this host, through shared memory and loopback, as any user.
MPI_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_ess_singleton_isolated": "1",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
}
# Each of these means something to a shell, to mpirun or srun, or to the launcher.
AWKWARD_WORDS = ["two  words", "it's", '"quoted"', "$HOME `id` $(id)", "a\nb", "*", "\\", "", ":"]
AWKWARD_WORDS += ["--mca", "%", "%x%", "--dry-run", "--", "-o", "é"]
OF_A_BUSY_MACHINE = {"busy-core", "slow-rank", "slow-link", "crowded"}
DRAFT_COUNTS = ("drafted", "accepted", "rounds")
NO_REAL_GPUS = {"CUDA_VISIBLE_DEVICES": ""}
# Open MPI leaks, and telling its leaks from ours is slow, so one test does that alone.
SANITIZER_SETTINGS = {"ASAN_OPTIONS": "detect_leaks=0:verify_asan_link_order=0"}


def has_gpu_driver():
    try:
        return bool(ctypes.CDLL("libcuda.so.1"))
    except OSError:
        return False


fake_gpus = pytest.mark.skipif(has_gpu_driver(), reason="the real driver would count the GPUs")


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str

    def succeeded(self):
        assert self.status == 0, self.stderr
        return self

    def json(self):
        return json.loads(self.succeeded().stdout)

    def reports(self):
        """What the ranks of the `reporter` fixture printed, in their order."""
        lines = [line for line in self.succeeded().stdout.splitlines() if line.startswith("{")]
        return sorted(map(json.loads, lines), key=lambda report: report["rank"])

    def reply(self):
        """generate's JSON without the counts of drafts, which depend on the layout."""
        return {key: value for key, value in self.json().items() if key not in DRAFT_COUNTS}

    def error(self, status=2):
        """The job's one error message."""
        errors = [line for line in self.stderr.splitlines() if line.startswith("dsv4: error: ")]
        assert self.status == status and len(errors) == 1, self.stderr
        return errors[0]


def finish(process, timeout=120):
    try:
        stdout, stderr = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        process.terminate()
        try:
            process.communicate(timeout=10)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
        raise
    outcome = Outcome(process.returncode, stdout.decode(), stderr.decode(errors="replace"))
    assert "Sanitizer" not in outcome.stderr and "runtime error" not in outcome.stderr, stderr
    assert "emulator: " not in outcome.stderr, stderr
    return outcome


def findings(outcome):
    """The document of `check --json`, and its problems by kind."""
    assert outcome.stdout, outcome.stderr
    document = json.loads(outcome.stdout)
    problems = {problem["kind"]: problem for problem in document["problems"]}
    if problems:
        assert ", ".join(problems) in outcome.error(status=1)
    else:
        outcome.succeeded()
    return document, problems


def wait_for(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return result


def wait_for_line(process, part):
    """Reads stderr up to a line that has `part`, and no further, so that finish gets the rest."""
    seen = b""
    while not (seen.endswith(b"\n") and part.encode() in seen):
        byte = os.read(process.stderr.fileno(), 1)
        assert byte, f"the job ended without saying '{part}': {seen.decode()}"
        seen += byte


def wait_for_output(process):
    """Reads one byte of stdout."""
    ready = select.select([process.stdout], [], [], 120)[0]
    assert ready and os.read(process.stdout.fileno(), 1), finish(process, timeout=1).stderr


def write_script(path, text):
    path.write_text(text)
    path.chmod(0o755)


def environment_of(pid):
    entries = Path(f"/proc/{pid}/environ").read_text().split("\0")
    return dict(entry.split("=", 1) for entry in entries if "=" in entry)


def rank_process(mpirun, rank):
    children = subprocess.check_output(["pgrep", "-P", str(mpirun.pid)]).split()
    for pid in map(int, children):
        if f"OMPI_COMM_WORLD_RANK={rank}".encode() in Path(f"/proc/{pid}/environ").read_bytes():
            return pid
    raise AssertionError(f"rank {rank} is not running")


@functools.cache
def streaming_flags():
    """Open MPI 5 holds output back until a line ends."""
    version = subprocess.check_output(["mpirun", "--version"], text=True)
    return [] if ") 4." in version else ["--output", ":raw"]


class Ranks:
    def __init__(self, program, scratch, on_card=False):
        """`program` may be the build's folder, for dsv4-rank. GPUs are hidden unless `on_card`."""
        self.program = program / "dsv4-rank" if program.is_dir() else program
        self.scratch = scratch
        self.on_card = on_card

    def launch(self, command, env=None, **options):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, **options}
        # Jobs that start at the same moment race over a shared session folder.
        env = {"TMPDIR": tempfile.mkdtemp(dir=self.scratch), **(env or {})}
        if not self.on_card:
            has_topology = any(name.startswith("HWLOC_") for name in env)
            env = NO_REAL_GPUS | ({} if has_topology else NO_DEVICE_SEARCH) | env
        return subprocess.Popen(
            [str(word) for word in command],
            env={**os.environ, **MPI_SETTINGS, **SANITIZER_SETTINGS, **env},
            stderr=subprocess.PIPE,
            start_new_session=True,
            **options,
        )

    def start(self, *args, ranks=1, prefix=(), **options):
        mpirun = ["mpirun", *streaming_flags(), "-np", ranks] if ranks > 1 else []
        return self.launch([*mpirun, *prefix, self.program, *args], **options)

    def run(self, *args, timeout=120, **options):
        return finish(self.start(*args, **options), timeout)

    def run_each(self, *args_by_rank, **options):
        """One rank for each list of arguments."""
        words = [word for args in args_by_rank for word in (":", "-np", 1, self.program, *args)]
        return finish(self.launch(["mpirun", *words[1:]], **options))

    def generate(self, *args, **options):
        outcome = self.run("generate", "--json", *args, **options)
        self.counts = {key: outcome.json().get(key) for key in DRAFT_COUNTS}
        return outcome.reply()

    def score(self, *args, **options):
        return self.run("score", "--json", *args, **options).json()

    def logits(self, *args, **options):
        self.score("--logits", self.scratch / "logits.h5", *args, **options)
        return self.saved_logits()

    def saved_logits(self):
        with h5py.File(self.scratch / "logits.h5") as file:
            return file["logits"][:]

    def token_file(self, tokens):
        path = self.scratch / f"tokens-{len(list(self.scratch.glob('tokens-*')))}.txt"
        path.write_text(" ".join(str(token) for token in tokens))
        return path
