"""Which tensors a model has, and how large their values should be."""

import math
from dataclasses import dataclass

from .engram import head_rows
from .formats import TYPES, Mix
from .shape import HC, Engram, Shape, Sharing


@dataclass(frozen=True)
class Tensor:
    """One tensor to write, as GGUF names it and orders its dimensions: row length first."""

    name: str
    dims: tuple[int, ...]
    type_name: str = "F32"
    rms: float = 0.0  # spread of the values around the mean
    mean: float = 0.0

    @property
    def values(self) -> int:
        return math.prod(self.dims)

    @property
    def size(self) -> int:
        kind = TYPES[self.type_name]
        return self.values // kind.block_values * kind.block_bytes


class Planner:
    """Lists the tensors of a model with a given shape and type mix."""

    def __init__(self, shape: Shape, mix: Mix) -> None:
        self.shape = shape
        self.mix = {"engram": mix["embedding"]} | mix
        self.tensors: list[Tensor] = []
        self.layer = 0
        self.prefix = ""
        self.add_ends()
        for layer, ratio in enumerate(shape.ratios):
            self.layer, self.prefix = layer, f"blk.{layer}."
            if shape.engram and layer in shape.engram.layers:
                self.add_engram(shape.engram)
            self.add_attention()
            if shape.sharing:
                self.add_shared_cache(ratio, shape.sharing)
            else:
                self.add_private_cache(ratio)
            self.add_experts()

    def type_of(self, role: str) -> str:
        types = self.mix[role]
        return types[self.layer % len(types)]

    def matrix(self, name: str, role: str, *dims: int, gain: float = 1.0) -> None:
        """Add a matrix that maps inputs of RMS 1 to outputs of RMS `gain`."""
        rms = gain / math.sqrt(dims[0])
        self.tensors.append(Tensor(f"{self.prefix}{name}.weight", dims, self.type_of(role), rms))

    def vector(
        self, name: str, length: int, mean: float, rms: float, type_name: str = "F32"
    ) -> None:
        name = f"{self.prefix}{name}.weight"
        self.tensors.append(Tensor(name, (length,), type_name, rms, mean))

    def norm(self, name: str, length: int) -> None:
        self.vector(name, length, 1.0, 0.15, self.type_of("norm"))

    def add_mixer(self, name: str, outputs: int, scales: int) -> None:
        self.matrix(f"{name}_fn", "control", HC * self.shape.hidden, outputs)
        self.vector(f"{name}_base", outputs, 0.0, 0.5)
        self.vector(f"{name}_scale", scales, 0.5, 0.15)

    def add_ends(self) -> None:
        s = self.shape
        self.matrix("token_embd", "embedding", s.hidden, s.vocab, gain=s.hidden**0.5)
        if s.engram:
            width, rows = s.engram.head_dim, sum(head_rows(s.engram))
            self.matrix("per_layer_token_embd", "engram", width, rows, gain=width**0.5)
        if not s.sharing:
            self.add_mixer("output_hc", HC, 1)
        self.norm("output_norm", s.hidden)
        self.matrix("output", "head", s.hidden, s.vocab, gain=2.0)

    def add_compressor(self, name: str, ratio: int, dim: int) -> None:
        width = 2 * dim if ratio == 4 else dim
        self.matrix(f"{name}_kv", "compressor", self.shape.hidden, width)
        self.matrix(f"{name}_gate", "compressor", self.shape.hidden, width)
        self.matrix(f"{name}_ape", "control", width, ratio, gain=0.5 * width**0.5)
        self.norm(f"{name}_norm", dim)

    def add_engram(self, engram: Engram) -> None:
        hidden = self.shape.hidden
        self.matrix("engram_kv", "attention", engram.columns * engram.head_dim, (HC + 1) * hidden)
        self.tensors.append(Tensor(f"{self.prefix}engram_gate.weight", (hidden, HC), "F32", 1.0))

    def add_attention(self) -> None:
        s = self.shape
        all_heads, low_rank = s.heads * s.head_dim, s.out_groups * s.out_rank
        self.add_mixer("hc_attn", (2 + HC) * HC, 3)
        self.norm("attn_norm", s.hidden)
        self.vector("attn_sinks", s.heads, 2.0, 1.0)
        self.matrix("attn_q_a", "attention", s.hidden, s.q_rank)
        self.norm("attn_q_a_norm", s.q_rank)
        self.matrix("attn_q_b", "attention", s.q_rank, all_heads)
        self.matrix("attn_kv", "attention", s.hidden, s.head_dim)
        self.norm("attn_kv_a_norm", s.head_dim)
        self.matrix("attn_output_a", "attention", all_heads // s.out_groups, low_rank)
        self.matrix("attn_output_b", "attention", low_rank, s.hidden, gain=1.5)

    def add_indexer(self) -> None:
        s = self.shape
        self.matrix("indexer.attn_q_b", "index_query", s.q_rank, s.index_heads * s.index_dim)
        self.matrix("indexer.proj", "compressor", s.hidden, s.index_heads)

    def add_private_cache(self, ratio: int) -> None:
        s = self.shape
        if ratio:
            self.add_compressor("attn_compressor", ratio, s.head_dim)
        if ratio == 4:
            self.add_indexer()
            self.add_compressor("indexer_compressor", ratio, s.index_dim)

    def add_shared_cache(self, ratio: int, sharing: Sharing) -> None:
        s = self.shape
        if self.layer in sharing.kv_sources:
            self.matrix("attn_compressor_kv", "compressor", s.hidden, s.head_dim)
            if ratio == 2:
                self.matrix("attn_compressor_gate", "compressor", s.hidden, s.head_dim)
            self.norm("attn_compressor_norm", s.head_dim)
            self.matrix("indexer.attn_k", "compressor", s.head_dim, s.index_dim)
            self.norm("indexer.k_norm", s.index_dim)
        if self.layer in sharing.index_sources:
            self.add_indexer()

    def add_experts(self) -> None:
        s = self.shape
        wide, narrow = s.hidden, s.expert_width
        self.add_mixer("hc_ffn", (2 + HC) * HC, 3)
        self.norm("ffn_norm", wide)
        self.matrix("ffn_gate_inp", "router", wide, s.experts)
        if self.layer < s.hash_layers:
            name = f"{self.prefix}ffn_gate_tid2eid.weight"
            self.tensors.append(Tensor(name, (s.experts_used, s.vocab), self.type_of("routes")))
        else:
            name = f"{self.prefix}exp_probs_b.bias"
            self.tensors.append(Tensor(name, (s.experts,), "F32", 0.03))
        self.matrix("ffn_gate_exps", "gate_up", wide, narrow, s.experts)
        self.matrix("ffn_up_exps", "gate_up", wide, narrow, s.experts)
        self.matrix("ffn_down_exps", "down", narrow, wide, s.experts, gain=0.7)
        self.matrix("ffn_gate_shexp", "shared", wide, narrow)
        self.matrix("ffn_up_shexp", "shared", wide, narrow)
        self.matrix("ffn_down_shexp", "shared", narrow, wide, gain=0.5)
