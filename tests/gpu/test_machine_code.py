"""What nvcc makes of the kernels, read back with cuobjdump."""

import functools
import os
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest
from harness import ROOT

TARGETS = ["80", "89", "90", "100", "120", "121"]
TOOLS = Path(sysconfig.get_paths()["purelib"]) / "nvidia" / "cu13" / "bin"
MMA = r"HMMA\.16816\.F32\.BF16"
WIDE_LOAD, WIDE_ASYNC_COPY = r"LDG\.E\.128", r"LDGSTS\.E\.BYPASS\S*\.128"
INSTRUCTIONS = {
    "narrow_products": [MMA, WIDE_ASYNC_COPY, WIDE_LOAD, r"LDS\.128"],
    "wide_products": [MMA, WIDE_ASYNC_COPY, WIDE_LOAD, r"LDS\.128"],
    "tensor_attention": [MMA, WIDE_LOAD, r"LDSM\.16\.M88\.4", r"LDSM\.16\.MT88\.4"],
    "tensor_scores": [MMA, WIDE_LOAD],
}


@functools.cache
def dump(program, *flags):
    env = {**os.environ, "PATH": f"{TOOLS}:{os.environ['PATH']}"}
    return subprocess.run(["cuobjdump", *flags, program], capture_output=True, text=True, env=env)


def check_machine_code(program, target):
    usage = dump(program, "-res-usage", "-arch", f"sm_{target}").stdout
    kernels = re.findall(r"Function (\S+):\s+REG:(\d+) STACK:(\d+) \S+ LOCAL:(\d+)", usage)
    assert len(kernels) >= 18
    assert [name for name, _, stack, local in kernels if int(stack) + int(local) > 0] == []

    code = dump(program, "-sass", "-arch", f"sm_{target}").stdout
    bodies = dict(re.findall(r"Function : (\S+)(.*?)\n\s+\.{10}", code, re.S))
    assert len(bodies) == len(kernels)
    for name, body in bodies.items():
        wanted = next((found for key, found in INSTRUCTIONS.items() if key in name), None)
        assert [pattern for pattern in wanted or [] if not re.search(pattern, body)] == [], name
        assert wanted or "HMMA" not in body, f"{name} should not need tensor cores"
        assert not re.search(r"(ATOM|RED)\S*\.F(16|32|64)", body), f"{name} adds in any order"
    assert all(any(key in name for name in bodies) for key in INSTRUCTIONS)


@pytest.fixture(scope="module")
def program(build_dir):
    if not (build_dir / "dsv4-kernel-tests").exists():
        pytest.skip("this build has no CUDA back end")
    return build_dir / "dsv4-kernel-tests"


def test_no_spills_and_the_intended_instructions(program):
    check_machine_code(program, re.search(r"sm_(\d+)", dump(program, "-lelf").stdout)[1])


@pytest.mark.release
def test_every_target(program, tmp_path):
    build = tmp_path / "build"
    targets = ";".join(f"{target}-real" for target in TARGETS)
    flags = ["-DDSV4_TESTS=ON", "-DDSV4_WERROR=ON", f"-DCMAKE_CUDA_ARCHITECTURES={targets}"]
    subprocess.run(["cmake", "-S", ROOT, "-B", build, *flags], check=True)
    subprocess.run(["cmake", "--build", build, "-j", "2", "--target", program.name], check=True)
    for target in TARGETS:
        check_machine_code(build / program.name, target)


@pytest.mark.release
def test_a_build_without_the_toolkit(dsv4, tmp_path):
    build = tmp_path / "build"
    hidden = ["-DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON", "-DDSV4_WERROR=ON"]
    subprocess.run(["cmake", "-S", ROOT, "-B", build, *hidden], check=True)
    subprocess.run(["cmake", "--build", build, "-j", "2", "--target", "dsv4-rank"], check=True)
    dsv4.program = build / "dsv4-rank"
    outcome = dsv4.run(ranks=2).succeeded()
    assert outcome.stderr.count("since this build has no CUDA back end") == 1
    assert "47 + 38 = 85." in outcome.stdout
