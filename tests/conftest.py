"""Where the programs and the data are."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from checkpoints import encode, overwrite_rows, read_header
from harness import ROOT, TINY, TINY_V41, Ranks, write_script
from planner import Planner
from safetensors.numpy import load_file


@pytest.fixture(scope="session")
def build_dir():
    return Path(os.environ.get("DSV4_BUILD_DIR", ROOT / "build")).resolve()


@pytest.fixture(scope="session")
def external_data():
    """DeepSeek's own files, which this project does not carry."""
    path = Path(os.environ.get("DSV4_TEST_DATA", ROOT.parent / "shared" / "fixtures"))
    if not path.is_dir():
        pytest.skip(f"no external test data at {path}; set DSV4_TEST_DATA")
    return path.resolve()


@pytest.fixture
def dsv4(build_dir, tmp_path):
    return Ranks(build_dir, tmp_path)


@pytest.fixture
def reporter(build_dir, tmp_path):
    """A dsv4 whose ranks only print, as a line of JSON each, how they were started."""
    folder = tmp_path / "a build"
    shutil.copytree(build_dir / "slurm", folder / "slurm")
    report = (ROOT / "tests" / "launcher" / "report_start.py").read_text()
    write_script(folder / "dsv4-rank", f"#!{sys.executable} -IS\n{report}")
    return Path(shutil.copy(build_dir / "dsv4", folder))


@pytest.fixture(scope="session")
def installed(build_dir, tmp_path_factory):
    """The folder of an installation, which has been moved since."""
    home = tmp_path_factory.mktemp("home")
    command = ["cmake", "--install", build_dir, "--prefix", home / "first"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return (home / "first").rename(home / "my programs")


@pytest.fixture(scope="session")
def plan(build_dir):
    return Planner(build_dir)


@pytest.fixture
def leak_check(dsv4):
    """The environment in which a leak fails a job."""
    if b"__asan_init" not in dsv4.program.read_bytes():
        pytest.skip("needs a build with DSV4_SANITIZE")
    return {
        # The leak checker can crash on the thread-local storage of unloaded MPI plug-ins.
        "ASAN_OPTIONS": "detect_leaks=1:fast_unwind_on_malloc=0:intercept_tls_get_addr=0",
        "LSAN_OPTIONS": f"suppressions={ROOT}/tests/job/open-mpi.supp:print_suppressions=0",
    }


@pytest.fixture(scope="session")
def emulator(build_dir):
    """dsv4-rank with its CUDA kernels on the CPU."""
    if not (build_dir / "dsv4-rank-emu").exists():
        pytest.skip("the emulator needs x86-64 and the CUDA toolkit's headers")
    return build_dir / "dsv4-rank-emu"


@pytest.fixture
def emu(emulator, tmp_path):
    return Ranks(emulator, tmp_path)


@pytest.fixture(scope="session")
def gpu_in(build_dir, request):
    """Makes the `gpu` fixture for a folder. A card that this build cannot use is a failure."""
    probe = build_dir / "dsv4-gpu-bench"
    found = probe.exists() and subprocess.run([probe, "--show", "card"], capture_output=True)
    if found and found.returncode != 77:
        assert found.returncode == 0, found.stderr
        return lambda folder: Ranks(build_dir, folder, on_card=True)
    emulator = request.getfixturevalue("emulator")
    return lambda folder: Ranks(emulator, folder)


@pytest.fixture
def gpu(gpu_in, tmp_path):
    """dsv4-rank on this machine's GPU, or under the emulator if it has none."""
    return gpu_in(tmp_path)


@pytest.fixture(scope="session")
def expected():
    """What DeepSeek's reference gives for the tiny model."""
    return load_file(TINY / "expected.safetensors")


@pytest.fixture(scope="session")
def expected_v41():
    return load_file(TINY_V41 / "expected.safetensors")


def flags_for(model, expected, tmp_path_factory):
    prompt = tmp_path_factory.mktemp("tiny") / "prompt.txt"
    prompt.write_text(" ".join(str(token) for token in expected["input_ids"]))
    return ["-m", model, "--tokens", prompt]


@pytest.fixture(scope="session")
def tiny(expected, tmp_path_factory):
    """The flags for the tiny model and its prompt."""
    return flags_for(TINY, expected, tmp_path_factory)


@pytest.fixture(scope="session")
def tiny_v41(expected_v41, tmp_path_factory):
    return flags_for(TINY_V41, expected_v41, tmp_path_factory)


@pytest.fixture
def smooth_v41(tiny_v41, tmp_path):
    """As tiny_v41, with a config that chooses every entry and expert, so that nothing can flip."""
    model = shutil.copytree(TINY_V41, tmp_path / "smooth")
    shutil.copy(model / "config-smooth.json", model / "config.json")
    return ["-m", model, *tiny_v41[2:], "--cache-rounding", "off"]


@pytest.fixture(scope="session")
def tiny_dspark(build_dir):
    """The tiny model's folder with DSpark in place of MTP."""
    return build_dir / "fixtures" / "tiny-dspark"


@pytest.fixture
def tiny_copy(tmp_path):
    """A copy of the tiny model to change."""
    ignored = shutil.ignore_patterns("dspark", "expected.*")
    return shutil.copytree(TINY, tmp_path / "model", ignore=ignored)


@pytest.fixture
def nan_token_model(tiny_copy):
    """The tiny model, in which token 9 spoils any sequence that holds it."""
    shard = tiny_copy / "model-00001-of-00009.safetensors"
    hidden = read_header(shard)[0]["embed.weight"]["shape"][1]
    overwrite_rows(
        shard, "embed.weight", 9, encode(np.full((1, hidden), np.nan, np.float32), "BF16")
    )
    return tiny_copy
