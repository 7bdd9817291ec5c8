"""Writes a model as DeepSeek ships one: config.json, an index, and safetensors shards."""

import json
import math
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from .formats import FP8_BLOCK, TYPES
from .plan import Planner, Tensor
from .shape import HC, ROPE_DIMS, Shape
from .values import block_scales, tensor_chunks

_COMPRESSOR = {"kv": "wkv.weight", "gate": "wgate.weight", "ape": "ape", "norm": "norm.weight"}
_MIXER = ("fn", "base", "scale")
_EXPERT = {"gate": "w1.weight", "up": "w3.weight", "down": "w2.weight"}

# GGUF's name, less its block and its ".weight" or ".bias" -> DeepSeek's.
NAMES = {
    "token_embd": "embed.weight",
    "output": "head.weight",
    "output_norm": "norm.weight",
    "attn_norm": "attn_norm.weight",
    "attn_sinks": "attn.attn_sink",
    "attn_q_a": "attn.wq_a.weight",
    "attn_q_a_norm": "attn.q_norm.weight",
    "attn_q_b": "attn.wq_b.weight",
    "attn_kv": "attn.wkv.weight",
    "attn_kv_a_norm": "attn.kv_norm.weight",
    "attn_output_a": "attn.wo_a.weight",
    "attn_output_b": "attn.wo_b.weight",
    "indexer.attn_q_b": "attn.indexer.wq_b.weight",
    "indexer.proj": "attn.indexer.weights_proj.weight",
    "ffn_norm": "ffn_norm.weight",
    "ffn_gate_inp": "ffn.gate.weight",
    "ffn_gate_tid2eid": "ffn.gate.tid2eid",
    "exp_probs_b": "ffn.gate.bias",
    **{f"output_hc_{part}": f"hc_head_{part}" for part in _MIXER},
    **{f"hc_{of}_{part}": f"hc_{of}_{part}" for of in ("attn", "ffn") for part in _MIXER},
    **{f"attn_compressor_{a}": f"attn.compressor.{b}" for a, b in _COMPRESSOR.items()},
    **{f"indexer_compressor_{a}": f"attn.indexer.compressor.{b}" for a, b in _COMPRESSOR.items()},
    **{f"ffn_{a}_exps": f"ffn.experts.{{expert}}.{b}" for a, b in _EXPERT.items()},
    **{f"ffn_{a}_shexp": f"ffn.shared_experts.{b}" for a, b in _EXPERT.items()},
}


@dataclass(frozen=True)
class Entry:
    """One tensor of a shard."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    chunks: Iterable[bytes]

    @property
    def size(self) -> int:
        width = TYPES[self.dtype].block_bytes if self.dtype in TYPES else 1
        return math.prod(self.shape) * width


def group_by_shard(plan: Planner) -> list[list[Tensor]]:
    """The embedding, each layer, then the head, under DeepSeek's names and with experts apart."""
    shards: list[list[Tensor]] = [[] for _ in range(len(plan.shape.ratios) + 2)]
    for tensor in plan.tensors:
        stem = tensor.name.rpartition(".")[0]
        if stem.startswith("blk."):
            _, layer, stem = stem.split(".", 2)
            shard, name = shards[1 + int(layer)], f"layers.{layer}.{NAMES[stem]}"
        else:
            shard, name = shards[0 if stem == "token_embd" else -1], NAMES[stem]
        shard += (
            replace(tensor, name=name.format(expert=expert), dims=tensor.dims[:2])
            for expert in range(math.prod(tensor.dims[2:]))
        )
    return shards


def entries_of(tensor: Tensor, shape: Shape, seed: int) -> Iterator[Entry]:
    chunks = tensor_chunks(tensor, shape, seed)
    if tensor.type_name not in ("FP4", "FP8"):
        yield Entry(tensor.name, tensor.type_name, tensor.dims[::-1], chunks)
        return
    cols, rows = tensor.dims
    if tensor.type_name == "FP4":
        yield Entry(tensor.name, "I8", (rows, cols // 2), chunks)
        blocks = (rows, cols // TYPES["FP4"].block_values)
    else:
        yield Entry(tensor.name, "F8_E4M3", (rows, cols), chunks)
        blocks = (rows // FP8_BLOCK, cols // FP8_BLOCK)
    name = tensor.name.removesuffix("weight") + "scale"
    yield Entry(name, "F8_E8M0", blocks, [block_scales(tensor, seed)])


def write_shard(path: Path, entries: list[Entry]) -> None:
    header, offset = {}, 0
    for entry in entries:
        span = [offset, offset + entry.size]
        header[entry.name] = {"dtype": entry.dtype, "shape": entry.shape, "data_offsets": span}
        offset += entry.size
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as out:
        out.write(struct.pack("<Q", len(text)) + text)
        for entry in entries:
            out.writelines(entry.chunks)


def config(s: Shape) -> dict[str, object]:
    return {
        "architectures": ["DeepseekV4ForCausalLM"],
        "model_type": "deepseek_v4",
        "vocab_size": s.vocab,
        "bos_token_id": 0,
        "eos_token_id": 1,
        "hidden_size": s.hidden,
        "num_hidden_layers": len(s.ratios),
        "max_position_embeddings": 1048576,
        "rms_norm_eps": 1e-6,
        "tie_word_embeddings": False,
        "num_attention_heads": s.heads,
        "num_key_value_heads": 1,
        "head_dim": s.head_dim,
        "q_lora_rank": s.q_rank,
        "o_groups": s.out_groups,
        "o_lora_rank": s.out_rank,
        "sliding_window": s.window,
        "compress_ratios": s.ratios,
        "index_n_heads": s.index_heads,
        "index_head_dim": s.index_dim,
        "index_topk": s.index_top_k,
        "qk_rope_head_dim": ROPE_DIMS,
        "rope_theta": 10000,
        "compress_rope_theta": 160000,
        "rope_scaling": {
            "type": "yarn",
            "factor": 16,
            "original_max_position_embeddings": 65536,
            "beta_fast": 32,
            "beta_slow": 1,
        },
        "n_routed_experts": s.experts,
        "n_shared_experts": 1,
        "num_experts_per_tok": s.experts_used,
        "num_hash_layers": s.hash_layers,
        "moe_intermediate_size": s.expert_width,
        "scoring_func": "sqrtsoftplus",
        "norm_topk_prob": True,
        "routed_scaling_factor": 1.5,
        "swiglu_limit": 10.0,
        "hc_mult": HC,
        "hc_sinkhorn_iters": 20,
        "hc_eps": 1e-6,
        "expert_dtype": "fp4",
        "quantization_config": {
            "quant_method": "fp8",
            "fmt": "e4m3",
            "scale_fmt": "ue8m0",
            "activation_scheme": "dynamic",
            "weight_block_size": [FP8_BLOCK, FP8_BLOCK],
        },
    }


def write_folder(folder: Path, plan: Planner, seed: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    shards = group_by_shard(plan)
    weight_map: dict[str, str] = {}
    for number, tensors in enumerate(shards, 1):
        file = f"model-{number:05}-of-{len(shards):05}.safetensors"
        entries = [entry for tensor in tensors for entry in entries_of(tensor, plan.shape, seed)]
        write_shard(folder / file, entries)
        weight_map |= {entry.name: file for entry in entries}
    total = sum(tensor.size for tensor in plan.tensors)
    index = {"metadata": {"total_size": total}, "weight_map": weight_map}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2) + "\n")
    (folder / "config.json").write_text(json.dumps(config(plan.shape), indent=2) + "\n")
