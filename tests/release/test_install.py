"""Installed copies: by CMake, from the Debian package, and from a fresh clone."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import readme
from harness import ROOT, finish

DATA = ["man/man1/dsv4.1", "man/man1/dsv4-rank-batch.1", "doc/dsv4/docs/clusters.md"]
DATA += ["doc/dsv4/LICENSE", "bash-completion/completions/dsv4-rank"]


@pytest.fixture
def without_trees(dsv4, build_dir):
    """Runs a command for which the source's and the build's folders are empty."""
    unshare = ["unshare", "--mount", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    hide = "".join(f"mount -t tmpfs none {shlex.quote(str(f))}; " for f in (build_dir, ROOT))

    def run(*command):
        words = [*unshare, "sh", "-ec", hide + 'exec "$@"', "sh", *command]
        return finish(dsv4.launch(words, cwd=dsv4.scratch))

    if run("true").status != 0:
        pytest.skip("cannot make a mount namespace")
    assert run("ls", "-A", ROOT).succeeded().stdout == ""
    return run


def check_installation(run, prefix):
    assert [name for name in DATA if not (prefix / "share" / name).is_file()] == []
    for command in (["mpirun", "-np", 2, prefix / "bin/dsv4-rank"], [prefix / "bin/dsv4", "run"]):
        assert run(*command).succeeded().stdout == readme.DEMO_OUTPUT
    words = shlex.split(run(prefix / "bin/dsv4", "submit", "--dry-run", "generate").stdout)
    assert Path(words[1]) == prefix / "share/dsv4/slurm/generate.sbatch"
    assert run("bash", *words[1:]).succeeded().stdout == readme.DEMO_OUTPUT

    run("sh", "-c", """echo '{"prompt": "a", "max_tokens": 1}' >in""").succeeded()
    array = ["submit", "--dry-run", "--shards", 1, "batch", "-i", "in", "-o", "out"]
    words = shlex.split(run(prefix / "bin/dsv4", *array).stdout)
    task = ["SLURM_JOB_ID=1", "SLURM_ARRAY_JOB_ID=1", "SLURM_ARRAY_TASK_ID=0"]
    run("env", *task, "bash", *words[2:]).succeeded()
    assert '"status_code": 200' in run("cat", "out.0-of-1").stdout


def test_an_installed_copy_needs_neither_tree(without_trees, installed):
    check_installation(without_trees, installed)


def test_the_modulefile(dsv4, installed):
    if not shutil.which("modulecmd"):
        pytest.skip("needs Environment Modules")
    script = 'eval "$(modulecmd bash load dsv4)"; command -v dsv4; echo "$MANPATH"; dsv4 run'
    env = {"MODULEPATH": str(installed / "share/modulefiles")}
    program, manual, reply = (
        finish(dsv4.launch(["bash", "-ec", script], env=env)).succeeded().stdout.split("\n", 2)
    )
    assert (Path(program), reply) == (installed / "bin/dsv4", readme.DEMO_OUTPUT)
    assert manual.startswith(str(installed / "share/man:")) and manual.endswith(
        ":"
    )  # the system's too


def test_a_link_to_the_program_works_and_a_lone_copy_says_what_it_lacks(dsv4, installed, tmp_path):
    (tmp_path / "link").symlink_to(installed / "bin/dsv4")
    assert finish(dsv4.launch([tmp_path / "link", "run"])).stdout == readme.DEMO_OUTPUT
    for program, args, missing, status in [
        ("dsv4", ["run"], "dsv4-rank", 1),
        ("dsv4-rank", [], "toy-model", 2),
    ]:
        copy = shutil.copy(installed / "bin" / program, tmp_path)
        assert f"{missing} is missing" in finish(dsv4.launch([copy, *args])).error(status)


@pytest.mark.release
def test_the_debian_package(without_trees, build_dir, tmp_path):
    if not shutil.which("dpkg-shlibdeps"):
        pytest.skip("needs dpkg-dev")
    subprocess.run(["cpack", "-B", tmp_path], cwd=build_dir, check=True)
    (package,) = tmp_path.glob("dsv4_*.deb")
    depends = subprocess.check_output(["dpkg-deb", "--field", package, "Depends"], text=True)
    for part in ("libhdf5", "libjansson", "libevent", "libhwloc", "openmpi-bin"):
        assert part in depends
    subprocess.run(["dpkg-deb", "--extract", package, tmp_path / "root"], check=True)
    check_installation(without_trees, tmp_path / "root" / "usr")


@pytest.mark.release
def test_the_readme_from_a_fresh_clone(dsv4, without_trees, tmp_path):
    """What is committed is enough. One GPU target saves minutes."""
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    clone = tmp_path / "a clone"
    subprocess.run(["git", "clone", "--quiet", ROOT.as_uri(), clone], check=True)
    env = {"HOME": str(tmp_path), "CUDAARCHS": "80", "MAKEFLAGS": ""}
    for line in ("make  ", "mpirun", "make install"):
        job = dsv4.launch(["bash", "-c", readme.command(line)], env=env, cwd=clone)
        printed = finish(job, timeout=3600).succeeded().stdout
        assert line != "mpirun" or printed == readme.DEMO_OUTPUT
    shutil.rmtree(clone)
    check_installation(without_trees, tmp_path / ".local")
