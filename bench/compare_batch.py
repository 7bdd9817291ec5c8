#!/usr/bin/env python3
"""Compare the decoding of many sequences: with one, across ranks, and with other engines.

    compare_batch.py -m bench.gguf --split 3,3 'ik=ik/bin/llama-batched-bench -rtr'

Our figures are those of whole `dsv4-rank batch` runs, with sampling and writing. Rows that route
alike read fewer experts, so name a peer that feeds every sequence the same token in --alike, and it
is compared with a batch of equal greedy requests too.
"""

import json
import re
from functools import partial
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
    make_parser,
    on_each_cpu,
    peer,
    positive,
    rate_of,
)

OUR_RATE = r"\| replies: \d+ tokens, ([\d.]+) tokens/s"
PEER_RATE = r"^\|(?: *[\d.]+ *\|){7} *([\d.]+) *\|"  # S_TG, in a row of figures


def read_rate(generated: int, output: str, log: str) -> list[Record]:
    rates = re.findall(OUR_RATE, log) or re.findall(PEER_RATE, output + log, re.MULTILINE)
    return [{"n_prompt": 0, "n_gen": generated, "samples_ts": [float(r)]} for r in rates[:1]]


def write_requests(path: Path, tokens: list[int]) -> Path:
    path.write_text("".join(json.dumps({"prompt": [token]}) + "\n" for token in tokens))
    return path


def main() -> None:
    parser = make_parser(__doc__)
    add = parser.add_argument
    add("peers", type=peer, nargs="*", metavar="NAME=PATH", help="arguments may follow the path")
    add("--alike", action="append", default=[], metavar="NAME", help="see above")
    add("--sequences", type=positive, default=16, help="[16]")
    add_two_rank_flags(parser)
    args = parser.parse_args()
    many, context = args.sequences, args.generated + 1

    with TemporaryDirectory() as folder:

        def batch(count: int, *flags: object, alike: bool = False) -> Command:
            tokens = [2 if alike else 2 + i for i in range(count)]
            requests = write_requests(Path(folder) / f"{count}-{alike}.jsonl", tokens)
            common = ["-m", args.model, "--parallel", count, "-t", args.threads, "-c", context]
            common += ["--ignore-eos", "--spec-type", "none"]
            return batch_command(args.dsv4, requests, *common, *flags)

        def pinned(count: int, *flags: object) -> list[Command]:
            return on_each_cpu(args.cpus, batch(count, "-t", 1, *flags))

        first, second = pinned(2 * many, *(["--split", args.split] if args.split else []))
        jobs: dict[str, Job] = {
            "one": [batch(1)],
            "many": [batch(many)],
            "2 ranks": [as_two_ranks(first, second)],
            "2 jobs": pinned(many),
        }
        rows = [
            (f"{many} sequences against 1", "many", "one"),
            (f"{2 * many} on 2 ranks against 2 jobs of {many}", "2 ranks", "2 jobs"),
        ]
        for name, command in args.peers:
            flags = ["-m", args.model, "-t", args.threads, "-c", many * max(context, 256)]
            flags += ["-npp", 1, "-ntg", args.generated, "-npl", many]
            jobs[f"peer {name}"] = [[*command, *flags]]
            rows.append((f"{many} sequences against {name}", "many", f"peer {name}"))
            if name in args.alike:
                jobs["alike"] = [batch(many, "--temp", 0, alike=True)]
                rows.append((f"{many} equal sequences against {name}", "alike", f"peer {name}"))

        rate = partial(rate_of, generated=args.generated)
        comparisons = [Comparison(f"{title}, t/s", rate(a), rate(b)) for title, a, b in rows]
        compare(jobs, comparisons, args.rounds, partial(read_rate, args.generated))


if __name__ == "__main__":
    main()
