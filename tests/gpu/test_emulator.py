"""The emulator's own checks can fail, and the programs for a real GPU run under it."""

import os
import re
import subprocess

import pytest


def run(program, *args, **settings):
    env = {**os.environ, **settings}
    return subprocess.run([program, *map(str, args)], capture_output=True, text=True, env=env)


@pytest.mark.parametrize("order", ["forward", "reverse"])
@pytest.mark.parametrize(
    ("mistake", "sign"),
    [
        ("no-barrier", ""),
        ("no-await", ""),
        ("no-wait", ""),
        ("host-read", ""),
        ("early-exit", "do not all reach the same warp instruction"),
        ("shared-overrun", "outside shared memory"),
        ("host-pointer", "pageable memory"),
    ],
)
def test_a_planted_mistake_shows(emulator, order, mistake, sign):
    program = emulator.with_name("planted-faults")
    assert run(program, "none", DSV4_EMU_ORDER=order).returncode == 0
    outcome = run(program, mistake, DSV4_EMU_ORDER=order)
    assert outcome.returncode not in (0, 2) and sign in outcome.stderr


def test_the_kernel_tests_notice_a_wrong_instruction(emulator):
    outcome = run(emulator.with_name("dsv4-kernel-tests-emu"), "selection", DSV4_EMU_FAULT="mma")
    assert outcome.returncode == 1 and "tensor-core kernels for selection" in outcome.stdout


def test_the_layer_benchmark(emulator):
    flags = ["--tiny", "--layers", 2, "--experts", 8, "-d", 12, "-ub", 9, "-r", 1]
    outcome = run(emulator.with_name("dsv4-layer-bench-emu"), *flags)
    assert outcome.returncode == 0, outcome.stderr
    assert re.findall(r"^\| +(\d+) \| +(\d+) \|", outcome.stdout, re.M)[0] == ("1", "6")
    assert re.findall(r"^\| +(\d+) \|", outcome.stdout, re.M) == ["1", "8", "9"]
    assert "measured limits" in outcome.stdout and "run_experts 128x128 FP4" in outcome.stderr
