import json

import pytest
from harness import TINY, Ranks


@pytest.fixture(scope="session")
def short(expected, tmp_path_factory):
    """The flags for the tiny model and a prompt that is just long enough for the indexer."""
    prompt = tmp_path_factory.mktemp("short") / "prompt.txt"
    prompt.write_text(" ".join(str(token) for token in expected["input_ids"][:60]))
    return ["-m", TINY, "--tokens", prompt]


@pytest.fixture(scope="session")
def short_score(emulator, short, tmp_path_factory):
    return Ranks(emulator, tmp_path_factory.mktemp("short-score")).score(*short)


@pytest.fixture(scope="session")
def brief(expected, tmp_path_factory):
    """As `short`, with only enough tokens for a few steps."""
    prompt = tmp_path_factory.mktemp("brief") / "prompt.txt"
    prompt.write_text(" ".join(str(token) for token in expected["input_ids"][:8]))
    return ["-m", TINY, "--tokens", prompt]


@pytest.fixture(scope="session")
def brief_score(emulator, brief, tmp_path_factory):
    return Ranks(emulator, tmp_path_factory.mktemp("brief-score")).score(*brief)


@pytest.fixture
def counted(emu, tmp_path):
    """Runs a job, and gives each rank's counts of launches and graphs."""

    def run(*args, env=None, **options):
        log = tmp_path / "counts.jsonl"
        log.unlink(missing_ok=True)
        emu.run(*args, env={"DSV4_EMU_LOG": str(log), **(env or {})}, **options).succeeded()
        return [json.loads(line) for line in log.read_text().splitlines()]

    return run
