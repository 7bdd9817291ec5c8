"""A batch hides no failure, keeps no edited line, and overwrites nothing that is not its own."""

import hashlib
import json
import os
import shutil
import signal

import pytest
from batch_support import Batch, chat, wait_until
from harness import ROOT, Ranks, finish, write_script

GOOD = [{"prompt": [5, 6, i], "max_tokens": 3} for i in range(3)]
BAD = ["{", {"prompt": [5], "max_tokens": -5}]
ENDLESS = chat("Tell me a story.", max_tokens=16000, ignore_eos=True)


@pytest.fixture(scope="module")
def original(build_dir, tmp_path_factory):
    batch = Batch(Ranks(build_dir, tmp_path_factory.mktemp("original"))).write([*BAD, *GOOD])
    batch.afresh()
    return batch


@pytest.fixture
def finished(batch, original):
    """A job of five lines, of which the first two are errors."""
    for path in original.input, original.output, original.resume:
        shutil.copy(path, batch.ranks.scratch)
    return batch


def files_of(batch):
    return {path.name: path.read_bytes() for path in batch.ranks.scratch.glob("out.*")}


def test_a_batch_without_a_success_fails_every_time(batch):
    batch.write(BAD)
    for ranks in 2, 1:
        assert "no request succeeded" in batch.run(ranks=ranks).error()
        assert batch.written() == len(BAD)


def test_slurm_does_not_requeue_it(batch, build_dir, tmp_path):
    write_script(tmp_path / "squeue", "#!/bin/sh\necho RUNNING\n")
    write_script(tmp_path / "scontrol", '#!/bin/sh\necho "$@"\n')
    # In place of `dsv4 run`, which would want the job's nodes.
    write_script(tmp_path / "dsv4", f'#!/bin/sh\nshift\nexec "{build_dir}/dsv4-rank" "$@"\n')
    script = [ROOT / "slurm" / "batch.sbatch", "dsv4", "-i", batch.write(BAD).input]
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "7"}
    outcome = finish(batch.ranks.launch([*script, "-o", batch.output], env))
    assert "no request succeeded" in outcome.error() and outcome.stdout == ""


def test_the_summary_and_the_status_count_earlier_runs(finished, batch):
    lines = finished.output.read_text().splitlines(keepends=True)
    finished.output.write_text("".join(lines[:2]))
    assert "has 5 of 5 lines, 2 with errors" in finished.run().succeeded().stderr

    batch.write([GOOD[0], *BAD]).afresh()
    batch.output.write_text(batch.output.read_text().splitlines(keepends=True)[0])
    assert "has 3 of 3 lines, 2 with errors" in batch.run().succeeded().stderr


@pytest.mark.parametrize(
    ("number", "edit"),
    [
        (1, lambda line: line.replace("invalid_json", "invalid_JSON")),
        (3, lambda line: line.replace('"length"', '"stop"')),
        (4, lambda line: json.dumps(json.loads(line) | {"grade": 1}) + "\n"),
        (5, lambda line: line.replace('"length"', '"stop"').rstrip()),
        (5, lambda line: "my notes"),
    ],
)
def test_an_edited_line_is_refused(finished, number, edit):
    lines = finished.output.read_text().splitlines(keepends=True)
    lines[number - 1] = edit(lines[number - 1])
    finished.output.write_text("".join(lines))
    before = files_of(finished)
    assert f"line {number} of {finished.output} is not" in finished.run().error()
    assert files_of(finished) == before


def test_lines_since_the_last_save_are_kept_and_checked(batch):
    job = batch.write([*GOOD, ENDLESS]).start()
    wait_until(lambda: batch.written() == len(GOOD), job)
    job.send_signal(signal.SIGKILL)
    finish(job)
    text, resume = batch.output.read_text(), batch.resume.read_text()
    batch.output.write_text(text.replace('"length"', '"stop"'))
    assert "line 1 of" in batch.run("--deadline", 0).error()
    batch.output.write_text(text)
    assert "3 of them done" in batch.run("--deadline", 0).stderr

    # A node that goes down may lose a checksum and keep its line.
    batch.resume.write_text(resume[:-5])
    assert "no checksums from line 3 on" in batch.run("--deadline", 0).stderr
    assert batch.output.read_text().splitlines() == text.splitlines()[:2]


@pytest.mark.parametrize("name", ["out.jsonl.resume", "out.h5.journal"])
def test_a_file_in_the_way_is_refused_and_left(batch, name):
    path = batch.ranks.scratch / name
    path.write_text("my notes\n")
    assert str(path) in batch.write(GOOD).run("--h5", batch.h5).error()
    assert path.read_text() == "my notes\n"


def test_starting_over_discards_a_damaged_resume_file_but_not_a_newer_one(finished):
    header = finished.resume.read_text()
    text = json.dumps(json.loads(header.split(" ", 1)[1]) | {"format_version": 99}) + "\n"
    finished.resume.write_text(f"{hashlib.sha256(text.encode()).hexdigest()[:16]} {text}")
    finished.output.unlink()
    before = files_of(finished)
    assert "takes a newer dsv4" in finished.run().error() and files_of(finished) == before
    finished.resume.write_text(header[:-30])
    assert "starting over" in finished.run().succeeded().stderr


def test_only_its_own_drafts_are_replaced(batch):
    theirs = dict.fromkeys(["out.jsonl.resume.partial", "out.h5.partial"], b"half a download")
    for name, data in theirs.items():
        (batch.ranks.scratch / name).write_bytes(data)
        (batch.ranks.scratch / name).with_suffix(".dsv4.partial").write_text("left by a kill")
    batch.write(GOOD).afresh("--h5", batch.h5)
    assert {name: data for name, data in files_of(batch).items() if "partial" in name} == theirs
