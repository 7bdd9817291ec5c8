"""Chats laid end to end, with what the frozen trunk makes of them: the drafter's data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from evaluate import CHATS_PER_BATCH
from examples import Example
from network import Batch, Network, Rounding


@dataclass(frozen=True)
class Transcript:
    text: Batch
    generated: Tensor  # [N]
    taps: Tensor  # [N, tapped layers * D]
    greedy: Tensor  # [N], the trunk's choice for the next token

    @classmethod
    def record(cls, trunk: Network, examples: Sequence[Example], layers: Sequence[int]) -> Self:
        sequences = [example.tokens for example in examples]
        taps, greedy = [], []
        with torch.no_grad():
            for start in range(0, len(sequences), CHATS_PER_BATCH):
                batch = Batch.pack(sequences[start : start + CHATS_PER_BATCH], Rounding())
                outputs = list(trunk.layer_outputs(batch))
                taps.append(torch.cat([outputs[layer].mean(1) for layer in layers], 1))
                greedy.append(trunk.logits(outputs[-1]).argmax(1))
        generated = torch.tensor([flag for example in examples for flag in example.generated])
        return cls(Batch.pack(sequences, Rounding()), generated, torch.cat(taps), torch.cat(greedy))

    def anchors(self) -> Tensor:
        """The tokens that a draft can start at: the next two are both part of a reply."""
        return torch.nonzero(self.generated[1:-1] & self.generated[2:])[:, 0]

    def continuations(self, anchors: Tensor, length: int) -> tuple[Tensor, Tensor]:
        """The right drafts, [A, length], and which of them come before the reply's end."""
        indices = anchors[:, None] + 2 + torch.arange(length)
        inside = indices < len(self.generated)
        indices = indices * inside
        return self.text.tokens[indices], leading(self.generated[indices] & inside)


def leading(flags: Tensor) -> Tensor:
    """Each row's flags up to its first false one."""
    return flags.cumprod(1).bool()
