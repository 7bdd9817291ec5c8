"""The first step of `make demo`, against stand-ins for the system's commands."""

import subprocess

import pytest
from harness import ROOT


@pytest.fixture
def install(tmp_path):
    def run(user_id, absent):
        commands = {
            "id": f"echo {user_id}",
            "sudo": "exit 1",
            "apt-get": 'echo "ran apt-get $*"',
            "dpkg-query": f'[ "$4" != "{absent}" ] && echo install ok installed',
        }
        for name, body in commands.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
            (tmp_path / name).chmod(0o755)
        return subprocess.run(
            [ROOT / "scripts" / "install-packages", "build"],
            env={"PATH": f"{tmp_path}:/usr/bin:/bin"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )

    return run


def test_it_says_what_is_missing_and_installs_only_that(install):
    done = install(0, "libssl-dev")
    lines = done.stdout.splitlines()
    assert (done.returncode, lines[0]) == (0, "These packages are missing: libssl-dev")
    assert lines[-1] == "ran apt-get install -y --no-install-recommends libssl-dev"


def test_without_the_right_it_prints_the_command_and_stops(install):
    done = install(1000, "libssl-dev")
    assert done.returncode == 1 and "ran apt-get" not in done.stdout
    assert "sudo apt-get install libssl-dev" in done.stderr


def test_with_nothing_missing_it_does_nothing(install):
    done = install(1000, "")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
