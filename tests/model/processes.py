"""What /proc says about the ranks of a job that a test started."""

import os
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from harness import finish


def ranks_of(job):
    """Their folders in /proc. The harness gives each job a session of its own."""
    ranks = []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            ours = os.getsid(int(folder.name)) == job.pid
            if ours and (folder / "comm").read_text() == "dsv4-rank\n":
                ranks.append(folder)
    return ranks


def status_bytes(rank, key):
    """0 once the rank has ended."""
    with suppress(OSError):
        for line in (rank / "status").read_text().splitlines():
            if line.startswith(f"{key}:"):
                return 1024 * int(line.split()[1])
    return 0


@dataclass
class Peaks:
    """Each rank's peak in bytes, summed over the ranks."""

    resident: int
    private: int  # without pages of mapped files, which the kernel can take back


def finish_and_measure(job, timeout):
    resident, private = {}, {}
    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(finish, job, timeout)
        while not wait([outcome], timeout=0.05).done:
            for rank in ranks_of(job):
                resident[rank] = max(resident.get(rank, 0), status_bytes(rank, "VmHWM"))
                private[rank] = max(private.get(rank, 0), status_bytes(rank, "RssAnon"))
    return outcome.result(), Peaks(sum(resident.values()), sum(private.values()))
