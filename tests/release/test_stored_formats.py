"""Files that released versions wrote must open whole. Add to tests/data/stored; change none."""

import json
import re
import shutil
from itertools import pairwise

import h5py
import pytest
from harness import ROOT, STORED, TINY, TINY_V41, finish
from servers import serving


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


def continuation(dsv4, model, length):
    return ["-m", model, "--tokens", dsv4.token_file(range(3, 3 + length)), "-n", 6]


@pytest.mark.parametrize(
    ("name", "model", "length"),
    [("state-1-v4.h5", TINY, 21), ("state-1-v41.h5", TINY_V41, 140), ("state-2.h5", TINY, 5)],
)
def test_saved_state(dsv4, name, model, length):
    flags = [*continuation(dsv4, model, length + 2), "--logprobs", 1]
    warm = dsv4.generate(*flags, "--prompt-cache", STORED / name, "--prompt-cache-ro", ranks=2)
    assert warm == dsv4.generate(*flags) | {"cached_tokens": length}


def test_saved_state_of_version_1_is_brought_up_to_date(dsv4, tmp_path):
    path = shutil.copy(STORED / "state-1-v4.h5", tmp_path)
    flags = [*continuation(dsv4, TINY, 21), "--prompt-cache", path]
    assert dsv4.generate(*flags)["cached_tokens"] == 20
    stored, now = contents(STORED / "state-1-v4.h5"), contents(path)
    assert now["/", "format_version"] == "2"
    assert all(now[key] == stored[key] for key in ("tokens", "layers/2/entries"))


def test_a_servers_folder_of_version_1(dsv4, tmp_path):
    folder = tmp_path / "states"
    folder.mkdir()
    shutil.copy(STORED / "state-1-v4.h5", folder / f"state-{'0' * 24}.h5")
    with serving(dsv4, "-m", TINY, "--cache-dir", folder) as server:
        answer = server.ask({"prompt": list(range(3, 26)), "max_tokens": 6, "temperature": 0})
    assert answer["usage"]["prompt_tokens_details"]["cached_tokens"] == 21
    cold = dsv4.generate(*continuation(dsv4, TINY, 23), "--temp", 0)
    assert answer["choices"][0]["token_ids"] == cold["tokens"]


def test_saved_state_of_version_1_is_refused_to_another_model(dsv4, tiny_dspark):
    flags = ["--prompt-cache", STORED / "state-1-v4.h5", "--prompt-cache-ro"]
    assert "another model" in dsv4.run(*continuation(dsv4, tiny_dspark, 23), *flags).error()


class StoppedBatch:
    """It has a written line, a reply under way, and more that wait behind it."""

    def __init__(self, dsv4, version):
        self.dsv4 = dsv4
        self.folder = shutil.copytree(STORED / f"batch-{version}", dsv4.scratch / "batch")
        self.output, self.h5 = self.folder / "out.jsonl", self.folder / "out.h5"

    def run(self, *flags, name="out"):
        files = ["-i", "in.jsonl", "-o", f"{name}.jsonl", "--h5", f"{name}.h5"]
        return self.dsv4.run("batch", "-m", TINY, *files, *flags, cwd=self.folder)

    def tokens_made(self, name):
        return int(re.search(r"replies: (\d+) tokens", self.run(name=name).succeeded().stderr)[1])

    def rows(self):
        """Each request's status, and its choices' tokens."""
        file = contents(self.h5)
        tokens = [file["choices/tokens"][a:b] for a, b in pairwise(file["choices/token_offsets"])]
        choices = [tokens[a:b] for a, b in pairwise(file["requests/choice_offsets"])]
        return list(zip(file["requests/status"], choices, strict=True))

    def lines(self):
        """The same, from the output."""
        answers = [json.loads(line)["response"] for line in self.output.read_text().splitlines()]
        return [
            (each["status_code"], [choice["token_ids"] for choice in each["body"]["choices"]])
            for each in answers
        ]


# Version 1's unfinished replies start again, since its seeds and prompts were made otherwise.
@pytest.mark.parametrize(("version", "tokens_kept"), [(1, 3), (2, 3 + 22 + 4)])
def test_a_stopped_batch(dsv4, version, tokens_kept):
    batch = StoppedBatch(dsv4, version)
    assert batch.run("--deadline", 0).status == 75
    assert batch.tokens_made("afresh") - batch.tokens_made("out") == tokens_kept
    assert batch.output.read_bytes() == (batch.folder / "afresh.jsonl").read_bytes()
    stored, now = contents(STORED / f"batch-{version}" / "out.h5"), contents(batch.h5)
    assert now == contents(batch.folder / "afresh.h5") | {("/", "job"): stored["/", "job"]}

    # Readers of the results count on the same names and values.
    assert stored.keys() <= now.keys()
    assert stored["choices/tokens"] == now["choices/tokens"][:3]


def test_a_journal_of_version_2_keeps_its_scores_and_activations(dsv4):
    batch, flags = StoppedBatch(dsv4, "2-activations"), ["--h5-hidden", 1, "--h5-experts"]
    assert "prompts: 12 tokens computed" in batch.run(*flags).succeeded().stderr  # of the second
    batch.run(*flags, name="afresh").succeeded()
    now = contents(batch.h5)
    assert len(now["hidden/1"]) == 2 and len(now["requests/prompt_logprobs"]) == 3
    assert repr(now) == repr(contents(batch.folder / "afresh.h5"))  # NaN is among them


def test_a_batch_of_version_1_that_stopped_before_its_first_line(dsv4):
    batch = StoppedBatch(dsv4, 1)
    batch.output.write_text("")
    assert batch.run("--deadline", 0).status == 75 and batch.rows() == []
    batch.run().succeeded()
    assert batch.rows() == batch.lines()


@pytest.mark.parametrize("repeatable", [True, False])
def test_no_row_contradicts_a_line_of_version_1(dsv4, repeatable):
    batch = StoppedBatch(dsv4, 1)
    (batch.folder / "out.h5.journal").unlink()
    if not repeatable:
        batch.output.write_text(batch.output.read_text().replace("[303, 157", "[304, 157"))
    first_line = batch.output.read_text()
    log = batch.run().succeeded().stderr
    assert batch.output.read_text().startswith(first_line)
    lines = batch.lines()
    assert batch.rows() == (lines if repeatable else [(409, []), *lines[1:]])
    assert ("1 requests came out differently" in log) != repeatable


@pytest.mark.slow
def test_no_line_contradicts_a_row_of_version_1(dsv4):
    batch = StoppedBatch(dsv4, 1)
    batch.run().succeeded()
    batch.output.write_text("")
    assert "out.h5 is finished" in batch.run().error()
    batch.output.unlink()
    assert "out.h5 belongs to another job" in batch.run().error()


def test_a_batch_of_version_1_is_refused_to_another_model(dsv4, tiny_dspark):
    batch = StoppedBatch(dsv4, 1)
    assert "another model" in batch.run("-m", tiny_dspark).error()
    for path in (STORED / "batch-1").iterdir():
        assert (batch.folder / path.name).read_bytes() == path.read_bytes()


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


def test_every_format_in_the_manual_has_a_file_of_each_version():
    rows = re.findall(
        r"^\| `(dsv4-[a-z-]+)` \| (\d+) \|", (ROOT / "docs/formats.md").read_text(), re.M
    )
    heads = [json.loads(path.read_text()) for path in STORED.glob("*.json")]
    heads += [json.loads(p.read_text().split("\n")[0][17:]) for p in STORED.rglob("*.resume")]
    for path in STORED.rglob("*.h5"):
        with h5py.File(path) as file:
            heads.append(dict(file.attrs))

    def text(value):
        return value.decode() if isinstance(value, bytes) else str(value)

    kept = {(text(head["format"]), text(head["format_version"])) for head in heads}
    assert kept == {
        (name, str(version))
        for name, newest in rows
        for version in range(1, int(newest) + 1)
        if name != "dsv4-trace"
    }
