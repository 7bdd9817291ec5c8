#!/usr/bin/env python3
"""Time two shards against one rank with both cores, and two replicas against two jobs.

    compare_grid.py -m bench.gguf

A batch's rate is that of its whole run, with the prompts, the sampling and the writing.
"""

import json
import random
import re
from pathlib import Path
from tempfile import TemporaryDirectory

from rounds import (
    Command,
    Comparison,
    Job,
    Record,
    add_two_rank_flags,
    as_two_ranks,
    batch_command,
    compare,
    find_records,
    make_parser,
    on_each_cpu,
    positive,
    rate_of,
)


def read(output: str, log: str) -> list[Record]:
    rates = re.findall(r"\| replies: \d+ tokens, ([\d.]+) tokens/s", log)
    batch: list[Record] = [{"n_prompt": 0, "n_gen": 0, "samples_ts": [float(r)]} for r in rates]
    return batch or list(find_records(output))


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--requests", type=positive, default=16, help="for each replica [16]")
    add_two_rank_flags(parser)
    args = parser.parse_args()
    lengths = ["-p", args.prompt, "-n", args.generated, "-r", args.repetitions]
    bench = [args.dsv4.resolve(), "bench", "-m", args.model, *lengths, "-o", "json"]

    with TemporaryDirectory() as folder:

        def batch(replicas: int) -> Command:
            path = Path(folder) / f"{replicas}.jsonl"
            count = replicas * args.requests
            prompts = (random.Random(i).choices(range(2, 500), k=16) for i in range(count))
            path.write_text("".join(json.dumps({"prompt": p}) + "\n" for p in prompts))
            flags = ["-m", args.model, "-t", 1, "-n", args.generated, "--ignore-eos", "-c", 1024]
            flags += ["--spec-type", "none", "--parallel", max(1, args.requests // 2)]
            return batch_command(args.dsv4, path, *flags, "-dp", replicas)

        jobs: dict[str, Job] = {
            "one rank": [[*bench, "-t", 2]],
            "shards": [as_two_ranks(*on_each_cpu(args.cpus, [*bench, "-t", 1, "-tp", 2]))],
            "jobs": on_each_cpu(args.cpus, batch(1)),
            "replicas": [as_two_ranks(*on_each_cpu(args.cpus, batch(2)))],
        }
        comparisons = [
            Comparison(
                f"{name}, 2 shards against 1 rank, t/s",
                rate_of("shards", *test),
                rate_of("one rank", *test),
            )
            for name, test in [("decode", (0, args.generated)), ("prefill", (args.prompt, 0))]
        ]
        comparisons.append(
            Comparison(
                "a batch, 2 replicas against 2 jobs, t/s", rate_of("replicas"), rate_of("jobs")
            )
        )
        compare(jobs, comparisons, args.rounds, read)


if __name__ == "__main__":
    main()
