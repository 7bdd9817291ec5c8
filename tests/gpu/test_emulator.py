"""The emulator's own checks can fail."""

import os
import shlex
import subprocess
import sys

import pytest
from harness import ROOT, write_script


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
        ("early-read", ""),
        ("no-dependency", "without awaiting the kernel before"),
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


@pytest.mark.slow
def test_the_logit_tests_take_a_card_if_there_is_one(emulator, tmp_path):
    """The emulator plays the card, in a build that seems to have no emulator."""
    for name in ("dsv4-rank", "dsv4-gpu-bench"):
        program = shlex.quote(str(emulator.with_name(f"{name}-emu")))
        visible = '[ "${CUDA_VISIBLE_DEVICES-0}" != "" ]'
        write_script(tmp_path / name, f'#!/bin/sh\n{visible} && exec {program} "$@"\n')
    test = f"{ROOT}/tests/gpu/test_cuda_logits.py::test_layouts_change_no_bit[1-mpi-flags0]"
    flags = ["-m", "pytest", "-p", "no:cacheprovider", "--basetemp", tmp_path / "inner", test]
    outcome = run(sys.executable, *flags, DSV4_BUILD_DIR=str(tmp_path), CUDA_VISIBLE_DEVICES="0")
    assert "1 passed" in outcome.stdout, outcome.stdout
