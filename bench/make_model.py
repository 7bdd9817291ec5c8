#!/usr/bin/env python3
"""Write a random-weight DeepSeek V4 or V4.1 model, as GGUF or in DeepSeek's own layout.

The default has every width of V4-Flash but only 6 layers and 32 experts, so one
layer costs what a real layer costs while the model fits a small machine. Its
output is noise: use it to measure speed and to compare implementations.

    make_model.py bench.gguf                     MXFP4 experts, Q8_0 dense
    make_model.py --mix q2 bench-q2.gguf         IQ2_XXS and Q2_K experts
    make_model.py --format safetensors official  FP4 experts, FP8 dense
    make_model.py --v41 bench41.gguf             V4.1-Flash: 10 layers, 16 experts
    make_model.py --tiny --mix mixed t.gguf      a few MB, many tensor types
    make_model.py --full --dry-run               sizes of the real model

The same options give the same bytes. Only numpy is needed.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from synthetic import gguf, official
from synthetic.formats import MIXES, OFFICIAL, TYPES
from synthetic.metadata import model_metadata, tokenizer_metadata
from synthetic.plan import Planner
from synthetic.shape import FULL, TINY, V41, V41_FULL, V41_TINY, Shape


def print_summary(plan: Planner) -> None:
    """Print the size, and the weight traffic and arithmetic of one token."""
    used = plan.shape.experts_used / plan.shape.experts
    read = {"routed experts": 0.0, "other layer weights": 0.0, "head": 0.0}
    products = 0.0
    for tensor in plan.tensors:
        if any(part in tensor.name for part in ("token_embd", "tid2eid", "_ape")):
            continue  # lookup tables: one row per token
        if tensor.name.startswith("output"):
            read["head"] += tensor.size
        elif "_exps" in tensor.name:
            read["routed experts"] += tensor.size * used
            products += tensor.values * used
        else:
            read["other layer weights"] += tensor.size
            products += tensor.values
    size = sum(tensor.size for tensor in plan.tensors)
    parts = ", ".join(f"{name} {count / 1e6:.1f}" for name, count in read.items())
    print(f"tensors: {len(plan.tensors)}, {size / 1e9:.3f} GB ({size / 2**30:.2f} GiB)")
    print(f"weights read per decoded token: {sum(read.values()) / 1e6:.1f} MB ({parts})")
    print(f"weight multiply-adds per prompt token, no head: {products / 1e6:.1f} M")


def ratio_list(text: str) -> tuple[int, ...]:
    ratios = tuple(int(part) for part in text.split(","))
    if not set(ratios) <= {0, 4, 128}:
        raise argparse.ArgumentTypeError("each ratio must be 0, 4 or 128")
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("output", type=Path, nargs="?", help="file, or folder, to write")
    parser.add_argument("--format", choices=("gguf", "safetensors"), default="gguf")
    parser.add_argument("--v41", action="store_true", help="V4.1 in place of V4; GGUF only")
    presets = parser.add_mutually_exclusive_group()
    presets.add_argument("--tiny", action="store_true", help="small widths, a few MB")
    presets.add_argument("--full", action="store_true", help="all of Flash's layers and experts")
    parser.add_argument("--mix", choices=MIXES, help="GGUF tensor types [mxfp4]")
    quantized = [name for name, kind in TYPES.items() if kind.code and kind.block_values > 1]
    parser.add_argument("--type", choices=quantized, help="for routed experts and Engram's table")
    parser.add_argument(
        "--ratios",
        type=ratio_list,
        help="one per layer; llama.cpp needs at least one 4",
    )
    parser.add_argument("--experts", type=int, help="routed experts per layer")
    parser.add_argument("--vocabulary", type=int, help="tokens; DeepSeek's tokenizer has 129280")
    parser.add_argument("--tokenizer", type=Path, help="embed this tokenizer.json")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--dry-run", action="store_true", help="print sizes only")
    args = parser.parse_args()

    is_gguf = args.format == "gguf"
    if args.v41 and (args.ratios is not None or not is_gguf):
        parser.error("--ratios and --format safetensors are for V4")
    tiny, usual, full = (V41_TINY, V41, V41_FULL) if args.v41 else (TINY, Shape(), FULL)
    shape = tiny if args.tiny else full if args.full else usual
    if args.vocabulary is not None:
        shape = replace(shape, vocab=args.vocabulary)
    if args.ratios is not None:
        hash_layers = min(shape.hash_layers, len(args.ratios))
        shape = replace(shape, ratios=args.ratios, hash_layers=hash_layers)
    if args.experts is not None:
        shape = replace(shape, experts=args.experts)
    if shape.experts < shape.experts_used:
        parser.error(f"--experts must be at least {shape.experts_used}")
    if args.seed < 0:
        parser.error("--seed must not be negative")
    if args.output is None and not args.dry_run:
        parser.error("give an output file or --dry-run")
    if not is_gguf and (args.mix or args.type or args.tokenizer):
        parser.error("--mix, --type and --tokenizer are for --format gguf")

    mix = MIXES[args.mix or "mxfp4"] if is_gguf else OFFICIAL
    if args.type:
        mix = mix | dict.fromkeys(("gate_up", "down", "engram"), (args.type,))
    plan = Planner(shape, mix)
    print_summary(plan)
    if args.dry_run:
        return
    if is_gguf:
        metadata = model_metadata(shape) | tokenizer_metadata(shape.vocab, args.tokenizer)
        gguf.write_file(args.output, metadata, plan, args.seed)
    else:
        official.write_folder(args.output, plan, args.seed)


if __name__ == "__main__":
    main()
