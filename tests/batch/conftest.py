import pytest
from batch_support import Batch


@pytest.fixture
def batch(dsv4):
    return Batch(dsv4)
