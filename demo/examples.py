"""Chats as token ids, and the loss on their replies."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional as F

from chat_format import Chat, render
from network import Batch, Network, Rounding


@dataclass(frozen=True)
class Example:
    tokens: list[int]
    generated: list[bool]  # per token; only these are learned

    @classmethod
    def encode(cls, chat: Chat, tokenizer: Tokenizer) -> Self:
        example = cls([], [])
        for span in render(chat):
            ids = tokenizer.encode(span.text).ids
            example.tokens.extend(ids)
            example.generated.extend([span.generated] * len(ids))
        return example


def reply_losses(network: Network, examples: Sequence[Example], rounding: Rounding) -> Tensor:
    """The negative log-probability of every generated token, in order."""
    batch = Batch.pack([example.tokens for example in examples], rounding)
    generated = torch.tensor([flag for example in examples for flag in example.generated])
    (targets,) = torch.where(generated)
    logits = network.logits(network(batch).index_select(0, targets - 1))
    return F.cross_entropy(logits, batch.tokens[targets], reduction="none")
