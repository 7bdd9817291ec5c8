"""The first step of `make demo`, against stand-ins for the system's commands."""

import shutil
import subprocess

import pytest
from harness import ROOT


@pytest.fixture
def install(tmp_path):
    policy = tmp_path / "usr" / "sbin" / "policy-rc.d"
    policy.parent.mkdir(parents=True)
    for name in ("cat", "chmod", "grep", "rm", "sh"):
        (tmp_path / name).symlink_to(shutil.which(name))

    def run(user_id, absent, job="build"):
        commands = {
            "id": f"echo {user_id}",
            "sudo": "exit 1",
            "apt-get": f'[ ! -e {policy} ] || {policy} || echo "policy $?"; echo "ran apt-get $*"',
            "update-rc.d": 'echo "ran update-rc.d $*"',
            "dpkg-query": f'[ "$4" != "{absent}" ] && echo install ok installed',
        }
        for name, body in commands.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
            (tmp_path / name).chmod(0o755)
        return subprocess.run(
            [ROOT / "scripts" / "install-packages", job],
            env={"PATH": tmp_path, "DPKG_ROOT": tmp_path},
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


def test_slurm_is_installed_with_its_services_off(install, tmp_path):
    assert install(0, "slurmd", "test").stdout.splitlines()[-3:] == [
        "policy 101",
        "ran apt-get install -y --no-install-recommends slurmd",
        "ran update-rc.d slurmd disable",
    ]
    assert not list((tmp_path / "usr" / "sbin").iterdir())


def test_slurm_is_left_alone_for_a_user_and_on_a_cluster(install, tmp_path):
    assert install(1000, "slurmd", "test").returncode == 0
    (tmp_path / "sbatch").touch(0o755)
    assert install(0, "slurmd", "test").stdout == ""
