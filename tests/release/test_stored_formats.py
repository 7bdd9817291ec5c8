"""Files that released versions wrote must open whole. Add to tests/data/stored; change none."""

import json
import re
import shutil

import h5py
import pytest
from harness import ROOT, STORED, TINY, TINY_V41, finish


def contents(path):
    """All that an HDF5 file holds, but for the release that wrote it."""
    with h5py.File(path) as file:
        names = ["/"]
        file.visit(names.append)
        items = {name: file[name] for name in names}
        data = {name: item[()].tolist() for name, item in items.items() if hasattr(item, "shape")}
        attributes = {
            (name, key): str(item.attrs[key]) for name, item in items.items() for key in item.attrs
        }
    del attributes["/", "dsv4_version"]
    return data | attributes


@pytest.mark.parametrize(
    ("name", "model", "length"), [("state-1-v4.h5", TINY, 21), ("state-1-v41.h5", TINY_V41, 140)]
)
def test_saved_state(dsv4, name, model, length):
    prompt = dsv4.token_file(range(3, 3 + length + 2))
    flags = ["-m", model, "--tokens", prompt, "-n", 6, "--logprobs", 1]
    warm = dsv4.generate(*flags, "--prompt-cache", STORED / name, "--prompt-cache-ro", ranks=2)
    assert warm == dsv4.generate(*flags) | {"cached_tokens": length}


def test_a_stopped_batch(dsv4, tmp_path):
    """It has a written line, a reply under way, and two that wait behind it."""
    folder = shutil.copytree(STORED / "batch-1", tmp_path / "batch")

    def tokens_made(name):
        files = ["-i", "in.jsonl", "-o", f"{name}.jsonl", "--h5", f"{name}.h5"]
        log = dsv4.run("batch", "-m", TINY, *files, cwd=folder).succeeded().stderr
        return int(re.search(r"replies: (\d+) tokens", log)[1])

    assert tokens_made("afresh") - tokens_made("out") == 3 + 9 + 4 + 4
    assert (folder / "out.jsonl").read_bytes() == (folder / "afresh.jsonl").read_bytes()
    assert contents(folder / "out.h5") == contents(folder / "afresh.h5")

    # Readers of the results count on the same names and values.
    stored, now = contents(STORED / "batch-1" / "out.h5"), contents(folder / "out.h5")
    assert stored.keys() <= now.keys()
    assert stored["choices/tokens"] == now["choices/tokens"][:3]


def test_logits(dsv4):
    dsv4.logits("-m", TINY, "--tokens", dsv4.token_file(range(3, 7)))
    stored, now = contents(STORED / "logits-1.h5"), contents(dsv4.scratch / "logits.h5")
    assert {key: now.get(key) for key in stored} == stored


def test_benchmark_results(dsv4, build_dir, tmp_path):
    command = [build_dir / "dsv4", "report", STORED / "bench-1.h5", "-o", tmp_path / "page.html"]
    finish(dsv4.launch(command)).succeeded()
    page = (tmp_path / "page.html").read_text()
    for part in ("stored", "pp16", "1,239 ± 268", "tg4", "231 ± 28", "node1", "Open MPI v4.1.4"):
        assert part in page


def test_a_check(dsv4, build_dir):
    flags = ["--check", STORED / "check-1.json", "--synthetic", "v4-mini", "--ranks", 2]
    plan = finish(dsv4.launch([build_dir / "dsv4", "plan", *flags])).succeeded().stdout
    assert "of 2 ranks, which found 2 problems" in plan
    assert re.search(r"^ +2 +1 +[1-9][\d.]+ +[1-9][\d.]+ +32 ", plan, re.MULTILINE)


def test_every_format_in_the_manual_has_a_file_of_its_version():
    rows = re.findall(
        r"^\| `(dsv4-[a-z-]+)` \| (\d+) \|", (ROOT / "docs/formats.md").read_text(), re.M
    )
    heads = [json.loads((STORED / "check-1.json").read_text())]
    heads += [json.loads(p.read_text().split("\n")[0][17:]) for p in STORED.rglob("*.resume")]
    for path in STORED.rglob("*.h5"):
        with h5py.File(path) as file:
            heads.append(dict(file.attrs))

    def text(value):
        return value.decode() if isinstance(value, bytes) else str(value)

    kept = {(text(head["format"]), text(head["format_version"])) for head in heads}
    assert {row for row in rows if row[0] not in ("dsv4-trace", "dsv4-gpu-check")} == kept
