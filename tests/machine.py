"""What the memory tests need of the machine. They are skipped where it is lacking."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest


def require_disk(folder):
    kind = subprocess.check_output(["stat", "-f", "-c", "%T", folder], text=True).strip()
    if kind in ("tmpfs", "ramfs"):
        pytest.skip(f"files on {kind} live in memory; point TMPDIR at a disk")


def require_holes(folder):
    require_disk(folder)
    probe = folder / "probe"
    with probe.open("wb") as file:
        file.seek(64 << 20)
        file.write(b"x")
    stored = 512 * probe.stat().st_blocks
    probe.unlink()
    if stored > 8 << 20:
        pytest.skip(f"the file system of {folder} has no sparse files")


def own_memory_group():
    """This process's control group, and the name of the file that holds a group's limit."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    groups = dict(line.split(":", 2)[1:] for line in lines)
    if "memory" in groups:
        return Path("/sys/fs/cgroup/memory" + groups["memory"]), "memory.limit_in_bytes"
    return Path("/sys/fs/cgroup" + groups.get("", "")), "memory.max"


def require_memory(needed):
    amounts = [1024 * int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0])]
    group, limit = own_memory_group()
    limits = [folder / limit for folder in (group, *group.parents)]
    texts = [path.read_text().strip() for path in limits if path.exists()]
    amounts += [int(text) for text in texts if text != "max"]
    if min(amounts) < needed:
        pytest.skip(f"needs {needed / 1e9:.0f} GB of memory, and has {min(amounts) / 1e9:.1f}")


@contextmanager
def memory_group(size):
    """A control group inside our own, so that the limits on ours hold for it too."""
    parent, limit = own_memory_group()
    group = parent / f"dsv4-test-{os.getpid()}"
    if not (parent / limit).exists():
        pytest.skip("there is no memory controller for control groups")
    try:
        group.mkdir()
    except OSError as error:
        pytest.skip(f"cannot make a control group: {error}")
    try:
        if not (group / limit).exists():
            pytest.skip("the memory controller is not delegated to this control group")
        (group / limit).write_text(str(size))
        yield group
    finally:
        group.rmdir()


def peak_memory(group):
    for name in ("memory.max_usage_in_bytes", "memory.peak"):
        if (group / name).exists():
            return int((group / name).read_text())
    pytest.skip("this kernel does not record a control group's peak memory")
