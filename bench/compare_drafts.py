#!/usr/bin/env python3
"""Compare decoding with scripted drafts against plain decoding.

    compare_drafts.py -m bench.gguf --right 0.75 0

A random model has no drafter worth the name, so the drafts come from its own greedy reply, with
each token spoilt by chance. Making them costs nothing, which a real drafter's do.
"""

import json
import random
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from rounds import Command, Comparison, Job, Record, compare, make_parser, rate_of


def read_reply_rate(output: str, log: str) -> list[Record]:
    tokens = json.loads(output)["tokens"]
    rates = [float(rate) for rate in re.findall(r"\| reply .*?([\d.]+) tokens/s", log)]
    return [{"n_prompt": 0, "n_gen": len(tokens), "samples_ts": rates}]


def spoil(tokens: list[int], right: float, chance: Callable[[], float]) -> list[int]:
    return [token if chance() < right else int(token == 0) for token in tokens]


def write_tokens(path: Path, tokens: list[int]) -> Path:
    path.write_text(" ".join(map(str, tokens)))
    return path


def plain_reply(command: Command) -> list[int]:
    result = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=False)
    if result.returncode != 0:
        sys.exit(result.returncode)
    return list(json.loads(result.stdout)["tokens"])


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument(
        "--right", type=float, nargs="+", default=[0.75, 0], help="chances of a draft [0.75 0]"
    )
    args = parser.parse_args()
    generator = random.Random(1)
    with TemporaryDirectory() as name:
        folder = Path(name)
        prompt = write_tokens(folder / "prompt", generator.choices(range(256), k=args.prompt))
        generate = [args.dsv4.resolve(), "-m", args.model, "-t", args.threads, "--tokens", prompt]
        generate += ["-n", args.generated, "--temp", 0, "--ignore-eos", "--json"]
        plain = [*generate, "--spec-type", "none"]
        reply = plain_reply(plain)

        jobs: dict[str, Job] = {"plain": [plain]}
        comparisons = []
        for right in args.right:
            job = f"{right:.0%} right"
            script = write_tokens(folder / job, spoil(reply, right, generator.random))
            jobs[job] = [[*generate, "--spec-script", script]]
            rates = (rate_of(which, 0, args.generated) for which in (job, "plain"))
            comparisons.append(Comparison(f"tg{args.generated}, scripted, {job}, t/s", *rates))
        compare(jobs, comparisons, args.rounds, read_reply_rate)


if __name__ == "__main__":
    main()
