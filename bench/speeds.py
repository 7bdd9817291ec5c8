#!/usr/bin/env python3
"""Measure the tables of docs/performance.md, and print each with its command.

    speeds.py models --ik ik/bin --llama llama/bin >speeds.md

The models, 25 GB in all, are written into the folder and used again. On a slow processor the
prompts and replies are shorter. A table that fails, misses a target of its own or runs out of time
is named, and the status is then 1. It needs two cores, numpy, and a build with the tests.
"""

import argparse
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

from rounds import Command, positive

HERE = Path(os.path.relpath(Path(__file__).parent))
MODELS = {
    "bench.gguf": [],
    "bench-q2.gguf": ["--mix", "q2"],
    "bench41.gguf": ["--v41"],
    "official": ["--format", "safetensors"],
}
TYPES = ["Q4_0", "Q5_0", "IQ4_NL", "IQ4_XS", "Q3_K", "IQ1_S", "IQ1_M"]
# At full size, three rounds of all tables take as long as prefilling this many tokens.
FULL_SIZE_TOKENS = 440_000


def make_models(folder: Path, tiny: bool) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, flags in MODELS.items():
        if not (folder / name).exists():
            partial = folder / f"{name}.partial"
            command = [sys.executable, str(HERE / "make_model.py"), *flags, *["--tiny"] * tiny]
            subprocess.run([*command, partial], stdout=sys.stderr, check=True)
            partial.rename(folder / name)


def choose_divisor(args: argparse.Namespace, seconds: float) -> int:
    """What to divide the lengths by, so that all tables fit in the time."""
    command = [args.build / "dsv4-rank", "bench", "-m", args.models / "bench.gguf", "-t", "2"]
    command += ["-p", "256", "-n", "0", "-r", "1", "-o", "json"]
    (test,) = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    print(f"Two cores of {test['cpu_info']}, {test['kernels']}, commit {test['build_commit']}")
    needed = FULL_SIZE_TOKENS * args.rounds / 3 / test["avg_ts"]
    return next((divisor for divisor in (1, 2, 4) if needed / divisor <= seconds), 8)


def tables(args: argparse.Namespace, divisor: int) -> dict[str, Command]:
    p, n, rounds = 512 // divisor, 32 // divisor, ["--rounds", args.rounds]
    rank = args.build / "dsv4-rank"

    def script(name: str, model: str, *flags: object) -> Command:
        common = ["--dsv4", rank, "-m", args.models / model, "-t", 2, "-p", p, "-n", n, *rounds]
        return [HERE / f"{name}.py", *common, *flags]

    def peer(name: str, folder: Path | None, program: str = "llama-bench") -> list[str]:
        return [f"{name}={shlex.quote(str(folder))}/{program}"] if folder else []

    llama, ik = peer("llama.cpp", args.llama), peer("ik", args.ik)
    races = {
        "MXFP4": ("bench.gguf", [*peer("ik", args.ik, "llama-bench -rtr 1"), *llama]),
        "2 bits": ("bench-q2.gguf", ik or llama),
        "V4.1": ("bench41.gguf", llama),
    }
    found = {
        name: script("compare", file, *peers) for name, (file, peers) in races.items() if peers
    }

    sizes = ["--depth", 8 * p, "--long-prompt", 2 * p, "--step-depth", p, "-ub", p // 4]
    batched = peer("llama.cpp", args.llama, "llama-batched-bench")
    synthetic = "v4-mini --layers 4" if args.tiny else "v4-flash --layers 4 --experts 32"
    found |= {
        "itself": script(
            "compare_self", "bench.gguf", "--official", args.models / "official", *sizes
        ),
        "batches": script("compare_batch", "bench.gguf", "-n", n // 2, *batched),
        "shards and replicas": script("compare_grid", "bench.gguf", "--requests", 8),
        "drafts": script("compare_drafts", "bench.gguf", "-p", 32, "-n", 4 * n),
        "scoring": script("compare_scoring", "bench.gguf", "--context", p),
        "types": script("compare_types", "types", *["--tiny"] * args.tiny, *TYPES),
        "predictions": [
            *(HERE / "compare_predictions.py", "--build", args.build, *rounds),
            *("--model", f"--synthetic {synthetic}", "--split", "2,2"),
            *("-p", p, "-ub", p // 4, "-n", n // 2, "two=mpirun -np 2"),
        ],
        "sampler": [args.build / "dsv4-sampler-bench"],
    }
    if args.maskbench:
        program = ["--program", args.build / "dsv4-constraint-bench", "--every", 10 * divisor]
        found["schemas"] = [
            HERE / "compare_constraints.py",
            *program,
            "--tokenizer",
            *args.maskbench,
        ]
    return found


def run_table(command: list[str], seconds: float) -> bool:
    interpreter = [sys.executable] * command[0].endswith(".py")
    process = subprocess.Popen([*interpreter, *command], start_new_session=True)
    try:
        return process.wait(seconds) == 0
    except subprocess.TimeoutExpired:
        return False
    finally:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGTERM)
            process.wait()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("models", type=Path, metavar="FOLDER")
    add("--ik", type=Path, metavar="FOLDER", help="with ik_llama.cpp's llama-bench")
    add("--llama", type=Path, metavar="FOLDER", help="with llama-bench and llama-batched-bench")
    add("--maskbench", type=Path, nargs=2, metavar=("TOKENIZER.json", "DATA"), help="time schemas")
    add("--build", type=Path, default=HERE.parent / "build", metavar="FOLDER", help="[build]")
    add("--minutes", type=float, default=25, help="for the whole run [25]")
    add("--rounds", type=positive, default=3, help="[3]")
    add("--tiny", action="store_true", help="small models, to try the script")
    args = parser.parse_args()
    deadline = time.monotonic() + 60 * args.minutes
    make_models(args.models, args.tiny)

    missing = []
    for title, words in tables(args, choose_divisor(args, deadline - time.monotonic())).items():
        command, seconds = list(map(str, words)), deadline - time.monotonic()
        print(f"\n## {title}\n\n    {shlex.join(command)}\n", flush=True)
        if seconds <= 0 or not run_table(command, seconds):
            missing.append(title)
    if missing:
        sys.exit(f"These tables failed, missed a target or ran out of time: {', '.join(missing)}")


if __name__ == "__main__":
    main()
