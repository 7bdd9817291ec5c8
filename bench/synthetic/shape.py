"""The sizes of a model, and the constants that every one shares."""

from dataclasses import dataclass

HC = 4  # hyper-connection streams
ROPE_DIMS = 64


@dataclass(frozen=True)
class Shape:
    """Model dimensions. The defaults are V4-Flash cut to 6 layers, 32 experts."""

    ratios: tuple[int, ...] = (0, 4, 128, 4, 128, 4)
    hash_layers: int = 1
    experts: int = 32
    experts_used: int = 6
    vocab: int = 129280
    hidden: int = 4096
    expert_width: int = 2048
    heads: int = 64
    head_dim: int = 512
    q_rank: int = 1024
    out_groups: int = 8
    out_rank: int = 1024
    index_heads: int = 64
    index_dim: int = 128
    index_top_k: int = 512
    window: int = 128


FULL = Shape(ratios=(0, 0) + (4, 128) * 20 + (4,), hash_layers=3, experts=256)
TINY = Shape(
    ratios=(0, 4, 128, 4),
    hash_layers=2,
    experts=8,
    experts_used=3,
    vocab=512,
    hidden=256,
    expert_width=256,
    heads=4,
    head_dim=256,  # llama.cpp crashes when this equals index_dim
    q_rank=256,
    out_groups=2,
    out_rank=128,
    index_heads=16,
    index_top_k=48,
)
