"""dsv4 run on two hosts, without Slurm."""

import os
import shutil

from harness import AWKWARD_WORDS, TINY, fake_gpus, finish, wait_for_line


def test_two_hosts_answer_as_one_process_does(hosts, launcher, dsv4, tmp_path):
    (tmp_path / "hostfile").write_text("n1 slots=2\nn2 slots=1\n")
    flags = ["-p", "What is 12 + 30?", "--json"]
    outcome = finish(hosts.launch(launcher, "run", "--hostfile", tmp_path / "hostfile", *flags))
    assert outcome.reply() == dsv4.run(*flags).reply()
    assert "rank 1 on n1" in outcome.stderr and "rank 2 on n2" in outcome.stderr


@fake_gpus
def test_other_hosts_are_asked_and_get_the_arguments_and_variables(hosts, reporter):
    env = {"CUDA_VISIBLE_DEVICES": "1,3", "NCCL_DEBUG": "a b", "TEST_NAMED": "c", "TEST_OTHER": "d"}
    command = [reporter, "run", "--hosts", "n1:1,n2", "-x", "TEST_NAMED", "--", *AWKWARD_WORDS]
    reports = finish(hosts.launch(*command, env=env)).reports()
    assert [each["host"] for each in reports] == ["n1", "n2", "n2"]
    del env["TEST_OTHER"]
    assert (reports[2]["args"], reports[2]["env"]) == (AWKWARD_WORDS, env)


def test_a_host_that_cannot_be_reached(hosts, launcher):
    outcome = finish(hosts.launch(launcher, "run", "--hosts", "n1,n3"))
    assert "could not ask the hosts" in outcome.error(status=1)


def test_a_rank_that_is_still_loading_is_waited_for(hosts, dsv4, tiny, tiny_copy):
    config = tiny_copy / "config.json"
    config.unlink()
    os.mkfifo(config)
    rank = [dsv4.program, *tiny, "-n", 4, "--timeout", 3, "--json"]
    slow = [*rank, "-m", tiny_copy]
    job = hosts.launch("mpirun", "-H", "n1", "-np", 1, *rank, ":", "-H", "n2", "-np", 1, *slow)
    with config.open("r+b", buffering=0) as pipe:
        wait_for_line(job, "for rank 1 on n2")  # which is said only after the timeout
        config.unlink()
        shutil.copy(TINY / "config.json", config)
        pipe.write(config.read_bytes())
    assert finish(job).reply() == dsv4.generate(*tiny, "-n", 4)
