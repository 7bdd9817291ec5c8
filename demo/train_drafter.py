"""Trains a DSpark drafter for a checkpoint's frozen trunk, and adds it to the checkpoint."""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import torch
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional as F

import checkpoint
from chat_format import PAD
from chats import ChatWriter
from config import Config
from drafter import Drafter
from evaluate import MODEL_FOLDER
from examples import Example
from network import Network, Rounding
from optimizer import Optimizer, schedule
from transcript import Transcript, leading

STAGES = 2
BLOCK_SIZE = 5
TAPPED_LAYERS = [3, 4, 5]
MARKOV_RANK = 64
CLUSTERS_PER_STEP = 24  # anchors come in clusters, which share the work on their windows
ANCHORS_PER_CLUSTER = 4
CLUSTER_STRIDE = 7
CONFIDENCE_WEIGHT = 0.2
REPORT_EVERY = 100


def with_drafter(config: Config, noise_token: int) -> Config:
    return replace(
        config,
        compress_ratios=config.compress_ratios[: config.num_hidden_layers] + [0] * STAGES,
        num_nextn_predict_layers=1,  # as in the releases, whatever the number of stages
        dspark_block_size=BLOCK_SIZE,
        dspark_noise_token_id=noise_token,
        dspark_target_layer_ids=TAPPED_LAYERS,
        dspark_markov_rank=MARKOV_RANK,
    )


def sample(anchors: Tensor) -> Tensor:
    starts = torch.randint(len(anchors), (CLUSTERS_PER_STEP, 1))
    picks = starts + CLUSTER_STRIDE * torch.arange(ANCHORS_PER_CLUSTER)
    return anchors[picks.flatten() % len(anchors)]


def losses(
    drafter: Drafter, trunk: Network, data: Transcript, anchors: Tensor, rounding: Rounding
) -> tuple[Tensor, Tensor]:
    """The losses of the tokens and of the confidence. The Markov head sees the right tokens."""
    targets, in_reply = data.continuations(anchors, BLOCK_SIZE)
    previous = torch.cat([data.text.tokens[anchors + 1, None], targets[:, :-1]], 1)
    states = drafter(trunk, replace(data.text, rounding=rounding), data.taps, anchors)
    logits, confidence = drafter.predict(trunk, states[in_reply], previous[in_reply])
    right = torch.zeros_like(in_reply)
    right[in_reply] = logits.argmax(1) == targets[in_reply]
    # Confidence is the chance that a draft is accepted, given that the earlier ones were.
    reached = F.pad(leading(right)[:, :-1], (1, 0), value=True)[in_reply]
    return (
        F.cross_entropy(logits, targets[in_reply]),
        F.binary_cross_entropy_with_logits(confidence[reached], right[in_reply][reached].float()),
    )


def train(drafter: Drafter, trunk: Network, data: Transcript, steps: int) -> None:
    optimizer = Optimizer(drafter)
    anchors = data.anchors()
    print(f"{len(data.taps):,} tokens, {len(anchors):,} anchors", flush=True)
    started = time.monotonic()
    loss_sums = torch.zeros(2)
    for step, rate_factor, quantized in schedule(steps):
        rounding = Rounding(caches=quantized, expert_inputs=quantized)
        tokens, confidence = losses(drafter, trunk, data, sample(anchors), rounding)
        optimizer.step(tokens + CONFIDENCE_WEIGHT * confidence, rate_factor, quantized)

        loss_sums += torch.stack([tokens, confidence]).detach()
        if step % REPORT_EVERY == 0:
            seconds = time.monotonic() - started
            means = "token loss {:.4f}, confidence loss {:.4f}".format(*loss_sums / REPORT_EVERY)
            print(f"step {step}: {means}, {seconds:.0f} s", flush=True)
            loss_sums.zero_()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=MODEL_FOLDER)
    parser.add_argument("--chats", type=int, default=3000)
    parser.add_argument("--steps", type=int, default=2500)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    torch.manual_seed(options.seed)
    torch.set_flush_denormal(True)  # sharp softmaxes make denormals, which are slow
    trunk = checkpoint.load(options.folder).requires_grad_(False)
    tokenizer = Tokenizer.from_file(str(options.folder / "tokenizer.json"))
    writer = ChatWriter(options.seed)
    examples = [Example.encode(writer.chat(), tokenizer) for _ in range(options.chats)]
    drafter = Drafter(with_drafter(trunk.config, noise_token=tokenizer.get_vocab()[PAD]))
    train(drafter, trunk, Transcript.record(trunk, examples, TAPPED_LAYERS), options.steps)
    checkpoint.save_drafter(drafter, options.folder)


if __name__ == "__main__":
    main()
