"""Each test gets a cluster of its own, since many of them break it."""

import pytest
from namespaces import Hosts, Unavailable
from slurm_daemons import Slurm


def started(part):
    try:
        part.start()
    except Unavailable as reason:
        pytest.skip(str(reason))
    return part


@pytest.fixture
def hosts():
    hosts = Hosts()
    try:
        yield started(hosts)
    finally:
        hosts.stop()


@pytest.fixture
def slurm(hosts):
    return started(Slurm(hosts))


@pytest.fixture
def launcher(build_dir):
    return build_dir / "dsv4"
