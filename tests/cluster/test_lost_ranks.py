"""A rank that is killed, stopped or cut off ends the job, under mpirun and under srun."""

import os
import re
import signal

import pytest
from harness import finish, wait_for, wait_for_output
from slurm_daemons import PLAIN_SRUN

ENDLESS = ["-n", 100000, "--ignore-eos", "-t", 1]
SALLOC = ["salloc", "--quiet", "--nodes=2", "--exclusive"]


@pytest.fixture(params=["mpirun", "srun"])
def start(request, hosts, launcher, tiny):
    """Starts ranks 0 and 1 on n1 and rank 2 on n2, and returns once they generate."""
    cluster = request.getfixturevalue("slurm") if request.param == "srun" else hosts
    allocation = SALLOC if request.param == "srun" else []

    def launch(*flags):
        command = [launcher, "run", "--hosts", "n1:2,n2:1", *tiny, *ENDLESS, *flags]
        job = cluster.launch(*allocation, *command)
        wait_for_output(job)
        return job

    return launch


@pytest.mark.cases(quick=1)
def test_a_killed_rank_is_named(start, hosts):
    job = start("--timeout", 1000)  # it is not waited for
    os.kill(hosts.ranks("n2")[2], signal.SIGKILL)
    assert finish(job).error(status=1).startswith("dsv4: error: rank 2 on n2 ")
    wait_for(lambda: not hosts.ranks("n1"), "the other ranks to end")


@pytest.mark.cases(quick=1)
def test_a_stopped_rank_is_named(start, hosts):
    job = start("--timeout", 3)
    os.kill(hosts.ranks("n2")[2], signal.SIGSTOP)
    assert "error: rank 2 on n2 has not answered for 3 s" in finish(job).error(status=1)
    wait_for(lambda: not hosts.ranks("n1") and not hosts.ranks("n2"), "the ranks to end")


@pytest.mark.cases(quick=1)
def test_a_cut_link_is_named_and_the_launcher_returns(start, hosts):
    job = start("--timeout", 3)
    hosts.cut_link()
    assert "error: rank 2 on n2 has not answered for 3 s" in finish(job).error(status=1)
    wait_for(lambda: not hosts.ranks("n1") and not hosts.ranks("n2"), "the ranks to end")


def test_under_a_plain_srun_only_the_killed_rank_is_blamed(slurm, hosts, dsv4, tiny):
    srun = [*PLAIN_SRUN, "-K1", "--nodes=2", "--ntasks-per-node=2"]
    job = slurm.launch(*srun, dsv4.program, *tiny, *ENDLESS, "--timeout", 3)
    wait_for_output(job)
    os.kill(hosts.ranks("n2")[2], signal.SIGKILL)
    outcome = finish(job)
    assert outcome.status != 0
    # MPI or Slurm may kill the others before they have anything to say.
    assert re.findall(r"dsv4: error: (rank \d on n\d)", outcome.stderr) in ([], ["rank 2 on n2"])


@pytest.mark.cases(quick=1)
@pytest.mark.parametrize("fault", ["cut", "kill"])
def test_a_shard_on_another_host_is_named(hosts, launcher, tiny, fault):
    command = [launcher, "run", "--hosts", "n1:1,n2:1", *tiny, *ENDLESS, "-tp", 2, "--timeout", 3]
    job = hosts.launch(*command)
    wait_for_output(job)
    if fault == "cut":
        hosts.cut_link()
    else:
        os.kill(hosts.ranks("n2")[1], signal.SIGKILL)
    outcome = finish(job)
    assert "gathers by MPI" in outcome.stderr and "rank 1 on n2 " in outcome.error(status=1)
