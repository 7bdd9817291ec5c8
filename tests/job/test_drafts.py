"""Every mode writes a file by way of a draft, and takes nobody else's file for that."""

import signal

import pytest
from harness import STORED, TINY, finish, wait_for

BENCH = ["dsv4-rank", "bench", "-p", 2, "-n", 0, "-r", 1]
WRITERS = {
    "logits": ["dsv4-rank", "score", "-p", "Hello there", "--logits"],
    "state": ["dsv4-rank", "-p", "Hello", "-n", 0, "--prompt-cache"],
    "results": [*BENCH, "--h5"],
    "trace": [*BENCH, "--trace"],
    "report": ["dsv4", "report", STORED / "bench-1.h5", "-o"],
    "check": ["dsv4-rank", "check", "--save"],
}


@pytest.mark.parametrize(
    "writer", [pytest.param(name, marks=[pytest.mark.slow] * (name == "check")) for name in WRITERS]
)
def test_a_partial_file_of_another_program_is_left(dsv4, build_dir, tmp_path, writer):
    program, *flags = WRITERS[writer]
    (tmp_path / "out.partial").write_text("half a download")
    finish(dsv4.launch([build_dir / program, *flags, tmp_path / "out"]))
    assert sorted(path.name for path in tmp_path.glob("out*")) == ["out", "out.partial"]
    assert (tmp_path / "out.partial").read_text() == "half a download"


def test_a_draft_is_its_jobs_own_until_that_is_killed(dsv4, tmp_path):
    score = ["score", "-m", TINY, "--logits", tmp_path / "out", "--tokens"]
    short, long = dsv4.token_file([5, 6]), dsv4.token_file([5] * 100000)
    first = dsv4.start(*score, long, "-t", 1)
    try:
        wait_for(lambda: any(path.stat().st_size for path in tmp_path.glob("out*")), "the draft")
        first.send_signal(signal.SIGSTOP)
        assert "another job is writing" in dsv4.run(*score, short).error()
    finally:
        first.kill()
        finish(first)
    assert len(list(tmp_path.glob("out*.partial"))) == 1
    dsv4.run(*score, short).succeeded()
    assert [path.name for path in tmp_path.glob("out*")] == ["out"]
