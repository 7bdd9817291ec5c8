"""Which GPU a rank takes, what it does without one, and what it does with a bad or small one."""

import os
import re

import pytest
from harness import TINY, finish

TOKEN = ["-m", TINY, "-p", 1, "-n", 0, "-r", 1, "--no-warmup", "-o", "json"]


def start(program, *flags, ranks=1, **settings):
    env = {f"DSV4_EMU_{name}": str(value) for name, value in settings.items()}
    return program.run("bench", *TOKEN, *flags, ranks=ranks, env=env)


def devices(outcome):
    return [int(index) for index in re.findall(r"cuda:(\d+) ", outcome.succeeded().stderr)]


def test_without_a_gpu_auto_says_so_once(dsv4):
    outcome = start(dsv4, ranks=3)
    assert outcome.stderr.count("using the CPU, since ") == 1
    assert outcome.json()[0]["arithmetic"].startswith("0-5:cpu.")
    assert "since" not in start(dsv4, "--backend", "cpu").succeeded().stderr


@pytest.mark.cases(quick=2)
@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"DRIVER": 0}, "there is no NVIDIA driver"),
        ({"DRIVER": 11080}, "the NVIDIA driver is for CUDA 11.8"),
        ({"GPUS": 0}, "no GPU is visible"),
        ({"ARCHITECTURE": 75}, "is sm_75, and dsv4 needs sm_80"),
        ({"FAULT": "image"}, "CMAKE_CUDA_ARCHITECTURES lacks"),
    ],
)
def test_why_there_is_no_gpu(emu, settings, reason):
    assert re.search(f"using the CPU, since .*{reason}", start(emu, **settings).succeeded().stderr)
    assert reason in start(emu, "--backend", "cuda", **settings).error()


def test_a_gpu_that_does_not_start_is_not_passed_over(emu):
    assert "GPU 0 does not start" in start(emu, FAULT="busy").error(status=1)


@pytest.mark.release
def test_ranks_take_the_gpus_in_turn(emu):
    outcome = start(emu, ranks=3, GPUS=2)
    assert devices(outcome) == [0, 1, 0]
    assert "ranks 0 and 2 share a GPU" in outcome.stderr
    assert "cross 2 of 2 cuts by NCCL" in outcome.stderr
    (record,) = outcome.json()
    assert (record["backends"], record["n_gpu_layers"]) == ("CUDA", 6)
    assert record["gpu_info"] == "emulated"


@pytest.mark.slow
def test_a_cpu_rank_takes_no_turn(emu):
    gpu = ["bench", *TOKEN]
    outcome = emu.run_each(gpu, [*gpu, "--backend", "cpu"], gpu, env={"DSV4_EMU_GPUS": "2"})
    assert devices(outcome) == [0, 1]
    assert outcome.json()[0]["n_gpu_layers"] == 5


@pytest.mark.slow
def test_ranks_that_each_see_one_gpu(emu):
    def rank(first):
        own = ["env", "DSV4_EMU_GPUS=1", f"DSV4_EMU_FIRST_GPU={first}"]
        return ["-np", 1, *own, emu.program, "bench", *TOKEN]

    outcome = finish(emu.launch(["mpirun", *rank(0), ":", *rank(1)]))
    assert devices(outcome) == [0, 0]
    assert "share" not in outcome.stderr and "1 of 1 cuts by NCCL" in outcome.stderr


def topology(cpus):
    """Two packages of one CPU, with the emulator's GPU 0 under the second."""

    def sets(*members):
        mask = sum(1 << cpu for cpu in members)
        words = [f"0x{mask >> shift & 0xFFFFFFFF:08x}" for shift in range(0, max(cpus) + 1, 32)]
        text = ",".join(reversed(words))
        return f'cpuset="{text}" complete_cpuset="{text}" nodeset="0x1" complete_nodeset="0x1"'

    gpu = '<object type="PCIDev" pci_busid="0000:a0:00.0" pci_type="0302 [10de:0] [0:0] a1"/>'
    packages = "".join(
        f'<object type="Package" {sets(cpu)}><object type="PU" os_index="{cpu}" {sets(cpu)}/>'
        f"{gpu if cpu == cpus[1] else ''}</object>"
        for cpu in cpus
    )
    return (
        f'<?xml version="1.0"?>\n<topology version="2.0"><object type="Machine" {sets(*cpus)}>'
        f'<object type="NUMANode" os_index="0" {sets(*cpus)}/>{packages}</object></topology>'
    )


def test_a_rank_binds_near_its_gpu(emu, brief, tmp_path):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    if len(cpus) < 2:
        pytest.skip("needs two CPUs")
    (tmp_path / "node.xml").write_text(topology(cpus))
    env = {"HWLOC_XMLFILE": str(tmp_path / "node.xml"), "HWLOC_THISSYSTEM": "1"}

    job = emu.start("-n", 100000, "--ignore-eos", *brief, env=env)
    while b"layers" not in (line := job.stderr.readline()):
        assert line, "the job ended early"
    bound = os.sched_getaffinity(job.pid)
    job.terminate()
    finish(job)
    assert f"bound to CPUs {cpus[1]}" in line.decode() and bound == {cpus[1]}

    elsewhere = finish(emu.launch(["taskset", "-c", cpus[0], emu.program, "bench", *TOKEN], env))
    assert "bound" not in elsewhere.succeeded().stderr


def test_wrong_tensor_cores_fall_back_on_plain_kernels(emu, brief):
    faulty = emu.run("score", *brief, "--json", env={"DSV4_EMU_FAULT": "mma"})
    assert re.search("warning: .* fails the check of its tensor-core kernels", faulty.stderr)
    assert faulty.json()["arithmetic"] == "0-5:cuda.2-sm90-plain+rounding"
    wanted = emu.score(*brief, "--backend", "ref")["perplexity"]
    assert faulty.json()["perplexity"] == pytest.approx(wanted, rel=0.05)


def test_kernels_that_do_not_wait_for_each_other_stop_overlapping(emu, brief, brief_score):
    faulty = emu.run("score", *brief, "--json", env={"DSV4_EMU_FAULT": "no-dependency"})
    assert re.search("warning: .* fails the check .* without overlapping kernels", faulty.stderr)
    assert faulty.json() == brief_score


@pytest.mark.parametrize("precision", ["fast", "f32"])
def test_wrong_plain_kernels_stop_the_job(emu, precision):
    outcome = start(emu, "--precision", precision, FAULT="shuffle")
    assert "fails the check of its plain kernels" in outcome.error(status=1)
    assert outcome.stdout == ""


@pytest.mark.cases(quick=1)
@pytest.mark.parametrize("transport", ["nccl", "mpi"])
def test_a_fault_in_the_middle_of_a_job_ends_it(emu, brief, counted, transport):
    flags = ["score", *brief, "-ub", 4, "--no-cuda-graphs", "--transport", transport, "--json"]
    launches = min(counts["launches"] for counts in counted(*flags, ranks=2))
    faulty = ["env", f"DSV4_EMU_LAUNCHES={launches - 50}", emu.program, *flags]
    outcome = finish(emu.launch(["mpirun", "-np", 1, *faulty, ":", "-np", 1, emu.program, *flags]))
    assert "has failed: an emulated fault (rank 0 on " in outcome.error(status=1)
    assert outcome.stdout == ""


def test_experts_move_to_the_host_as_memory_shrinks(emu, brief, brief_score):
    def run(memory, *flags):
        return emu.run("score", *brief, "--json", *flags, env={"DSV4_EMU_MEMORY": str(memory)})

    def shortfall(outcome):
        amount, unit = re.search(r"rank 0 lacks ([\d.]+) (.)B on its GPU", outcome.error()).groups()
        return int(float(amount) * {"k": 1e3, "M": 1e6, "G": 1e9}[unit])

    reserve = 1 << 30
    refused = run(reserve)
    assert "even with experts in host memory" in refused.error() and "layers" not in refused.stderr
    assert "--backend cpu" in refused.error()
    least, all_on_gpu = shortfall(refused), shortfall(run(reserve, "--n-cpu-moe", 0))
    assert 1e6 < all_on_gpu - least < 2e6  # the routed experts

    halfway = run(reserve + least + (all_on_gpu - least) * 7 // 12)
    assert "as with --n-cpu-moe 3" in halfway.stderr and "experts of 3 in host" in halfway.stderr
    assert halfway.json() == brief_score
    assert "host memory" not in run(reserve + all_on_gpu + 100000).succeeded().stderr


def test_a_rank_opens_no_other_gpu(counted, brief):
    """Every thread starts on device 0, and that includes the one that aborts a link."""
    ranks = counted("score", *brief, "--transport", "nccl", ranks=3)
    assert [(counts["contexts"], counts["leaked"]) for counts in ranks] == [(1, 0)] * 3


def test_an_integrated_gpu_has_the_hosts_available_memory(emu):
    """Its driver finds nothing free, as when the page cache holds a fresh download."""
    assert start(emu, INTEGRATED=1).json()[0]["n_cpu_moe"] == 0
    assert start(emu, "--n-cpu-moe", 2, INTEGRATED=1).json()[0]["n_cpu_moe"] == 0
