"""Prints PyTorch's rates for a copy and a BF16 product on random data, as JSON.

The argument is `cuda`, or `cpu` for a small trial. The status is 77 if PyTorch cannot use it.
"""

import json
import sys
import time
from collections.abc import Callable

ABSENT = 77

try:
    import torch
except ImportError:
    sys.exit(ABSENT)


def best_seconds(work: Callable[[], object], device: str, calls: int = 10) -> float:
    """For one call. Several run together, so that the wait counts for little."""
    times = []
    for _ in range(4):
        started = time.perf_counter()
        for _ in range(calls):
            work()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append((time.perf_counter() - started) / calls)
    return min(times)


def main(device: str) -> None:
    if device == "cuda" and not torch.cuda.is_available():
        sys.exit(ABSENT)
    count, side = (1 << 29, 8192) if device == "cuda" else (1 << 16, 64)
    source = torch.randn(count, device=device)
    target = torch.empty_like(source)
    a, b, product = torch.randn(3, side, side, device=device, dtype=torch.bfloat16)
    moved = 2 * count * source.element_size()  # read and written
    rates = {
        "version": torch.__version__,
        "copy_bandwidth": moved / best_seconds(lambda: target.copy_(source), device),
        "bf16_flops": 2 * side**3 / best_seconds(lambda: torch.mm(a, b.T, out=product), device),
    }
    print(json.dumps(rates))


if __name__ == "__main__":
    main(sys.argv[1])
