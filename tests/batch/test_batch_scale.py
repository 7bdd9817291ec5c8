"""A long batch takes no more memory, and no more work for each request, than a short one."""

import re
import sys

import pytest
from batch_support import chat, count_in_log, wrapped

# What wait() reports includes the parent's memory at the fork, so the parent must be small.
PRINT_PEAK_KB = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


def measure(batch, count, scores):
    """The peak memory in bytes, and the steps."""
    questions = (f"What is {i % 97} + {i % 89}?" for i in range(count))
    fields = {"max_tokens": 1, "prompt_logprobs": 1} if scores else {"max_tokens": 2}
    batch.write(wrapped(f"sum-{i}", chat(text, **fields)) for i, text in enumerate(questions))
    for path in (batch.output, batch.h5):
        path.unlink(missing_ok=True)
    flags = ["-t", 1, "--h5", batch.h5, *(["--h5-hidden", 0, "--h5-experts"] if scores else [])]
    parent = [sys.executable, "-S", "-c", PRINT_PEAK_KB]
    outcome = batch.run(*flags, prefix=parent, timeout=900).succeeded()
    peak, log = 1024 * int(outcome.stdout), outcome.stderr
    assert batch.written() == count and peak > 0
    assert re.search(r"of \d+ requests \(\d+%\).* new tokens/s, about \d+ \w+ left", log)
    return peak, count_in_log(log, "steps")


# A shorter batch would show only the buffers of the HDF5 file, which take 2 MB when full.
@pytest.mark.cases(quick=0, full=1)
@pytest.mark.parametrize(("count", "scores"), [(100000, False), (100000, True)])
def test_many_requests_run_in_flat_memory(batch, count, scores):
    (small_memory, small_steps), (memory, steps) = (
        measure(batch, n, scores) for n in (5000, count)
    )
    assert memory < small_memory + count * 100
    assert steps < 1.05 * count / 5000 * small_steps
