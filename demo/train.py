"""Trains the toy model and its tokenizer from nothing, and writes them as a V4 checkpoint."""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from tokenizers import Tokenizer

import checkpoint
from chat_format import render
from chats import ChatWriter, held_out_pairs
from config import Config
from evaluate import MODEL_FOLDER
from examples import Example, reply_losses
from network import Network, Rounding
from optimizer import Optimizer, schedule
from tokenizer import save_tokenizer, train_tokenizer

TOKENIZER_CHATS = 20_000
TOKENS_PER_STEP = 1000
REPORT_EVERY = 50


def batches(writer: ChatWriter, tokenizer: Tokenizer) -> Iterator[list[Example]]:
    while True:
        examples: list[Example] = []
        while sum(len(example.tokens) for example in examples) < TOKENS_PER_STEP:
            examples.append(Example.encode(writer.chat(), tokenizer))
        yield examples


def train(network: Network, data: Iterator[list[Example]], steps: int) -> None:
    optimizer = Optimizer(network)
    started = time.monotonic()
    tokens, loss_sum = 0, 0.0
    for step, rate_factor, quantized in schedule(steps):
        examples = next(data)
        rounding = Rounding(caches=quantized, expert_inputs=quantized)
        loss = reply_losses(network, examples, rounding).mean()
        optimizer.step(loss, rate_factor, quantized)

        tokens += sum(len(example.tokens) for example in examples)
        loss_sum += loss.item()
        if step % REPORT_EVERY == 0:
            seconds = time.monotonic() - started
            mean = loss_sum / REPORT_EVERY
            print(f"step {step}: loss {mean:.5f}, {tokens:,} tokens, {seconds:.0f} s", flush=True)
            loss_sum = 0.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=MODEL_FOLDER, help="checkpoint folder")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)

    torch.manual_seed(options.seed)
    torch.set_flush_denormal(True)  # sharp softmaxes make denormals, which are slow
    config = Config()
    writer = ChatWriter(options.seed)
    texts = [span.text for _ in range(TOKENIZER_CHATS) for span in render(writer.chat())]
    tokenizer = train_tokenizer(texts, config.vocab_size)
    network = Network(config)
    train(network, batches(writer, tokenizer), options.steps)

    checkpoint.save(network, options.output)
    save_tokenizer(tokenizer, options.output / "tokenizer.json")
    pairs = "".join(f"{a} {b}\n" for a, b in held_out_pairs())
    (options.output.parent / "held-out-sums.txt").write_text(pairs, encoding="utf-8")


if __name__ == "__main__":
    main()
