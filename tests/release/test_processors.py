"""One build runs on any x86-64 processor, and Arm's build gives the same bits; all under qemu."""

import itertools
import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import TINY, TINY_V41, finish

pytestmark = pytest.mark.release
REPLY = ["-p", "Tell me a story.", "-n", 12, "--temp", 2, "--logprobs", 2, "--json"]


def check_against_native(dsv4, emulated, kernels):
    tokens = dsv4.token_file(range(3, 143))
    for model in (TINY, TINY_V41):
        flags = ["score", "-m", model, "--tokens", tokens, "-t", 2, "--json"]
        outcome = finish(dsv4.launch([*emulated, *flags]), timeout=900)
        assert outcome.json() == dsv4.run(*flags).json()
        assert f"cpu ({kernels})" in outcome.stderr
    # The other rank is native, so frames cross between the two.
    pair = ["mpirun", "-np", 1, *emulated, *REPLY, ":", "-np", 1, dsv4.program, *REPLY]
    env = {"OMPI_MCA_btl": "self,tcp"}
    assert finish(dsv4.launch(pair, env=env), timeout=900).reply() == dsv4.run(*REPLY).reply()


@pytest.mark.parametrize(
    ("processor", "kernels"),
    [("qemu64", "portable C"), ("SandyBridge", "portable C"), ("Haswell", "AVX2")],
)
def test_older_x86(dsv4, processor, kernels):
    if platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"):
        pytest.skip("needs x86-64 and qemu-user")
    check_against_native(dsv4, ["qemu-x86_64", "-cpu", processor, dsv4.program], kernels)


@pytest.fixture
def on_arm():
    if "DSV4_ARM_BUILD_DIR" not in os.environ:
        pytest.skip("run by `make test-arm`")
    build = Path(os.environ["DSV4_ARM_BUILD_DIR"])
    return lambda program, *flags: ["qemu-aarch64", "-L", build / "root", *flags, build / program]


@pytest.mark.parametrize(
    ("processor", "kernels"), [("neoverse-n1", "NEON"), ("cortex-a72", "portable C")]
)
def test_arm(dsv4, on_arm, processor, kernels):
    check_against_native(dsv4, on_arm("dsv4-rank", "-cpu", processor), kernels)


def product(command, *args):
    return subprocess.run([*command, *map(str, args)], capture_output=True, text=True, check=False)


def test_arm_has_the_x86_bits_for_every_format(build_dir, on_arm):
    for number in itertools.count():
        for tokens in (1, 2, 7, 35):
            wanted = product([build_dir / "product_loop"], "auto", number, tokens, 1)
            if wanted.returncode == 3:
                assert number > 20
                return
            assert (
                wanted.stdout
                and product(on_arm("product_loop"), "auto", number, tokens, 1).stdout
                == wanted.stdout
            )


def count_instructions(on_arm, *args):
    """qemu lists each block of code once, and then names it whenever it runs."""
    log = product(on_arm("product_loop", "-d", "in_asm,exec,nochain"), *args).stderr
    sizes = {}
    for block in re.findall(r"^IN:.*\n((?:0x.*\n)+)", log, re.MULTILINE):
        sizes[int(block.split(":")[0], 16)] = block.count("\n")
    return sum(sizes[int(at, 16)] for at in re.findall(r"^Trace.*?/(\w+)/", log, re.MULTILINE))


@pytest.mark.parametrize(
    ("name", "number", "tokens"),
    [("FP4", 5, 1), ("FP4", 5, 32), ("Q8_0", 7, 1), ("Q8_0", 7, 32), ("FP8", 3, 1)],
)
def test_arm_takes_a_fifth_of_the_portable_instructions(on_arm, name, number, tokens):
    assert product(on_arm("product_loop"), "auto", number, 1, 0).stdout.startswith(name + " ")
    neon, portable = (
        count_instructions(on_arm, isa, number, tokens, 2)
        - count_instructions(on_arm, isa, number, tokens, 1)
        for isa in ("auto", "portable")
    )
    print(f"{name}, {tokens} tokens: {portable} / {neon} = {portable / neon:.1f}")
    assert portable >= 5 * neon > 0
