"""Muon for the hidden matrices and Adam for the rest, with quantisation-aware updates."""

from collections import defaultdict
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from checkpoint import storage_rounding

MUON_RATE = 0.008
MUON_MOMENTUM = 0.9
MUON_DECAY = 0.05
ADAM_RATE = 0.004
EMBEDDING_RATE = 0.03  # embeddings start about ten times as large as other weights
GRADIENT_LIMIT = 1.0
WARMUP_STEPS = 40
DECAY_SHARE = 0.7  # the last part of the run, over which the learning rate falls to zero
QUANTIZED_SHARE = 0.35  # the last part of the run, which sees all of the runtime's rounding


def schedule(steps: int) -> Iterator[tuple[int, float, bool]]:
    """Each step's number, its factor on the learning rates, and whether it is quantised."""
    for step in range(1, steps + 1):
        remaining = 1 - (step - 1) / steps
        rate_factor = min(step / WARMUP_STEPS, 1, remaining / DECAY_SHARE)
        yield step, rate_factor, remaining <= QUANTIZED_SHARE


def orthogonalize(matrices: Tensor) -> Tensor:
    """Newton-Schulz steps that bring the singular values of [count, rows, columns] near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    x = matrices / (matrices.square().sum((1, 2), keepdim=True).sqrt() + 1e-12)
    for _ in range(4):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Muon:
    """Unlike torch.optim.Muon it works on stacks of float32 matrices, which suits a CPU."""

    def __init__(self, matrices: list[Tensor]) -> None:
        by_shape: defaultdict[torch.Size, list[Tensor]] = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        self.groups = [
            (group, torch.zeros(len(group), *shape)) for shape, group in by_shape.items()
        ]

    def step(self, rate: float) -> None:
        for group, momentum in self.groups:
            gradients = torch.stack(
                [torch.zeros_like(m) if m.grad is None else m.grad for m in group]
            )
            momentum.lerp_(gradients, 1 - MUON_MOMENTUM)
            updates = orthogonalize(gradients.lerp_(momentum, MUON_MOMENTUM))
            gain = max(1, momentum.shape[1] / momentum.shape[2]) ** 0.5
            for matrix, update in zip(group, updates, strict=True):
                matrix.mul_(1 - rate * MUON_DECAY).sub_(update, alpha=rate * gain)


class Optimizer:
    """Updates float32 master weights and gives the network a copy, rounded as stored if asked."""

    def __init__(self, network: nn.Module) -> None:
        self.parameters = {name: p for name, p in network.named_parameters() if p.requires_grad}
        self.masters = {name: p.detach().clone() for name, p in self.parameters.items()}
        self.roundings = {name: storage_rounding(network, name) for name in self.parameters}
        matrices, embeddings, others = [], [], []
        for name, master in self.masters.items():
            in_block = name.startswith(("layers.", "mtp."))
            if name.endswith(("embed.weight", "markov_w1.weight")):
                embeddings.append(master)
            elif in_block and name.endswith(".weight") and _is_large(master):
                matrices.append(master)
            else:
                others.append(master)
        self.muon = Muon(matrices)
        groups = [
            {"params": others, "peak": ADAM_RATE},
            {"params": embeddings, "peak": EMBEDDING_RATE},
        ]
        self.adam = torch.optim.Adam(groups, betas=(0.9, 0.98), fused=True)

    def step(self, loss: Tensor, rate_factor: float, quantized: bool) -> None:
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(self.parameters.values(), GRADIENT_LIMIT)
        for name, parameter in self.parameters.items():
            self.masters[name].grad, parameter.grad = parameter.grad, None
        for group in self.adam.param_groups:
            group["lr"] = group["peak"] * rate_factor
        self.adam.step()
        self.muon.step(MUON_RATE * rate_factor)
        for name, master in self.masters.items():
            self.parameters[name].data.copy_(self.roundings[name](master) if quantized else master)


def _is_large(weight: Tensor) -> bool:
    """False for norms and routers."""
    return weight.ndim == 2 and min(weight.shape) >= 128
