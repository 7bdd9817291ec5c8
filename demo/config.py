"""The sizes and constants of a V4 model, under the names that config.json gives them."""

import json
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Self

# Keys that have one value in every V4 release.
FIXED_KEYS = {
    "architectures": ["DeepseekV4ForCausalLM"],
    "attention_bias": False,
    "attention_dropout": 0.0,
    "bos_token_id": 0,
    "eos_token_id": 1,
    "expert_dtype": "fp4",
    "hidden_act": "silu",
    "model_type": "deepseek_v4",
    "n_shared_experts": 1,
    "norm_topk_prob": True,
    "num_key_value_heads": 1,
    "quantization_config": {
        "activation_scheme": "dynamic",
        "fmt": "e4m3",
        "quant_method": "fp8",
        "scale_fmt": "ue8m0",
        "weight_block_size": [128, 128],
    },
    "scoring_func": "sqrtsoftplus",
    "tie_word_embeddings": False,
    "topk_method": "noaux_tc",
    "torch_dtype": "bfloat16",
    "use_cache": True,
}


@dataclass(frozen=True)
class Yarn:
    type: str = "yarn"
    factor: int = 16
    original_max_position_embeddings: int = 1024
    beta_fast: int = 32
    beta_slow: int = 1


@dataclass(frozen=True)
class Config:
    """The defaults are the toy's. 128 is the least that a quantised matrix's side can be."""

    vocab_size: int = 1280
    hidden_size: int = 128
    num_hidden_layers: int = 6
    num_nextn_predict_layers: int = 0
    max_position_embeddings: int = 16384
    rms_norm_eps: float = 1e-6

    num_attention_heads: int = 2
    head_dim: int = 128
    qk_rope_head_dim: int = 64
    q_lora_rank: int = 128
    o_groups: int = 2
    o_lora_rank: int = 128
    sliding_window: int = 48
    compress_ratios: list[int] = field(default_factory=lambda: [0, 0, 4, 128, 4, 128])
    rope_theta: int = 10000
    compress_rope_theta: int = 160000
    rope_scaling: Yarn = Yarn()

    index_n_heads: int = 2
    index_head_dim: int = 128
    index_topk: int = 8

    n_routed_experts: int = 4
    num_experts_per_tok: int = 2
    moe_intermediate_size: int = 128
    num_hash_layers: int = 3
    routed_scaling_factor: float = 1.5
    swiglu_limit: float = 10.0

    hc_mult: int = 4
    hc_sinkhorn_iters: int = 4  # the releases' 20 would take a large share of training time
    hc_eps: float = 1e-6

    dspark_block_size: int = 0  # 0 without a drafter; config.json then has no dspark keys
    dspark_noise_token_id: int = 0
    dspark_target_layer_ids: list[int] = field(default_factory=list)
    dspark_markov_rank: int = 0

    @classmethod
    def read(cls, path: Path) -> Self:
        stored = json.loads(path.read_text(encoding="utf-8"))
        stored["rope_scaling"] = Yarn(**stored["rope_scaling"])
        return cls(**{key: stored[key] for key in cls._keys("dspark_block_size" in stored)})

    def write(self, path: Path) -> None:
        values = asdict(self)
        stored = {key: values[key] for key in self._keys(self.dspark_block_size > 0)}
        text = json.dumps(FIXED_KEYS | stored, indent=2, sort_keys=True)
        path.write_text(text + "\n", encoding="utf-8")

    @classmethod
    def _keys(cls, with_drafter: bool) -> list[str]:
        names = [key.name for key in fields(cls)]
        return [name for name in names if with_drafter or not name.startswith("dspark_")]
