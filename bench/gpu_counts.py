#!/usr/bin/env python3
"""Counts what the speed of the CUDA path depends on, without a GPU. None of it is a time.

It reads the machine code of a build with the tests, and runs its emulator. The exit status is 1 if
a count is beyond its limit.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sass

MMA = r"HMMA\."
# A loop's format shows in its masks. Those that scale in float32 have FFMA too.
FP4, FP8, IQ2_XXS, Q2_K = "0x81c081c0", "0x7f007f0", "0x1000400", "0x30003"
# What a decode loop reads for each mma: a tile's bytes, over the tile's mma.
BYTES_PER_MMA = {
    ("FP4", FP4): 1088 / 8,
    ("FP8", FP8): 2064 / 8,
    ("IQ2_XXS", IQ2_XXS): 1056 / 16,
    ("Q2_K", Q2_K): 1344 / 32,
}


@dataclass
class Count:
    name: str
    value: float
    most: float | None = None

    def holds(self) -> bool:
        return self.most is None or self.value <= self.most


def emulate(build: Path, *args: object, **settings: str) -> Any:
    env = os.environ | {f"DSV4_EMU_{name}": value for name, value in settings.items()}
    return json.loads(subprocess.check_output([build / "count-work", *map(str, args)], env=env))


def launches(build: Path) -> Iterator[Count]:
    """All of a layer's launches are in one stream, so all are on its critical path."""
    names = emulate(build, "launches", "v4-mini", 5, FAULT="idle")
    starts = [at for at, name in enumerate(names) if name == "mix_streams"][::2]
    layers = [names[first:end] for first, end in zip(starts, starts[1:], strict=False)]
    for name, indexed in (("with", True), ("without", False)):
        most = max(len(each) for each in layers if ("tensor_selection" in each) == indexed)
        yield Count(f"launches in a decode layer {name} an indexer", most, 12)


def main_loop(loops: list[sass.Loop], mask: str, scaled: bool) -> sass.Loop:
    """The others are for fewer tokens, or for a matrix's last tile."""
    mine = [each for each in loops if each.count(mask) and bool(each.count("FFMA")) == scaled]
    return max(mine, key=lambda each: each.count(MMA))


def instructions(program: Path, target: str) -> Iterator[Count]:
    code = sass.kernels(program, target)
    wide, narrow = (
        sass.innermost_loops(next(text for name, text in code.items() if kernel in name))
        for kernel in ("13wide_products", "15narrow_products")
    )
    for (name, mask), size in BYTES_PER_MMA.items():
        scaled = mask in (IQ2_XXS, Q2_K)
        loop = main_loop(wide, mask, scaled)
        each = len(loop.instructions) / loop.count(MMA)
        yield Count(
            f"sm_{target}: {name} prefill, instructions an mma", each, None if scaled else 5
        )
        loop = main_loop(narrow, mask, scaled)
        each = 1024 * len(loop.instructions) / (size * loop.count(MMA))
        most = 200 if mask == FP4 else None
        yield Count(f"sm_{target}: {name} decode, instructions a KB", each, most)


def blocks(build: Path) -> Iterator[Count]:
    near, far = (emulate(build, "blocks", 2**n, MULTIPROCESSORS="132") for n in (17, 20))
    for kernel in near:
        longest, every = (far[kernel][key] - near[kernel][key] for key in ("longest", "all"))
        name = f"{kernel}: the longest block's % of the work added from depth 128K to 1M"
        yield Count(name, 100 * longest / every, 1)


def experts(build: Path) -> Iterator[Count]:
    counts = emulate(build, "experts")
    size = counts["expert_bytes"]
    decode = [counts[phase] for phase in ("decode", "same decode", "other decode")]
    unexplained = sum(abs(each["host_bytes"] - size * each["misses"]) for each in decode)
    yield Count("decode: bytes from the host other than those of misses", unexplained, 0)
    copies = counts["chunk"]["host_bytes"] / (size * counts["experts"])
    yield Count("a chunk: copies of each expert from the host", copies, 1)
    yield Count("experts that the chunk has flushed", counts["same decode"]["misses"], 0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path(__file__).parent.parent / "build")
    build = parser.parse_args().build
    program = build / "dsv4-kernel-tests"
    if not (program.exists() and (build / "count-work").exists()):
        parser.error(f"{build} lacks the CUDA tests; run `make test-build` with the toolkit")
    counts = [*launches(build), *blocks(build), *experts(build)]
    for target in sass.targets(program):
        counts += instructions(program, target)
    print(f"{'count':>8} {'at most':>8}")
    for count in counts:
        limit = "" if count.most is None else count.most
        print(f"{count.value:8.4g} {limit:>8}  {count.name}{'' if count.holds() else ': too many'}")
    return 0 if all(count.holds() for count in counts) else 1


if __name__ == "__main__":
    sys.exit(main())
