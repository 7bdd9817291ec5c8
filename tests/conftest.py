"""Where the programs and the data are."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def build_dir():
    return Path(os.environ.get("DSV4_BUILD_DIR", ROOT / "build")).resolve()


@pytest.fixture(scope="session")
def external_data():
    """DeepSeek's own files, which this project does not carry."""
    path = Path(os.environ.get("DSV4_TEST_DATA", ROOT.parent / "shared" / "fixtures"))
    if not path.is_dir():
        pytest.skip(f"no external test data at {path}; set DSV4_TEST_DATA")
    return path.resolve()
