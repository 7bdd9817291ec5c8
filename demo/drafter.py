"""The DSpark drafter's forward pass. Parameters have the names of the checkpoint's tensors.

A draft starts at an anchor: the last token that the trunk has processed. The token after it is
already chosen, and the drafter guesses the B that follow. In the shapes, A counts the anchors and
M is the Markov rank; the other letters are those of network.py.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from config import Config
from network import (
    Attention,
    Batch,
    Block,
    Fp8Linear,
    Linear,
    Network,
    collapse,
    collapse_parameters,
    norm,
    take,
)


@dataclass(frozen=True)
class Slots(Batch):
    """B slots for each anchor, and the trunk's states that they see."""

    context: Tensor  # [rows, D]
    context_positions: Tensor  # [rows]
    windows: Tensor  # [A, W], indices of context rows
    in_window: Tensor  # [A, W], false before the start of the sequence


class SlotAttention(Attention):
    def _attend(
        self,
        queries: Tensor,
        rows: Tensor,
        batch: Batch,
        compressed: tuple[Tensor, Tensor] | None,
    ) -> Tensor:
        """One softmax over the anchor's window, all of its slots (later ones too) and the sink."""
        assert isinstance(batch, Slots)
        assert compressed is None
        anchors, size = len(batch.windows), self.config.dspark_block_size
        window = take(self._rows(batch.context, batch.context_positions, batch), batch.windows)
        own = rows.view(anchors, size, -1)
        grouped = queries.reshape(anchors, -1, self.config.head_dim)  # [A, B * H, d]
        logits = [
            grouped @ window.mT + torch.where(batch.in_window, 0, -math.inf)[:, None],
            grouped @ own.mT,
            self.attn_sink.repeat(size)[:, None].expand(anchors, -1, 1),
        ]
        widths = [part.shape[-1] for part in logits]
        weights = torch.split(torch.cat(logits, -1).softmax(-1), widths, -1)
        return (weights[0] @ window).baddbmm(weights[1], own).view(queries.shape)


class MarkovHead(nn.Module):
    """A low-rank table of logits by previous token: all that a slot learns of the other drafts."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.markov_w1 = nn.Embedding(config.vocab_size, config.dspark_markov_rank)
        self.markov_w2 = Linear(config.dspark_markov_rank, config.vocab_size)


class ConfidenceHead(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.proj = Linear(config.hidden_size + config.dspark_markov_rank, 1)
        nn.init.zeros_(self.proj.weight)  # its input is not normalised


class Stage(Block):
    """The first stage also holds the way in from the trunk, and the last one the heads."""

    def __init__(self, config: Config, first: bool, last: bool) -> None:
        super().__init__(config, ratio=0, hashed=False, attention=SlotAttention)
        width = config.hidden_size
        if first:
            self.main_proj = Fp8Linear(len(config.dspark_target_layer_ids) * width, width)
            self.main_norm = norm(config, width)
        if last:
            self.hc_head_fn, self.hc_head_base, self.hc_head_scale = collapse_parameters(config)
            self.norm = norm(config, width)
            self.markov_head = MarkovHead(config)
            self.confidence_head = ConfidenceHead(config)


class Drafter(nn.Module):
    """It borrows the trunk's embedding and head, so its methods take the trunk."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        count = len(config.compress_ratios) - config.num_hidden_layers
        self.stages = [Stage(config, stage == 0, stage == count - 1) for stage in range(count)]
        self.mtp = nn.ModuleList(self.stages)

    def forward(self, trunk: Network, text: Batch, taps: Tensor, anchors: Tensor) -> Tensor:
        """The slots' final states, [A, B, D]. `anchors` indexes both `text` and `taps`."""
        slots = self._slots(text, taps, anchors)
        streams = trunk.first_streams(slots.tokens)
        for stage in self.stages:
            streams = stage(streams, slots)
        last = self.stages[-1]
        states = collapse(
            self.config, streams, last.hc_head_fn, last.hc_head_base, last.hc_head_scale
        )
        return states.view(len(anchors), self.config.dspark_block_size, -1)

    def predict(self, trunk: Network, states: Tensor, previous: Tensor) -> tuple[Tensor, Tensor]:
        """Logits [..., vocabulary] and confidence logits [...], given the token before each."""
        last = self.stages[-1]
        markov = last.markov_head.markov_w1(previous)
        logits = trunk.head(last.norm(states)) + last.markov_head.markov_w2(markov)
        return logits, last.confidence_head.proj(torch.cat([states, markov], -1))[..., 0]

    def draft(self, trunk: Network, states: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
        """Greedy drafts and their confidence logits, both [A, B], after the tokens `chosen`."""
        tokens, confidences = [chosen], []
        for state in states.unbind(1):
            logits, confidence = self.predict(trunk, state, tokens[-1])
            tokens.append(logits.argmax(-1))
            confidences.append(confidence)
        return torch.stack(tokens[1:], 1), torch.stack(confidences, 1)

    def _slots(self, text: Batch, taps: Tensor, anchors: Tensor) -> Slots:
        config, first = self.config, self.stages[0]
        tokens = torch.full((len(anchors), config.dspark_block_size), config.dspark_noise_token_id)
        tokens[:, 0] = text.tokens[anchors + 1]
        position = text.positions[anchors, None]
        back = torch.arange(config.sliding_window)
        # Nearby anchors share most of their windows, so each row is projected once.
        rows, windows = torch.unique(anchors[:, None] - back.minimum(position), return_inverse=True)
        return Slots(
            tokens=tokens.flatten(),
            positions=(position + 1 + torch.arange(config.dspark_block_size)).flatten(),
            rounding=text.rounding,
            context=first.main_norm(first.main_proj(take(taps, rows))),
            context_positions=text.positions[rows],
            windows=windows,
            in_window=back <= position,
        )
