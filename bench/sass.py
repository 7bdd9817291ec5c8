"""Finds the loops of a compiled CUDA kernel, with cuobjdump."""

import os
import re
import subprocess
import sysconfig
from dataclasses import dataclass
from pathlib import Path

# Where tests/requirements.txt puts cuobjdump and nvdisasm, which a toolkit may lack.
TOOLS = Path(sysconfig.get_paths()["purelib"]) / "nvidia" / "cu13" / "bin"


def dump(program: Path, *flags: str) -> str:
    env = {**os.environ, "PATH": f"{TOOLS}:{os.environ['PATH']}"}
    return subprocess.check_output(["cuobjdump", *flags, program], text=True, env=env)


def targets(program: Path) -> list[str]:
    return sorted(set(re.findall(r"sm_(\d+)", dump(program, "-lelf"))), key=int)


def kernels(program: Path, target: str) -> dict[str, str]:
    """The machine code, by mangled name."""
    code = dump(program, "-sass", "-arch", f"sm_{target}")
    return dict(re.findall(r"Function : (\S+)(.*?)\n\s+\.{10}", code, re.S))


@dataclass
class Loop:
    instructions: list[str]

    def count(self, pattern: str) -> int:
        return sum(bool(re.search(pattern, each)) for each in self.instructions)


def innermost_loops(code: str) -> list[Loop]:
    """Each runs from a backward branch's target to the branch, with all that may be skipped."""
    lines = [(int(at, 16), text) for at, text in re.findall(r"/\*(\w{4,})\*/\s+(.*?) ?;", code)]
    branches = [(at, re.search(r"\bBRA\b.* 0x(\w+)$", text)) for at, text in lines]
    spans = [(int(to[1], 16), at) for at, to in branches if to and int(to[1], 16) < at]
    return [
        Loop([text for at, text in lines if first <= at <= last])
        for first, last in spans
        if not any(first <= a and b < last for a, b in spans)
    ]
