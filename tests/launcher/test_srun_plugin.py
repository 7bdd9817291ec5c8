"""The choice of srun's --mpi. Slurm and the MPI libraries are scripts that give their answers."""

import shlex
import shutil

import pytest
from harness import finish, write_script

OPEN_MPI = "Open MPI v5.0.3, package: Open MPI Distribution, ident: 5.0.3"
MPICH = "MPICH Version:      4.2.0\nMPICH configure:    --prefix=/opt/mpich"
CRAY = "MPI VERSION    : CRAY MPICH version 8.1.28.2 (ANL base 3.4a2)"
CRAY_XC = "MPI VERSION    : CRAY MPICH version 7.7.14 (ANL base 3.2)"
INTEL = "Intel(R) MPI Library 2021.11 for Linux* OS"
MPIRUNS = {"open": "mpirun (Open MPI) 4.1.4 www.open-mpi.org", "hydra": "HYDRA build details"}
ALL = "none cray_shasta pmi2 pmix"
SRUN = """case $1 in
--mpi=list) printf '\\t%s\\n' {plugins} ;;
*) echo 'node 0: 0 GPUs, 1 NUMA nodes, 4 CPUs on n1' ;;
esac"""


@pytest.fixture
def chosen(dsv4, build_dir, tmp_path):
    def choose(library, default, variable, plugins, mpirun):
        scripts = {
            "dsv4-rank": f"echo '{library}'",
            "srun": SRUN.format(plugins=plugins),
            "scontrol": f"echo 'MinJobAge = 300 sec\nMpiDefault       = {default}\nMpiParams = x'",
        }
        if mpirun:
            scripts["mpirun"] = f"echo '{MPIRUNS[mpirun]}'"
        for name, script in scripts.items():
            write_script(tmp_path / name, f"#!/bin/sh\n{script}\n")
        env = {"SLURM_JOB_ID": "1", "SLURM_JOB_NUM_NODES": "1", "SLURM_JOB_END_TIME": "1"}
        env |= {"PATH": str(tmp_path)} | ({"SLURM_MPI_TYPE": variable} if variable else {})
        command = [shutil.copy(build_dir / "dsv4", tmp_path), "run", "--dry-run"]
        words = shlex.split(finish(dsv4.launch(command, env)).succeeded().stdout)
        if words[0] != "srun":
            return "mpirun"
        return next((word[6:] for word in words if word.startswith("--mpi=")), "the site's")

    return choose


@pytest.mark.parametrize(
    ("library", "default", "variable", "plugins", "mpirun", "choice"),
    [
        (CRAY, "cray_shasta", None, ALL, None, "cray_shasta"),
        (CRAY, "cray_shasta", "none", ALL, "open", "cray_shasta"),
        (CRAY, "(null)", None, ALL, "hydra", "cray_shasta"),
        (CRAY, "pmix", None, ALL, None, "cray_shasta"),
        (CRAY, "cray_shasta", "pmi2", ALL, None, "pmi2"),
        (CRAY, "none", None, "none pmi2", "open", "the site's"),
        (CRAY_XC, "none", None, ALL, None, "none"),
        (OPEN_MPI, "cray_shasta", "cray_shasta", ALL, None, "pmix"),
        (OPEN_MPI, "pmi2", None, ALL, "hydra", "pmix"),
        (OPEN_MPI, "pmix_v3", None, ALL, "open", "pmix_v3"),
        (OPEN_MPI, "pmix_v3", "pmix_v4", ALL, "open", "pmix_v4"),
        (OPEN_MPI, "pmi2", None, "none pmi2", "open", "mpirun"),
        (OPEN_MPI, "pmi2", None, "none pmi2", "hydra", "the site's"),
        (MPICH, "pmix", None, ALL, None, "pmi2"),
        (MPICH, "none", None, ALL, "open", "pmi2"),
        (MPICH, "none", None, "none pmix", "hydra", "mpirun"),
        (f"{MPICH} --with-pmi=pmix", "pmi2", None, ALL, "hydra", "pmix"),
        (INTEL, "pmix", None, ALL, None, "pmi2"),
        ("Another MPI", "cray_shasta", None, ALL, "open", "cray_shasta"),
        ("Another MPI", "none", None, ALL, None, "pmix"),
    ],
    ids=lambda value: str(value)[:33].replace("MPI VERSION    : ", ""),
)
def test_the_library_and_the_site_decide(
    chosen, library, default, variable, plugins, mpirun, choice
):
    assert chosen(library, default, variable, plugins, mpirun) == choice


def test_a_rank_names_its_library_without_starting_it(dsv4):
    in_a_step = {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "1"}
    assert dsv4.run("--mpi-version", env=in_a_step).succeeded().stdout.startswith("Open MPI v")
