"""The archive of `make gpu-bundle`, on a machine that seems to have none of dsv4's libraries."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import h5py
import pytest
import readme
from harness import ROOT, finish

pytestmark = pytest.mark.release
SYSTEM = re.compile(r"(ld-linux|linux-vdso|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so)")
LIBRARIES = ["libmpi*", "libopen-*", "libmca_common*", "libpmix*", "libhdf5*", "libhwloc*"]
LIBRARIES += ["libjansson*", "libevent*", "libedit*", "openmpi", "pmix2", "hdf5", "hwloc"]


@pytest.fixture(scope="module")
def archive(build_dir):
    if not (build_dir / "dsv4-kernel-tests").exists() or not shutil.which("dpkg-query"):
        pytest.skip("needs nvcc, and Debian's packages")
    # Several workers may want it at once.
    make = ["flock", build_dir, "make", "-C", ROOT, "gpu-bundle", "CMAKE_FLAGS=-DDSV4_WERROR=ON"]
    subprocess.run(make, check=True, env=os.environ | {"MAKEFLAGS": ""})
    (found,) = (ROOT / "build-gpu").glob("*.tar.xz")
    return found


@pytest.fixture(scope="module")
def bundle(archive, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle") / "my programs"
    folder.mkdir()
    subprocess.run(["tar", "-xf", archive, "-C", folder], check=True)
    return folder / "dsv4-gpu"


@pytest.fixture
def bare(dsv4, bundle):
    """Runs a shell command with the bundle on PATH, and the checkout, MPI and HDF5 hidden."""
    hidden = {path.resolve() for name in LIBRARIES for path in Path("/usr/lib").glob(f"*/{name}")}
    hidden |= {ROOT, Path("/usr/share/openmpi"), Path("/etc/openmpi"), Path("/usr/bin/orterun")}
    mounts = {True: "mount -t tmpfs none", False: "mount --bind /dev/null"}
    hide = "".join(
        f"{mounts[path.is_dir()]} {shlex.quote(str(path))}; " for path in sorted(hidden)[::-1]
    )
    unshare = ["unshare", "--mount", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    # No settings of Open MPI's but those that a container needs.
    env = ["env", "-i", f"PATH={bundle}/bin:/usr/bin:/bin", f"HOME={dsv4.scratch}"]
    env += [f"TMPDIR={dsv4.scratch}", "CUDA_VISIBLE_DEVICES=", "OMPI_ALLOW_RUN_AS_ROOT=1"]
    env += ["OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1", "OMPI_MCA_rmaps_base_oversubscribe=1"]

    def run(command):
        words = [*unshare, "sh", "-ec", f'ip link set lo up; {hide} exec "$@"', "sh", *env]
        return finish(dsv4.launch([*words, "sh", "-ec", command], cwd=dsv4.scratch))

    if run("true").status != 0:
        pytest.skip("cannot make mount and network namespaces")
    assert run("/usr/bin/mpirun --version").status != 0
    shutil.copy(dsv4.program, dsv4.scratch / "unbundled")
    assert run("./unbundled --help").status != 0
    return run


def test_it_is_small_and_needs_only_the_c_library(archive, bundle):
    assert archive.stat().st_size <= 24e6
    files = [path for path in bundle.rglob("*") if path.is_file()]
    programs = [path for path in files if path.read_bytes()[:4] == b"\x7fELF"]
    for line in subprocess.check_output(["ldd", *programs], text=True).splitlines():
        assert str(bundle) in line or SYSTEM.search(line), line
    if "12." in Path("/etc/debian_version").read_text():
        headers = subprocess.check_output(["objdump", "-p", *programs], text=True)
        assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", headers))) == 34


def test_it_has_the_licences(bundle):
    names = " ".join(path.name for path in (bundle / "share" / "licenses").iterdir())
    for part in ("openmpi", "pmix", "hdf5", "hwloc", "jansson", "libevent", "libssl", "cuda"):
        assert part in names
    assert (bundle / "share/licenses/common-licenses/Apache-2.0").is_file()
    assert (bundle / "share/doc/dsv4/LICENSE").is_file()


def test_every_mode_runs_on_two_ranks(bare, tmp_path):
    two = "mpirun -np 2 dsv4-rank"
    for command in (two, "dsv4-rank", "dsv4 run -np 2"):
        assert bare(command).succeeded().stdout == readme.DEMO_OUTPUT
    bare(f"{two} score -p 'one and one' --logits logits.h5").succeeded()
    with h5py.File(tmp_path / "logits.h5") as file:
        assert file["logits"].shape[0] == len(file["tokens"]) > 1
    (tmp_path / "in").write_text('{"messages": [{"role": "user", "content": "What is 12 + 30?"}]}')
    bare(f"{two} batch -i in -o out --h5 out.h5").succeeded()
    assert "12 + 30 = 42." in (tmp_path / "out").read_text()
    assert "12 + 30 = 42." in bare("echo 'What is 12 + 30?' | dsv4 chat -np 2").succeeded().stdout
    bare(f"{two} bench -p 8 -n 2 -r 1 --h5 b.h5; dsv4 report b.h5 -o b.html").succeeded()
    assert json.loads(bare(f"{two} check --json").stdout)["logits"]["same_as_one_rank"]


def test_another_mpis_module_and_a_link_do_not_disturb_it(bare, bundle, tmp_path):
    (tmp_path / "libmpi.so.40").write_text("not a library")
    (tmp_path / "go").symlink_to(bundle / "bin" / "dsv4")
    module = (
        "LD_LIBRARY_PATH=$PWD OMPI_MCA_pml=ucx OMPI_MCA_plm=slurm OPAL_PREFIX=/opt PATH=/usr/bin"
    )
    assert bare(f"{module} ./go run -np 2").succeeded().stdout == readme.DEMO_OUTPUT


def test_other_hosts_are_refused(bare):
    outcome = bare("mpirun --host other.invalid -np 1 dsv4-rank")
    assert outcome.status == 1 and "on one host alone" in outcome.stderr


def test_gpu_check_without_a_gpu(bare, tmp_path):
    outcome = bare("gpu-check")
    assert outcome.status == 77 and "there is no GPU" in outcome.stderr


def test_gpu_check_passes_under_the_emulator(archive, dsv4, emulator, tmp_path):
    """By way of the script, as in a tree to which the archive was copied."""
    tree = tmp_path / "a tree"
    for folder in ("scripts", "build-gpu"):
        (tree / folder).mkdir(parents=True)
    shutil.copy(ROOT / "scripts" / "gpu-check", tree / "scripts")
    shutil.copy(archive, tree / "build-gpu")
    (tree / "tests").symlink_to(ROOT / "tests")
    job = dsv4.launch([tree / "scripts" / "gpu-check", "--emulator", emulator.parent])
    outcome = finish(job, timeout=7200)
    assert outcome.status == 0, outcome.stdout + outcome.stderr
    results = json.loads((tree / "build-gpu" / "results" / "gpu-check.json").read_text())
    passed = {stage["name"] for stage in results["stages"] if stage["result"] == "passed"}
    assert passed >= {"kernels", "fixtures", "toy", "bits", "speed", "profile", "nccl"}
    assert results["emulated"] and results["finished"]
