"""Measures how many tokens the trunk commits in a round of greedy speculation.

A round commits its accepted drafts and one token of the trunk's own, up to the reply's end. The
reply's first token comes from the prompt's pass and belongs to no round.
"""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from tokenizers import Tokenizer
from torch import Tensor

import checkpoint
from drafter import Drafter
from evaluate import MODEL_FOLDER, suites
from examples import Example
from network import Network
from transcript import Transcript, leading

DRAFT_COUNTS = (3, 5)
ANCHORS_PER_BATCH = 128


@dataclass(frozen=True)
class Drafts:
    """A greedy draft from every anchor of a transcript."""

    anchors: Tensor  # [A]
    in_reply: Tensor  # [A, B + 1]; the last is the trunk's own token after B accepted drafts
    accepted: Tensor  # [A, B]
    confidence: Tensor  # [A, B], as probabilities

    @classmethod
    def make(cls, drafter: Drafter, trunk: Network, data: Transcript) -> Self:
        anchors = data.anchors()
        parts = []
        with torch.no_grad():
            for some in torch.split(anchors, ANCHORS_PER_BATCH):
                states = drafter(trunk, data.text, data.taps, some)
                parts.append(drafter.draft(trunk, states, data.text.tokens[some + 1]))
        tokens, confidence = (torch.cat(part) for part in zip(*parts, strict=True))
        targets, in_reply = data.continuations(anchors, drafter.config.dspark_block_size + 1)
        accepted = leading((tokens == targets[:, :-1]) & in_reply[:, :-1])
        return cls(anchors, in_reply, accepted, confidence.sigmoid())

    def tokens_per_round(self, draft_count: int) -> float:
        commits = (self.accepted[:, :draft_count].sum(1) + 1).minimum(self.in_reply.sum(1))
        rounds, tokens, next_anchor = 0, 0, 0
        for anchor, committed in zip(self.anchors.tolist(), commits.tolist(), strict=True):
            if anchor >= next_anchor:
                rounds += 1
                tokens += committed
                next_anchor = anchor + committed
        return tokens / rounds

    def first_rejected(self) -> Tensor:
        rejected = self.in_reply[:, :-1] & ~self.accepted
        return rejected & (rejected.cumsum(1) == 1)

    def summary(self) -> str:
        rates = [f"{self.tokens_per_round(count):.2f} with {count}" for count in DRAFT_COUNTS]
        rejected = self.first_rejected()
        text = f"{', '.join(rates)}; {int(rejected.sum())} of {len(rejected):,} blocks wrong"
        text += f"; confidence {self.confidence[self.accepted].mean():.3f} if accepted"
        if rejected.any():
            text += f", {self.confidence[rejected].mean():.3f} if rejected"
        return text


def greedy_transcript(trunk: Network, examples: Sequence[Example]) -> Transcript:
    """Drafts are compared with the intended replies, so those must be what the trunk writes."""
    data = Transcript.record(trunk, examples, trunk.config.dspark_target_layer_ids)
    if ((data.greedy[:-1] != data.text.tokens[1:]) & data.generated[1:]).any():
        raise ValueError("the trunk's greedy reply is not the intended one in some chat")
    return data


def report(folder: Path) -> None:
    trunk, drafter = checkpoint.load(folder), checkpoint.load_drafter(folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    print(f"{'mode':10}{'chats':24}{'count':>6}  tokens a round, by number of drafts")
    for mode in ("thinking", "chat"):
        for name, cases in suites(thinking=mode == "thinking"):
            data = greedy_transcript(trunk, [Example.encode(case, tokenizer) for case in cases])
            summary = Drafts.make(drafter, trunk, data).summary()
            print(f"{mode:10}{name:24}{len(cases):6}  {summary}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=MODEL_FOLDER)
    report(parser.parse_args().folder)
