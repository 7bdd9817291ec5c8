"""One build runs on any x86-64 processor, and Arm's build gives the same bits; all under qemu."""

import os
import platform
import shutil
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


def test_arm(dsv4):
    if "DSV4_ARM_BUILD_DIR" not in os.environ:
        pytest.skip("run by `make test-arm`")
    build = Path(os.environ["DSV4_ARM_BUILD_DIR"])
    emulated = ["qemu-aarch64", "-L", build / "root", build / "dsv4-rank"]
    check_against_native(dsv4, emulated, "portable C")
