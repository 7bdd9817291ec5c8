"""Runs llama-bench and its likes in interleaved rounds, and compares what they report.

A shared machine's speed drifts over minutes. Every job therefore runs once in each round, and a
comparison never reaches outside one set of rounds.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

ENOUGH_ROUNDS = 5

Command = Sequence[object]
Job = Sequence[Command]  # commands that run at the same time
Record = dict[str, Any]  # one test, as `-o json` gives it
Reader = Callable[[str, str], Iterable[Record]]  # of stdout and stderr


@dataclass(frozen=True)
class Result:
    """What one job reported in one round."""

    name: str
    records: list[Record]

    def rate(self, prompt: int = 0, generated: int = 0, depth: int = 0) -> float:
        """Tokens per second: each command's median repetition, summed over the commands."""
        rates = [
            float(median(record["samples_ts"]))
            for record in self.records
            # ik_llama.cpp has no depths.
            if (record["n_prompt"], record["n_gen"], record.get("n_depth", 0))
            == (prompt, generated, depth)
        ]
        if not rates:
            sys.exit(f"{self.name} reported no test with -p {prompt} -n {generated} -d {depth}")
        return sum(rates)


Round = dict[str, Result]


@dataclass(frozen=True)
class Comparison:
    """Two figures that each round yields, and whose ratio is of interest."""

    title: str
    figure: Callable[[Round], float]
    baseline: Callable[[Round], float]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def peer(text: str) -> tuple[str, list[str]]:
    name, _, command = text.partition("=")
    words = shlex.split(command)
    if not name or not words:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=PATH")
    return name, [str(Path(words[0]).expanduser()), *words[1:]]


def make_parser(description: str | None) -> argparse.ArgumentParser:
    """A parser with the flags that every comparison has."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    built = Path(__file__).resolve().parent.parent / "build" / "dsv4-rank"
    add = parser.add_argument
    add("-m", "--model", type=Path, required=True)
    add("--dsv4", type=Path, default=built, metavar="PATH", help="our program [build/dsv4-rank]")
    add("-t", "--threads", type=positive, default=len(os.sched_getaffinity(0)), help="[all CPUs]")
    add("-p", "--prompt", type=positive, default=512, help="tokens of prefill [512]")
    add("-n", "--generated", type=positive, default=128, help="tokens of decode [128]")
    add("-r", "--repetitions", type=positive, default=1, help="of a test within a round [1]")
    add("--rounds", type=positive, default=ENOUGH_ROUNDS, help=f"[{ENOUGH_ROUNDS}]")
    return parser


def add_two_rank_flags(parser: argparse.ArgumentParser) -> None:
    cpus = sorted(os.sched_getaffinity(0))
    add = parser.add_argument
    add("--split", help="the layers of the 2 ranks")
    add("--cpus", type=int, nargs=2, default=(cpus * 2)[:2], help="for one-thread ranks and jobs")


def on_each_cpu(cpus: Iterable[int], command: Command) -> list[Command]:
    return [["taskset", "-c", cpu, *command] for cpu in cpus]


def as_two_ranks(first: Command, second: Command) -> Command:
    return ["mpirun", "--bind-to", "none", "-np", 1, *first, ":", "-np", 1, *second]


def batch_command(program: Path, requests: Path, *flags: object) -> Command:
    """Each run has a folder of its own, and so a new output."""
    shell = ["sh", "-c", 'exec "$@" -o "$TMPDIR/out.jsonl"', "sh"]
    return [*shell, program.resolve(), "batch", "-i", requests, *flags]


def find_records(output: str, _log: str = "") -> Iterator[Record]:
    """The tests in a program's stdout, where some peers also log."""
    decoder = json.JSONDecoder()
    for brace in re.finditer(r"\{", output):
        try:
            record, _ = decoder.raw_decode(output, brace.start())
        except json.JSONDecodeError:
            continue
        if "samples_ts" in record:
            yield record


def run_job(name: str, job: Job, read: Reader) -> Result:
    with ExitStack() as stack:
        running = []
        for command in job:
            words = [str(word) for word in command]
            # MPI jobs that start at the same moment race over a shared temporary folder.
            folder = Path(stack.enter_context(TemporaryDirectory()))
            env = os.environ | {"TMPDIR": str(folder)}
            with (folder / "out").open("w") as out, (folder / "err").open("w") as err:
                try:
                    process = subprocess.Popen(
                        words, stdin=subprocess.DEVNULL, stdout=out, stderr=err, env=env
                    )
                except OSError as error:
                    sys.exit(f"cannot run {name}: {error}")
            stack.enter_context(process)
            stack.callback(process.terminate)
            running.append((words, process, folder))

        records: list[Record] = []
        for words, process, folder in running:
            if process.wait() != 0:
                log = (folder / "err").read_text(errors="replace").splitlines()[-20:]
                failure = f"{name} failed with status {process.returncode}: {shlex.join(words)}"
                sys.exit("\n".join([*log, failure]))
            records += read(*((folder / f).read_text(errors="replace") for f in ("out", "err")))
    return Result(name, records)


def run_round(jobs: dict[str, Job], number: int, read: Reader) -> Round:
    """Each round starts one job later, so that no job always has the same place."""
    names = list(jobs)
    first = number % len(names)
    return {name: run_job(name, jobs[name], read) for name in names[first:] + names[:first]}


def print_table(rows: list[list[str]]) -> None:
    """Markdown, with the first row as its header and all columns but the first aligned right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    for title, *figures in [rows[0], rule, *rows[1:]]:
        cells = [title.ljust(widths[0]), *map(str.rjust, figures, widths[1:])]
        print("|", " | ".join(cells), "|")


def compare(
    jobs: dict[str, Job], comparisons: list[Comparison], rounds: int, read: Reader = find_records
) -> None:
    """Runs the rounds, logging each one's figures, then prints the medians and their ratios."""
    for name, job in jobs.items():
        for command in job:
            print(f"{name}: {shlex.join(map(str, command))}", file=sys.stderr)
    samples: list[list[tuple[float, float]]] = [[] for _ in comparisons]
    for number in range(rounds):
        print(f"round {number + 1} of {rounds}", file=sys.stderr)
        results = run_round(jobs, number, read)
        for comparison, pairs in zip(comparisons, samples, strict=True):
            figure, baseline = comparison.figure(results), comparison.baseline(results)
            pairs.append((figure, baseline))
            print(f"  {comparison.title}: {figure:.2f} / {baseline:.2f}", file=sys.stderr)

    rows = [["measure", "median", "against", "ratio", "ratio by round"]]
    for comparison, pairs in zip(comparisons, samples, strict=True):
        figure, baseline = map(median, zip(*pairs, strict=True))
        ratios = [a / b for a, b in pairs]
        figures = (f"{value:.2f}" for value in (figure, baseline, figure / baseline))
        rows.append([comparison.title, *figures, f"{min(ratios):.2f} to {max(ratios):.2f}"])
    print_table(rows)
    if rounds < ENOUGH_ROUNDS:
        print(f"\nFewer than {ENOUGH_ROUNDS} rounds: these figures are only a first look.")


def rate_of(
    job: str, prompt: int = 0, generated: int = 0, depth: int = 0
) -> Callable[[Round], float]:
    return lambda results: results[job].rate(prompt, generated, depth)
