"""Includes point one way, and each library is known to few folders."""

import re
import subprocess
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


def test_the_folders_of_rank_include_only_later_ones():
    order = ["main.c", "modes", "api", "engine", "sample", "model"]
    pairs = [(path, name) for path, name in OWN if path.parts[0] == name.parts[0] == "rank"]
    assert [(a, b) for a, b in pairs if order.index(a.parts[1]) > order.index(b.parts[1])] == []


def test_only_the_executor_and_the_modes_know_of_ranks():
    users = {path for path, name in OWN if path.parts[0] == "rank" and name.parts[0] == "comm"}
    allowed = ["rank/main.c", "rank/modes", "rank/engine/executor", "rank/engine/placement"]
    assert users and all(any(map(path.is_relative_to, allowed)) for path in users)


def test_files_call_each_other_in_no_circle(build_dir):
    objects = [path for top in LEVEL_OF for path in (build_dir / top).rglob("*.c.o")]
    objects = [path for path in objects if is_current(path, build_dir)]
    symbols = subprocess.check_output(["nm", "-gAP", *objects], text=True).splitlines()
    rows = [re.match(r"(.*): (\S+) (\w)", line).groups() for line in symbols]
    homes = {symbol: path for path, symbol, kind in rows if kind != "U"}
    order = TopologicalSorter()
    for path, symbol, kind in rows:
        if kind == "U" and symbol in homes:
            order.add(path, homes[symbol])
    assert len(list(order.static_order())) > 200


def is_current(path, build_dir):
    """A build keeps the objects of sources that have gone."""
    source = re.sub(r"CMakeFiles/[^/]*/", "", str(path.relative_to(build_dir)))
    return Path(source.removesuffix(".o")) in SOURCES


def test_the_architecture_page_follows_a_token_through_few_files():
    page = (ROOT / "docs" / "architecture.md").read_text()
    way = page.split("## A served token's way")[1].split("\n## ")[0]
    assert 10 < len(set(re.findall(r"`([\w/]+\.c)`", way))) <= 15
    assert [
        name
        for name in re.findall(r"`([\w/]+/(?:\w+\.[ch])?)`", page)
        if not (ROOT / name).exists()
    ] == []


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
