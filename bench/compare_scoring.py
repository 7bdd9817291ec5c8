#!/usr/bin/env python3
"""Time scoring in a batch: four options against one, and a long text against `bench --all-logits`.

    compare_scoring.py -m bench.gguf

The batches ask what lm-evaluation-harness asks, and their times include writing the answers.
"""

import json
import random
import re
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from rounds import (
    Command,
    Comparison,
    Job,
    Record,
    Round,
    batch_command,
    compare,
    find_records,
    make_parser,
    positive,
    rate_of,
)

QUESTIONS, OPTION_TOKENS = 3, 8


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--context", type=positive, default=1000, help="its tokens [1000]")
    args = parser.parse_args()
    contexts = [random.Random(q).choices(range(2, 500), k=args.context) for q in range(QUESTIONS)]
    length = args.context + OPTION_TOKENS
    common = ["-m", args.model, "-t", args.threads]

    def read(output: str, log: str) -> list[Record]:
        """A batch's rate counts one option of each question."""
        rates = [QUESTIONS * length / float(s) for s in re.findall(r"requests in ([\d.]+) s", log)]
        ours: list[Record] = [{"n_prompt": length, "n_gen": 0, "samples_ts": rates}]
        return ours if rates else list(find_records(output))

    def seconds_of(job: str) -> Callable[[Round], float]:
        return lambda results: length / rate_of(job, length)(results)

    with TemporaryDirectory() as folder:

        def batch(options: int) -> Command:
            path = Path(folder) / f"{options}.jsonl"
            fields = {"echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0}
            lines = (
                {"prompt": context + [2 + i] * OPTION_TOKENS} | fields
                for context in contexts
                for i in range(options)
            )
            path.write_text("".join(json.dumps(line) + "\n" for line in lines))
            return batch_command(args.dsv4, path, *common)

        bench = ["bench", *common, "-p", length, "-n", 0, "--all-logits", "-r", 2, "-o", "json"]
        jobs: dict[str, Job] = {
            "one": [batch(1)],
            "four": [batch(4)],
            "bench": [[args.dsv4.resolve(), *bench]],
        }
        comparisons = [
            Comparison("four options against one, s", seconds_of("four"), seconds_of("one")),
            Comparison(
                "scoring against bench --all-logits, t/s",
                rate_of("one", length),
                rate_of("bench", length),
            ),
        ]
        compare(jobs, comparisons, args.rounds, read)


if __name__ == "__main__":
    main()
