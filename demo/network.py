"""The V4 forward pass in PyTorch. Parameters have the names of the checkpoint's tensors.

A batch is its sequences laid end to end, without padding; a sequence starts wherever the position
is 0. In the shapes, N counts the batch's tokens, D is the hidden size, S the number of residual
streams, H the number of heads, d their width and W the window.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from config import Config
from quantization import round_cached_row, round_index_vector, round_int8


@dataclass(frozen=True)
class Rounding:
    """Which activations are rounded. The defaults are the runtime's."""

    caches: bool = True
    expert_inputs: bool = True


@dataclass(frozen=True)
class Batch:
    tokens: Tensor  # [N]
    positions: Tensor  # [N]
    rounding: Rounding

    @classmethod
    def pack(cls, sequences: Sequence[Sequence[int]], rounding: Rounding) -> Self:
        tokens = torch.tensor([token for sequence in sequences for token in sequence])
        positions = torch.cat([torch.arange(len(sequence)) for sequence in sequences])
        return cls(tokens, positions, rounding)


class Linear(nn.Linear):
    """A matrix that is stored as BF16."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, bias=False)


class Fp8Linear(Linear):
    """A matrix that is stored as FP8."""


class Fp4Linear(Linear):
    """A matrix that is stored as FP4."""


def norm(config: Config, width: int) -> nn.RMSNorm:
    return nn.RMSNorm(width, config.rms_norm_eps)


def inverse_rms(x: Tensor, eps: float) -> Tensor:
    length = torch.norm(x, dim=-1, keepdim=True)
    return torch.rsqrt(length * length / x.shape[-1] + eps)


def take(rows: Tensor, indices: Tensor) -> Tensor:
    """rows[indices], with a much faster backward pass."""
    return F.embedding(indices, rows)


class Rotary:
    """A layer's rotary embedding: adjacent pairs of a vector's tail, with YaRN if it compresses."""

    def __init__(self, config: Config, ratio: int) -> None:
        pairs = config.qk_rope_head_dim // 2
        theta = config.compress_rope_theta if ratio else config.rope_theta
        pair = torch.arange(pairs)
        self.frequencies = 1 / theta ** (pair / pairs)
        if ratio:
            yarn = config.rope_scaling
            turns = yarn.original_max_position_embeddings / math.tau
            low = max(math.floor(pairs * math.log(turns / yarn.beta_fast, theta)), 0)
            high = min(math.ceil(pairs * math.log(turns / yarn.beta_slow, theta)), 2 * pairs - 1)
            ramp = ((pair - low) / max(high - low, 0.001)).clamp(0, 1)
            self.frequencies *= 1 - ramp + ramp / yarn.factor

    def __call__(self, x: Tensor, positions: Tensor) -> Tensor:
        """`positions` broadcasts against all of x's axes but the last."""
        pairs = torch.view_as_complex(torch.unflatten(x, -1, (-1, 2)))
        angles = positions[..., None] * self.frequencies
        angles = F.pad(angles, (pairs.shape[-1] - len(self.frequencies), 0))
        return torch.view_as_real(pairs * torch.complex(angles.cos(), angles.sin())).flatten(-2)


class Compressor(nn.Module):
    """Pools each finished group of `ratio` tokens into one entry."""

    def __init__(self, config: Config, ratio: int, width: int) -> None:
        super().__init__()
        self.ratio = ratio
        self.groups = 2 if ratio == 4 else 1  # at ratio 4 an entry also pools the group before
        self.rotary = Rotary(config, ratio)
        self.wkv = Linear(config.hidden_size, self.groups * width)
        self.wgate = Linear(config.hidden_size, self.groups * width)
        self.ape = nn.Parameter(torch.zeros(ratio, self.groups * width))
        self.norm = norm(config, width)

    def forward(self, x: Tensor, positions: Tensor) -> Tensor:
        """The entries of all sequences, in order: [entries, width]."""
        last = torch.nonzero((positions + 1) % self.ratio == 0)  # [entries, 1]
        back = torch.arange(self.groups * self.ratio).flip(0)
        # A token's projection has one part per group; the earlier group gives its first part.
        part = self.groups - 1 - back // self.ratio
        pooled = (last - back).clamp(min=0) * self.groups + part
        shape = (len(x) * self.groups, -1)
        values = take(self.wkv(x).view(shape), pooled)
        scores = take((self.wgate(x) + take(self.ape, positions % self.ratio)).view(shape), pooled)
        scores = scores.masked_fill((back > positions[last])[..., None], -math.inf)
        entries = self.norm((scores.softmax(1) * values).sum(1))
        return self.rotary(entries, positions[last[:, 0]] + 1 - self.ratio)


def finished_entries(positions: Tensor, ratio: int) -> tuple[Tensor, Tensor]:
    """For each token, the indices of its sequence's entries so far, and which of them are real."""
    count = (positions + 1) // ratio
    first = ((positions + 1) % ratio == 0).cumsum(0) - count
    slot = torch.arange(int(count.max()))
    real = slot < count[:, None]
    return (first[:, None] + slot) * real, real


class Indexer(nn.Module):
    """Picks the entries that each token attends to. No gradient passes through the choice."""

    def __init__(self, config: Config, ratio: int) -> None:
        super().__init__()
        self.config = config
        self.wq_b = Fp8Linear(config.q_lora_rank, config.index_n_heads * config.index_head_dim)
        self.weights_proj = Linear(config.hidden_size, config.index_n_heads)
        self.compressor = Compressor(config, ratio, config.index_head_dim)
        self.requires_grad_(False)

    def forward(
        self, x: Tensor, latent: Tensor, batch: Batch, indices: Tensor, real: Tensor
    ) -> tuple[Tensor, Tensor]:
        x, latent = x.detach(), latent.detach()
        keys = self.compressor(x, batch.positions)
        queries = self.wq_b(latent).unflatten(-1, (self.config.index_n_heads, -1))
        queries = self.compressor.rotary(queries, batch.positions[:, None])
        if batch.rounding.caches:
            queries, keys = round_index_vector(queries), round_index_vector(keys)
        # The model's constant factor on the scores is left out: it cannot change their order.
        scores = (self.weights_proj(x)[..., None] * (queries @ keys.T).relu()).sum(1)
        scores = scores.gather(1, indices).masked_fill(~real, -math.inf)
        best = scores.argsort(dim=1, descending=True, stable=True)[:, : self.config.index_topk]
        return indices.gather(1, best), real.gather(1, best)


def in_blocks(x: Tensor, size: int) -> Tensor:
    """[N, ...] as [blocks, size, ...], padded with zeros."""
    if missing := -len(x) % size:
        x = torch.cat([x, x.new_zeros(missing, *x.shape[1:])])
    return torch.unflatten(x, 0, (-1, size))


class Attention(nn.Module):
    def __init__(self, config: Config, ratio: int) -> None:
        super().__init__()
        self.config = config
        self.ratio = ratio
        self.rotary = Rotary(config, ratio)
        heads_width = config.num_attention_heads * config.head_dim
        output_rank = config.o_groups * config.o_lora_rank
        self.wq_a = Fp8Linear(config.hidden_size, config.q_lora_rank)
        self.q_norm = norm(config, config.q_lora_rank)
        self.wq_b = Fp8Linear(config.q_lora_rank, heads_width)
        self.wkv = Fp8Linear(config.hidden_size, config.head_dim)
        self.kv_norm = norm(config, config.head_dim)
        self.attn_sink = nn.Parameter(torch.zeros(config.num_attention_heads))
        self.wo_a = Fp8Linear(heads_width // config.o_groups, output_rank)
        self.wo_b = Fp8Linear(output_rank, config.hidden_size)
        self.compressor = Compressor(config, ratio, config.head_dim) if ratio else None
        self.indexer = Indexer(config, ratio) if ratio == 4 else None

    def forward(self, x: Tensor, batch: Batch) -> Tensor:
        config, positions = self.config, batch.positions
        latent = self.q_norm(self.wq_a(x))
        queries = self.wq_b(latent).unflatten(-1, (-1, config.head_dim))
        queries = queries * (inverse_rms(queries, config.rms_norm_eps) * config.head_dim**-0.5)
        queries = self.rotary(queries, positions[:, None])
        rows = self._rows(x, positions, batch)
        heads = self._attend(queries, rows, batch, self._entries(x, latent, batch))
        groups = self.rotary(heads, -positions[:, None]).view(len(x), config.o_groups, -1)
        wo_a = self.wo_a.weight.view(config.o_groups, config.o_lora_rank, -1)
        output: Tensor = self.wo_b(torch.einsum("ngi,gri->ngr", groups, wo_a).flatten(1))
        return output

    def _rows(self, x: Tensor, positions: Tensor, batch: Batch) -> Tensor:
        return self._cached(self.rotary(self.kv_norm(self.wkv(x)), positions), batch)

    def _cached(self, rows: Tensor, batch: Batch) -> Tensor:
        if batch.rounding.caches:
            return round_cached_row(rows, self.config.qk_rope_head_dim)
        return rows

    def _entries(self, x: Tensor, latent: Tensor, batch: Batch) -> tuple[Tensor, Tensor] | None:
        """The compressed entries that each token sees, [N, slots, d], and which slots are real."""
        if self.compressor is None or batch.positions.max() + 1 < self.ratio:
            return None
        indices, real = finished_entries(batch.positions, self.ratio)
        if self.indexer is not None:
            indices, real = self.indexer(x, latent, batch, indices, real)
        return take(self._cached(self.compressor(x, batch.positions), batch), indices), real

    def _attend(
        self,
        queries: Tensor,
        rows: Tensor,
        batch: Batch,
        compressed: tuple[Tensor, Tensor] | None,
    ) -> Tensor:
        """One softmax over the window, the sink and the entries. A key is its own value."""
        count, window, positions = len(rows), self.config.sliding_window, batch.positions
        # The windows of a block of W tokens lie within that block and the one before it.
        blocks = in_blocks(rows, window)
        nearby = torch.cat([blocks.roll(1, 0), blocks], 1)  # [blocks, 2W, d]
        distance = torch.arange(count)[:, None] % window + window - torch.arange(2 * window)
        in_window = (distance >= 0) & (distance <= positions[:, None].clamp(max=window - 1))
        near = torch.einsum("bwhd,bkd->bwhk", in_blocks(queries, window), nearby)
        logits = [
            near.flatten(0, 1)[:count] + torch.where(in_window, 0, -math.inf)[:, None],
            self.attn_sink[:, None].expand(count, -1, 1),
        ]
        if compressed is not None:
            entries, real = compressed
            logits.append(queries @ entries.mT + torch.where(real, 0, -math.inf)[:, None])
        widths = [part.shape[-1] for part in logits]
        weights = torch.split(torch.cat(logits, -1).softmax(-1), widths, -1)
        heads = torch.einsum("bwhk,bkd->bwhd", in_blocks(weights[0], window), nearby)
        heads = heads.flatten(0, 1)[:count]
        return heads if compressed is None else heads.baddbmm(weights[2], entries)


class Expert(nn.Module):
    def __init__(self, config: Config, linear: type[Linear]) -> None:
        super().__init__()
        self.limit = config.swiglu_limit
        self.w1 = linear(config.hidden_size, config.moe_intermediate_size)
        self.w3 = linear(config.hidden_size, config.moe_intermediate_size)
        self.w2 = linear(config.moe_intermediate_size, config.hidden_size)

    def forward(self, x: Tensor, int8_inputs: bool = False) -> Tensor:
        x = round_int8(x) if int8_inputs else x
        gate = F.silu(F.hardtanh(self.w1(x), -math.inf, self.limit))
        hidden = gate * F.hardtanh(self.w3(x), -self.limit, self.limit)
        output: Tensor = self.w2(round_int8(hidden) if int8_inputs else hidden)
        return output


class Router(nn.Module):
    """Chooses experts by token id (hashed) or by biased score; weighs them by score either way."""

    BALANCING_RATE = 1e-3
    tid2eid: Tensor
    bias: Tensor

    def __init__(self, config: Config, hashed: bool) -> None:
        super().__init__()
        self.config = config
        self.hashed = hashed
        experts = config.n_routed_experts
        self.weight = nn.Parameter(0.02 * torch.randn(experts, config.hidden_size))
        if hashed:
            shuffled = torch.rand(config.vocab_size, experts).argsort()
            self.register_buffer("tid2eid", shuffled[:, : config.num_experts_per_tok].clone())
        else:
            self.register_buffer("bias", torch.zeros(experts))

    def forward(self, x: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """The chosen experts and their weights, both [N, experts per token]."""
        scores = F.softplus(F.linear(x, self.weight)).sqrt()
        chosen = self.tid2eid[tokens] if self.hashed else self._best(scores)
        weights = scores.gather(1, chosen)
        return chosen, self.config.routed_scaling_factor * weights / weights.sum(1, keepdim=True)

    def _best(self, scores: Tensor) -> Tensor:
        chosen: Tensor = (scores + self.bias).topk(self.config.num_experts_per_tok).indices
        if self.training:  # the bias learns to even out the load, outside the loss
            load = chosen.flatten().bincount(minlength=len(self.bias)).float()
            self.bias += self.BALANCING_RATE * (load.mean() - load).sign()
        return chosen


class MixtureOfExperts(nn.Module):
    def __init__(self, config: Config, hashed: bool) -> None:
        super().__init__()
        self.gate = Router(config, hashed)
        self.experts = nn.ModuleList(
            Expert(config, Fp4Linear) for _ in range(config.n_routed_experts)
        )
        self.shared_experts = Expert(config, Fp8Linear)

    def forward(self, x: Tensor, batch: Batch) -> Tensor:
        chosen, weights = self.gate(x, batch.tokens)
        output: Tensor = self.shared_experts(x)
        for index, expert in enumerate(self.experts):
            rows, slots = torch.where(chosen == index)
            routed = expert(x.index_select(0, rows), batch.rounding.expert_inputs)
            output.index_add_(0, rows, routed * weights[rows, slots, None])
        return output


def stream_features(config: Config, fn: Tensor, streams: Tensor) -> Tensor:
    """fn applied to each token's normalised streams: [features, N]."""
    flat = streams.flatten(1)
    return fn @ flat.T * inverse_rms(flat, config.rms_norm_eps).T


def blend(streams: Tensor, weights: Tensor) -> Tensor:
    """Streams [N, S, D] summed with weights [S, N]."""
    return (weights.T[..., None] * streams).sum(1)


class HyperConnection:
    """How one sublayer reads the streams and writes them. Tokens are on the last axis for speed."""

    def __init__(
        self, config: Config, streams: Tensor, fn: Tensor, base: Tensor, scale: Tensor
    ) -> None:
        size, eps = config.hc_mult, config.hc_eps
        sizes = [size, size, size * size]
        scales = scale.repeat_interleave(torch.tensor(sizes))
        features = scales[:, None] * stream_features(config, fn, streams) + base[:, None]
        pre, post, carry = torch.split(features, sizes)
        carry = carry.view(size, size, -1).softmax(1) + eps  # [source, target, N]
        carry = carry / (carry.sum(0, keepdim=True) + eps)
        for _ in range(config.hc_sinkhorn_iters - 1):
            carry = carry / (carry.sum(1, keepdim=True) + eps)
            carry = carry / (carry.sum(0, keepdim=True) + eps)
        self.streams = streams
        self.pre = pre.sigmoid() + eps
        self.mix = torch.cat([carry, 2 * post.sigmoid()[None]])  # the output is one more source

    def read(self) -> Tensor:
        return blend(self.streams, self.pre)

    def write(self, output: Tensor) -> Tensor:
        sources = torch.cat([self.streams, output[:, None]], 1)
        return self.mix.permute(2, 1, 0).contiguous() @ sources


def hyper_connection_parameters(config: Config) -> tuple[nn.Parameter, nn.Parameter, nn.Parameter]:
    """fn, base and scale, starting close to an ordinary residual connection."""
    size = config.hc_mult
    base = torch.cat([0.5 * torch.randn(2 * size), 3 * torch.eye(size).flatten()])
    fn = 0.02 * torch.randn(len(base), size * config.hidden_size)
    return nn.Parameter(fn), nn.Parameter(base), nn.Parameter(torch.full((3,), 0.1))


def collapse_parameters(config: Config) -> tuple[nn.Parameter, nn.Parameter, nn.Parameter]:
    """fn, base and scale, starting close to an even blend."""
    size = config.hc_mult
    fn = 0.02 * torch.randn(size, size * config.hidden_size)
    return nn.Parameter(fn), nn.Parameter(torch.zeros(size)), nn.Parameter(torch.full((1,), 0.1))


def collapse(config: Config, streams: Tensor, fn: Tensor, base: Tensor, scale: Tensor) -> Tensor:
    """The streams as one vector for the head: [N, D]."""
    features = scale * stream_features(config, fn, streams) + base[:, None]
    return blend(streams, features.sigmoid() + config.hc_eps)


class Block(nn.Module):
    def __init__(
        self, config: Config, ratio: int, hashed: bool, attention: type[Attention] = Attention
    ) -> None:
        super().__init__()
        self.config = config
        self.hc_attn_fn, self.hc_attn_base, self.hc_attn_scale = hyper_connection_parameters(config)
        self.attn_norm = norm(config, config.hidden_size)
        self.attn = attention(config, ratio)
        self.hc_ffn_fn, self.hc_ffn_base, self.hc_ffn_scale = hyper_connection_parameters(config)
        self.ffn_norm = norm(config, config.hidden_size)
        self.ffn = MixtureOfExperts(config, hashed)

    def forward(self, streams: Tensor, batch: Batch) -> Tensor:
        link = HyperConnection(
            self.config, streams, self.hc_attn_fn, self.hc_attn_base, self.hc_attn_scale
        )
        streams = link.write(self.attn(self.attn_norm(link.read()), batch))
        link = HyperConnection(
            self.config, streams, self.hc_ffn_fn, self.hc_ffn_base, self.hc_ffn_scale
        )
        return link.write(self.ffn(self.ffn_norm(link.read()), batch))


class Network(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        width = config.hidden_size
        self.embed = nn.Embedding(config.vocab_size, width)
        self.layers = nn.ModuleList(
            Block(config, config.compress_ratios[layer], hashed=layer < config.num_hash_layers)
            for layer in range(config.num_hidden_layers)
        )
        self.hc_head_fn, self.hc_head_base, self.hc_head_scale = collapse_parameters(config)
        self.norm = norm(config, width)
        self.head = Linear(width, config.vocab_size)

    def first_streams(self, tokens: Tensor) -> Tensor:
        streams: Tensor = self.embed(tokens)[:, None].repeat(1, self.config.hc_mult, 1)
        return streams

    def layer_outputs(self, batch: Batch) -> Iterator[Tensor]:
        streams = self.first_streams(batch.tokens)
        for layer in self.layers:
            streams = layer(streams, batch)
            yield streams

    def forward(self, batch: Batch) -> Tensor:
        """The streams that leave the last layer: [N, S, D]."""
        *_, streams = self.layer_outputs(batch)
        return streams

    def logits(self, streams: Tensor) -> Tensor:
        x = collapse(self.config, streams, self.hc_head_fn, self.hc_head_base, self.hc_head_scale)
        logits: Tensor = self.head(self.norm(x))
        return logits
