"""What nvcc makes of the kernels, read back with cuobjdump."""

import re
import subprocess
import sys

import pytest
from harness import ROOT

sys.path.append(str(ROOT / "bench"))
import gpu_counts
import sass

TARGETS = ["80", "89", "90", "100", "120", "121"]
MMA = r"HMMA\.16816\.F32\.BF16"
WIDE_LOAD, WIDE_ASYNC_COPY = r"LDG\.E\.128", r"LDGSTS\.E\.BYPASS\S*\.128"
ATTENTION = [MMA, WIDE_LOAD, r"LDSM\.16\.M88\.4", r"LDSM\.16\.MT88\.4"]
INSTRUCTIONS = {
    "15narrow_products": [MMA, WIDE_ASYNC_COPY, WIDE_LOAD, r"LDS\.128"],
    "13wide_products": [MMA, WIDE_ASYNC_COPY, r"LDS\.128"],
    "whole_attention": ATTENTION,
    "split_attention": ATTENTION,
    "tensor_selection": [MMA, WIDE_LOAD],
}
# They decode weights. Only the IQ formats' grids, which never change, may be read past the wait.
READ_GRIDS = "products|embed_rows|mix_streams"
# Of a block's 99 KB, what launch.c leaves for static arrays; the 1 KB is the system's.
MOST_STATIC_SHARED_BYTES = (99 - 93 + 1) << 10


def check_machine_code(program, target):
    usage = sass.dump(program, "-res-usage", "-arch", f"sm_{target}")
    kernels = re.findall(r"Function (\S+):\s+REG:\d+ STACK:(\d+) SHARED:(\d+) LOCAL:(\d+)", usage)
    assert len(kernels) >= 18
    assert [name for name, stack, _, local in kernels if int(stack) + int(local) > 0] == []
    large = [name for name, _, shared, _ in kernels if int(shared) > MOST_STATIC_SHARED_BYTES]
    assert [name for name in large if re.search("products|attention|task|route", name)] == []

    bodies = sass.kernels(program, target)
    assert len(bodies) == len(kernels)
    for name, body in bodies.items():
        wanted = next((found for key, found in INSTRUCTIONS.items() if key in name), None)
        assert [pattern for pattern in wanted or [] if not re.search(pattern, body)] == [], name
        assert wanted or "HMMA" not in body, f"{name} should not need tensor cores"
        assert not re.search(r"(ATOM|RED)\S*\.F(16|32|64)", body), f"{name} adds in any order"
        assert ("ACQBULK" in body) == (int(target) >= 90), f"{name} and the kernel before"
        assert re.search(READ_GRIDS, name) or not re.search(r"LDG\S*\.CONSTANT", body), name
    assert all(any(key in name for name in bodies) for key in INSTRUCTIONS)
    assert [each for each in gpu_counts.instructions(program, target) if not each.holds()] == []


@pytest.fixture(scope="module")
def program(build_dir):
    if not (build_dir / "dsv4-kernel-tests").exists():
        pytest.skip("this build has no CUDA back end")
    return build_dir / "dsv4-kernel-tests"


def test_no_spills_and_the_intended_instructions(program):
    check_machine_code(program, sass.targets(program)[0])


def test_a_cache_reads_each_missing_expert_once(emulator):
    assert [each for each in gpu_counts.experts(emulator.parent) if not each.holds()] == []
    counts = gpu_counts.emulate(emulator.parent, "experts")
    # Six experts fill the six slots that are kept. Six others then win them by being used more.
    phases = {name: counts[name]["misses"] for name in ("decode", "chunk", "same decode")}
    assert phases == {"decode": 6, "chunk": 32 - 6, "same decode": 0}
    assert counts["decode"]["hits"] == 12 and counts["other decode"]["hits"] >= 12


@pytest.mark.slow
def test_all_counts_are_within_their_limits(program, emulator):
    script = [sys.executable, ROOT / "bench" / "gpu_counts.py", "--build", program.parent]
    outcome = subprocess.run(script, capture_output=True, text=True)
    assert outcome.returncode == 0 and "with an indexer" in outcome.stdout, outcome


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
