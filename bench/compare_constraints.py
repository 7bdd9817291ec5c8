#!/usr/bin/env python3
"""Run dsv4's matcher, and llguidance beside it, on MaskBench's schemas.

    compare_constraints.py --tokenizer tokenizer.json jsonschemabench/maskbench/data

It needs the packages of tests/requirements.txt, and for the comparison llguidance. A schema
passes if it compiles, and each of its instances is allowed just if it is valid. The status is 1 if
dsv4 allows an invalid instance or misses a target.
"""

import argparse
import json
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

Case = dict[str, Any]
Engine = Callable[[Case], Case]
PROGRAM = Path(__file__).parents[1] / "build/dsv4-constraint-bench"
END_TOKEN = 1
TIMES = {
    "compile": "compiling a schema",
    "masks": "a whole mask",
    "default": "added to a draw",
    "top_p": "added to a draw with top-p 0.95",
}


def start_dsv4(program: Path, tokenizer: Path) -> Engine:
    process = subprocess.Popen(
        [program, tokenizer], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )

    def run(case: Case) -> Case:
        assert process.stdin and process.stdout
        print(json.dumps(case), file=process.stdin, flush=True)
        return dict(json.loads(process.stdout.readline()))

    return run


def start_llguidance(path: Path) -> Engine:
    import llguidance
    from llguidance.numpy import allocate_token_bitmask, fill_next_token_bitmask

    tokenizer = llguidance.LLTokenizer(path.read_text(), eos_token=END_TOKEN)
    mask = allocate_token_bitmask(1, tokenizer.vocab_size)

    def follow(matcher: Any, tokens: list[int], times: list[float]) -> bool:
        for token in tokens:
            started = time.perf_counter()
            fill_next_token_bitmask(matcher, mask, 0)
            allowed = mask[0, token // 32] >> token % 32 & 1 and matcher.consume_token(token)
            times.append(1e6 * (time.perf_counter() - started))
            if not allowed:
                return False
        return bool(matcher.is_accepting())

    def run(case: Case) -> Case:
        grammar = json.dumps({"grammars": [{"json_schema": case["schema"]}]})
        started = time.perf_counter()
        matcher = llguidance.LLMatcher(tokenizer, grammar, log_level=0)
        result: Case = {"compile": 1e6 * (time.perf_counter() - started), "masks": []}
        if matcher.is_error():
            return result | {"refusal": matcher.get_error()}
        allowed = [follow(matcher.deep_copy(), one, result["masks"]) for one in case["instances"]]
        return result | {"allowed": allowed}

    return run


@dataclass
class Tally:
    counts: Counter[str] = field(default_factory=Counter)
    times: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    drafts: list[bool] = field(default_factory=list)

    def add(self, result: Case, valid: list[bool]) -> str:
        """Returns the schema's verdict."""
        if "refusal" in result:
            self.times["refusal"].append(result["compile"])
            verdict = "refused"
        else:
            for key in TIMES:
                self.times[key] += np.atleast_1d(result.get(key, [])).tolist()
            wrong = [
                ours for ours, right in zip(result["allowed"], valid, strict=True) if ours != right
            ]
            verdict = "too loose" if any(wrong) else "too strict" if wrong else "passed"
        self.drafts += result.get("drafts", [])
        self.counts[verdict] += 1
        return verdict

    def show(self, name: str) -> None:
        share = self.counts["passed"] / self.counts.total()
        counts = (f"{self.counts[key]} {key}" for key in ("refused", "too strict", "too loose"))
        print(
            f"{name}: {self.counts['passed']} of {self.counts.total()} passed ({share:.1%}),",
            ", ".join(counts),
        )
        print(f"  {'microseconds':34}{'mean':>9}{'median':>9}{'99%':>9}{'most':>9}")
        for key, title in (TIMES | {"refusal": "refusing a schema"}).items():
            if times := self.times[key]:
                figures = (np.mean(times), *np.percentile(times, [50, 99, 100]))
                print(f"  {title:34}" + "".join(f"{figure:9.0f}" for figure in figures))
        if self.drafts:
            right, tokens = sum(self.drafts), len(self.times["default"])
            print(f"  of {tokens} tokens, {len(self.drafts)} had a forced draft, {right} rightly")

    def meets_targets(self) -> bool:
        draws = [self.times[key] for key in ("default", "top_p") if self.times[key]]
        return (
            self.counts["too loose"] == 0
            and self.counts["passed"] >= 0.82 * self.counts.total()
            and bool(np.median(self.times["compile"]) <= 2000)
            and all(np.mean(times) <= 60 and np.percentile(times, 99) <= 1000 for times in draws)
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder of MaskBench's files")
    parser.add_argument("--tokenizer", type=Path, required=True, help="DeepSeek's tokenizer.json")
    parser.add_argument("--program", type=Path, default=PROGRAM, help="dsv4-constraint-bench")
    parser.add_argument("--every", type=int, default=1, help="take every so many files [1]")
    parser.add_argument("--draw-every", type=int, default=10, help="time draws for so many [10]")
    parser.add_argument("--alone", action="store_true", help="leave llguidance out")
    parser.add_argument("--log", type=Path, help="write each verdict of dsv4 to this file")
    args = parser.parse_args()

    tokenizer = Tokenizer.from_file(str(args.tokenizer))
    engines = {"dsv4": start_dsv4(args.program, args.tokenizer)}
    if not args.alone:
        engines["llguidance"] = start_llguidance(args.tokenizer)
    tallies = {name: Tally() for name in engines}
    log = []
    for index, path in enumerate(sorted(args.data.glob("*.json"))[:: args.every]):
        given = json.loads(path.read_text())
        texts = [json.dumps(test["data"], ensure_ascii=False) for test in given["tests"]]
        case = {
            "schema": given["schema"],
            "instances": [tokenizer.encode(text, add_special_tokens=False).ids for text in texts],
            "draws": index % args.draw_every == 0,
        }
        results = {name: run(case) for name, run in engines.items()}
        valid = [test["valid"] for test in given["tests"]]
        verdicts = {name: tallies[name].add(result, valid) for name, result in results.items()}
        log.append(json.dumps({"file": path.name, "verdict": verdicts["dsv4"]} | results["dsv4"]))
    if args.log:
        args.log.write_text("\n".join(log) + "\n")
    for name, tally in tallies.items():
        tally.show(name)
    sys.exit(not tallies["dsv4"].meets_targets())


if __name__ == "__main__":
    main()
