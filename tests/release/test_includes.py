"""Includes point one way, and each library is known to few folders."""

import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest
from harness import ROOT

# A folder may include those of the levels before its own.
LEVELS = [["base"], ["io", "kernels", "comm"], ["rank"], ["launcher"]]
LEVEL_OF = {folder: level for level, folders in enumerate(LEVELS) for folder in folders}
LIBRARIES = {
    "mpi": ["comm"],
    "nccl": ["comm"],
    "cuda": ["comm", "kernels/cuda"],
    "hdf5": ["io"],
    "event2/": ["io/http", "rank/modes/serve"],
    "immintrin": ["kernels/cpu"],
}
SOURCES = {
    path.relative_to(ROOT): path.read_text()
    for folder in LEVEL_OF
    for path in (ROOT / folder).rglob("*")
    if path.suffix in (".c", ".h", ".cu", ".cuh")
}


def includes(opening):
    """Pairs of a file and what it includes."""
    pattern = re.compile(rf'^\s*#\s*include {opening}([^">]+)', re.MULTILINE)
    return [(path, name) for path, text in SOURCES.items() for name in pattern.findall(text)]


# The one that is left out is generated.
OWN = [(path, Path(name)) for path, name in includes('"') if name != "style.inc"]


def test_a_folder_includes_only_those_below_it():
    def is_allowed(path, name):
        here, there = path.parts[0], name.parts[0]
        return ".." not in name.parts and (here == there or LEVEL_OF.get(there, 9) < LEVEL_OF[here])

    assert len(OWN) > 500
    assert [pair for pair in OWN if not is_allowed(*pair)] == []


@pytest.mark.parametrize("folder", ["rank", "io"])
def test_subfolders_form_no_circle(folder):
    order = TopologicalSorter()
    for path, name in OWN:
        if path.parts[0] == name.parts[0] == folder and path.parent != name.parent:
            order.add(path.parent, name.parent)
    assert len(list(order.static_order())) > 2


def test_headers_form_no_circle():
    order = TopologicalSorter()
    for pair in OWN:
        order.add(*pair)
    assert Path("base/error.h") in order.static_order()


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_library_stays_in_its_folders(library):
    users = [path for path, name in includes("<") if name.startswith(library)]
    assert users
    assert [path for path in users if not any(map(path.is_relative_to, LIBRARIES[library]))] == []


def test_the_launcher_links_no_mpi(build_dir):
    assert b"MPI_Init" in (build_dir / "dsv4-rank").read_bytes()
    assert b"MPI_Init" not in (build_dir / "dsv4").read_bytes()
