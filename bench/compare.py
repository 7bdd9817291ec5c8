#!/usr/bin/env python3
"""Race dsv4 against other engines' llama-bench programs, on the same file.

    compare.py -m bench.gguf 'ik=ik/bin/llama-bench -rtr 1' llama.cpp=llama/bin/llama-bench

Each engine runs once in every round, for both prefill and decode. Identical runs
can differ by 30% on a shared machine, so only ratios from one such table count.
"""

from rounds import Comparison, Job, compare, make_parser, peer, rate_of

US = "dsv4"


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument(
        "peers", type=peer, nargs="+", metavar="NAME=PATH", help="arguments may follow the path"
    )
    args = parser.parse_args()
    engines = {US: [args.dsv4.resolve(), "bench"], **dict(args.peers)}
    if len(engines) != 1 + len(args.peers):
        parser.error(f"each peer needs a name of its own, other than {US}")

    flags = ["-m", args.model, "-t", args.threads, "-p", args.prompt, "-n", args.generated]
    flags += ["-r", args.repetitions, "-o", "json"]
    jobs: dict[str, Job] = {name: [[*command, *flags]] for name, command in engines.items()}
    tests = {f"pp{args.prompt}": (args.prompt, 0), f"tg{args.generated}": (0, args.generated)}
    comparisons = [
        Comparison(f"{title} against {name}, t/s", rate_of(US, *test), rate_of(name, *test))
        for title, test in tests.items()
        for name, _ in args.peers
    ]
    compare(jobs, comparisons, args.rounds)


if __name__ == "__main__":
    main()
