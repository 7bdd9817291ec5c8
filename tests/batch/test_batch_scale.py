"""A long batch takes no more memory, and no more work for each request, than a short one."""

import re
import time
from pathlib import Path

import pytest
from batch_support import chat, count_in_log, wrapped
from harness import finish


def measure(batch, count, scores):
    """The peak memory in bytes, and the steps."""
    questions = (f"What is {i % 97} + {i % 89}?" for i in range(count))
    fields = {"max_tokens": 1, "prompt_logprobs": 1} if scores else {"max_tokens": 2}
    batch.write(wrapped(f"sum-{i}", chat(text, **fields)) for i, text in enumerate(questions))
    for path in (batch.output, batch.h5):
        path.unlink(missing_ok=True)
    job = batch.start(
        "--h5", batch.h5, "-t", 1, *(["--h5-hidden", 0, "--h5-experts"] if scores else [])
    )
    # What wait() reports would include the memory of this process at the fork.
    peak = 0
    while job.poll() is None:
        found = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{job.pid}/status").read_text())
        peak = 1024 * int(found[1]) if found else peak
        time.sleep(0.01)
    log = finish(job).succeeded().stderr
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
