#!/usr/bin/env python3
"""Compare GGUF types of routed experts with Q4_K or IQ2_XXS, whichever is nearer in size.

    compare_types.py -m FOLDER IQ4_XS Q3_K IQ1_S

Each type gets a model of one layer and a small vocabulary, which is written into the folder.
"""

import subprocess
import sys
from pathlib import Path

from rounds import Comparison, Job, compare, make_parser, rate_of
from synthetic.formats import TYPES

BASELINES = ("Q4_K", "IQ2_XXS")


def bytes_per_weight(name: str) -> float:
    return TYPES[name].block_bytes / TYPES[name].block_values


def baseline_of(name: str) -> str:
    return min(BASELINES, key=lambda other: abs(bytes_per_weight(other) - bytes_per_weight(name)))


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("types", nargs="+", choices=TYPES, metavar="TYPE")
    parser.add_argument("--tiny", action="store_true", help="small widths, to try the script")
    args = parser.parse_args()
    make = [sys.executable, Path(__file__).with_name("make_model.py"), "--ratios", "4"]
    make += ["--tiny"] if args.tiny else ["--vocabulary", "8192"]
    args.model.mkdir(parents=True, exist_ok=True)

    jobs: dict[str, Job] = {}
    for name in dict.fromkeys([*args.types, *map(baseline_of, args.types)]):
        path = args.model / f"{name}.gguf"
        subprocess.run([*map(str, make), "--type", name, path], stdout=sys.stderr, check=True)
        flags = [
            "-t",
            args.threads,
            "-p",
            args.prompt,
            "-n",
            args.generated,
            "-r",
            args.repetitions,
        ]
        jobs[name] = [[args.dsv4.resolve(), "bench", "-m", path, *flags, "-o", "json"]]
    tests = {f"pp{args.prompt}": (args.prompt, 0), f"tg{args.generated}": (0, args.generated)}
    comparisons = [
        Comparison(
            f"{title}, {name} against {baseline_of(name)}, t/s",
            rate_of(name, *test),
            rate_of(baseline_of(name), *test),
        )
        for name in args.types
        for title, test in tests.items()
    ]
    compare(jobs, comparisons, args.rounds)


if __name__ == "__main__":
    main()
