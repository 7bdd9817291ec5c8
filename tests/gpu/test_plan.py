"""`dsv4 plan`: its flags, its counts, and that jobs on emulated GPUs do as it says."""

import json
import re
import subprocess

import pytest
from harness import TINY, finish
from planner import DOES_NOT_FIT, column, gpus

GIB = 1 << 30
BATCH = ["-m", TINY, "-c", 512, "-ub", 16, "--parallel", 4]
PLAIN = ["--spec-type", "none"]


def needs(plan, ranks, *flags):
    """Each rank's bytes, with room for everything."""
    return column(plan("--gpus", f"{ranks}x80G", *flags), "needed_bytes")


@pytest.fixture
def large_batch(tmp_path):
    """The tiny model's layers, so wide that each outweighs a link's buffers."""
    config = json.loads((TINY / "config.json").read_text())
    config |= {"hidden_size": 4096, "moe_intermediate_size": 2048, "n_routed_experts": 256}
    (tmp_path / "config.json").write_text(json.dumps(config))
    return ["-m", tmp_path / "config.json", *BATCH[2:]]


def test_the_launcher_needs_neither_mpi_nor_cuda(plan):
    libraries = subprocess.check_output(["ldd", plan.program], text=True)
    assert "libjansson" in libraries and not re.search("libmpi|libcuda|libnccl", libraries)


def test_sizes_and_nodes(plan):
    planned = plan(*BATCH, "--gpus", "2x80G, 1.5gib,80GB,2000M,1T", "--gpus-per-node", 4)
    sizes = [80 * GIB, 80 * GIB, 3 * GIB // 2, 80 * 10**9, 2000 << 20, 1 << 40]
    assert column(planned, "gpu_bytes") == sizes
    assert column(planned, "node") == [0, 0, 0, 0, 1, 1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--gpus is missing"),
        *(
            (["--gpus", f"8G,{item}"], f"not '{item}'")
            for item in [
                "",
                "4",
                "4x80",
                "0x80G",
                "x80G",
                "4x",
                "0G",
                "-8G",
                "8GG",
                "1e3G",
                "9999T",
            ]
        ),
        (["--gpus", "99999999999999999999x8G"], "at most 1024 ranks"),
        (["--gpus", "14x8G", "-dp", 2], "more stages (7) than the model has layers (6)"),
        (["--gpus", "8G", "--host-memory", "512"], "--host-memory takes a size with a unit"),
        (["--gpus", "2x8G", "--split", "2,2,2"], "is for 3 stages"),
        (["--gpus", "8G", "-c", 1 << 21], "beyond the model's context"),
        (["--gpus", "8G", "--cache-tokens", 100], "cannot hold one sequence"),
        (["--gpus", "8G", "--mode", "generate"], "are for --mode batch"),
        (["--gpus", "8G", "--spec-type", "draft-dspark"], "asks for DSpark, but the model has MTP"),
        (["--gpus", "8G", "-m", "nowhere.json"], "nowhere.json"),
    ],
)
def test_bad_flags(plan, flags, message):
    outcome = plan.run(*BATCH, *flags)
    assert message in outcome.error() and outcome.stdout == ""


def test_what_is_assumed(plan):
    job = plan("-m", TINY, "--gpus", "3x8G")["job"]
    assert (job["ctx_size"], job["parallel"], job["cache_tokens"]) == (1 << 20, 48, 1 << 20)
    text = plan.run("-m", TINY, "--gpus", "8G", "-c", 1000).succeeded().stdout
    assert "batch -c 1000 -ub 4096 --parallel 32 --cache-tokens 32000" in text


@pytest.mark.parametrize(
    "flags",
    [
        ["-c", 4096],
        ["-ub", 64],
        ["--parallel", 8],
        ["--cache-tokens", 100000],
        ["--precision", "f32"],
        ["--cache-rounding", "off"],
    ],
)
def test_flags_that_take_memory(plan, flags):
    assert needs(plan, 1, *BATCH, *flags) > needs(plan, 1, *BATCH)


def test_the_fewest_gpus_do_and_fewer_do_not(plan, large_batch):
    flags = [*large_batch, "--host-memory", "4GB", "--gpus-per-node", 1]

    def on(count, size):
        return plan(*flags, *gpus(*[size] * count))

    def whole(planned):
        return planned["fits"] and not any(column(planned, "host_expert_layers"))

    seen = set()
    most, least = (max(needs(plan, ranks, *large_batch, *PLAIN)) for ranks in (1, 6))
    for size in range(least - 4 * GIB, most, (most - least) // 8):
        plans = [on(count, size) for count in range(1, 7)]
        wanted = {
            key: next((n for n, planned in enumerate(plans, 1) if holds(planned)), None)
            for key, holds in {
                "to_fit": lambda planned: planned["fits"],
                "without_host_experts": whole,
                "with_drafter": lambda planned: whole(planned) and planned["drafter"]["included"],
            }.items()
        }
        assert all(planned["fewest_gpus"] == wanted for planned in plans)
        seen.add(tuple(wanted.values()))
    assert any(None in counts for counts in seen) and any(len(set(c)) > 1 for c in seen)
    assert len(seen) > 3


def test_more_gpus_are_like_the_last(plan, large_batch):
    small, large = needs(plan, 2, *large_batch, *PLAIN, "--split", "1,5")
    planned = plan(*large_batch, *PLAIN, "--n-cpu-moe", 0, *gpus(small + GIB, large - 1))
    assert not planned["fits"] and planned["fewest_gpus"]["to_fit"] == 3


def test_ranks_on_a_node_share_its_memory(plan):
    flags = [*BATCH, "--gpus", "2x8G", "--n-cpu-moe", 6, "--split", "3,3"]
    pinned = max(column(plan(*flags), "host_bytes"))
    flags += ["--host-memory", f"{pinned * 3 // 2}B"]
    assert plan(*flags, "--gpus-per-node", 1)["fits"]
    lack = sum(column(plan(*flags), "host_shortfall_bytes"))
    assert lack == pytest.approx(2 * pinned - 0.9 * 1.5 * pinned, abs=3)
    outcome = plan.run(*flags)
    assert "on its host" in outcome.error(DOES_NOT_FIT)
    assert "MB of host memory is lacking" in outcome.stdout


@pytest.fixture
def compare(plan, emu, tiny_dspark):
    """Checks that a job does as planned on GPUs of the given sizes, and returns the plan."""
    common = ["-m", tiny_dspark, "-c", 12, "-ub", 8]
    prompt = ["--tokens", emu.token_file(range(10)), "-n", 2, "--transport", "mpi"]

    requests = emu.scratch / "in.jsonl"
    requests.write_text("")
    modes = {"generate": prompt, "batch": ["-i", requests, "-o", emu.scratch / "out.jsonl"]}
    modes["batch"] += ["--transport", "mpi"]

    def check(sizes, *flags, mode="generate"):
        words = []
        for rank, size in enumerate(sizes):
            own = [
                "env",
                f"DSV4_EMU_MEMORY={size}",
                "DSV4_EMU_GPUS=1",
                f"DSV4_EMU_FIRST_GPU={rank}",
            ]
            words += [":", "-np", 1, *own, emu.program, mode, *common, *modes[mode], *flags]
        job = finish(emu.launch(["mpirun", *words[1:]]))
        asked = [*check.flags, *gpus(*sizes), *flags, "--mode", mode]
        planned, text = plan(*asked), plan.run(*asked)
        if not planned["fits"]:
            assert job.error().startswith(text.error(DOES_NOT_FIT) + "; `dsv4 plan` shows")
            return planned
        pattern = r"layers (\d+)-(\d+), ([\d.]+) MB(?: \(experts of (\d+) in host)?"
        assert re.findall(pattern, job.succeeded().stderr) == [
            (
                str(rank["first_layer"]),
                str(rank["first_layer"] + rank["layers"] - 1),
                f"{rank['stored_bytes'] / 1e6:.1f}",
                str(rank["host_expert_layers"] or ""),
            )
            for rank in planned["ranks"]
        ]
        left_out = "drafter is left out for lack of memory[^.\n]*"
        assert re.findall(left_out, job.stderr) == re.findall(left_out, text.stdout)
        return planned

    check.flags = [*common, "--mode", "generate"]
    return check


def test_a_job_is_refused_at_the_same_byte(plan, compare):
    flags = [*PLAIN, "--split", "2,1,3", "--n-cpu-moe", 0, "--precision", "f32"]
    first, middle, last = needs(plan, 3, *compare.flags, *flags)
    assert compare([first, middle, last], *flags)["fits"]
    refused = compare([first - 1, middle - 1, last - 250_000], *flags)
    assert column(refused, "gpu_shortfall_bytes") == [1, 1, 250_000]


def test_a_batch_is_refused_at_the_same_byte(plan, compare):
    flags = ["--split", "4,2", "--n-cpu-moe", 0, "--spec-type", "draft-dspark", "--parallel", 5]
    first, last = needs(plan, 2, *compare.flags, *flags, "--mode", "batch")
    assert compare([first, last], *flags, mode="batch")["fits"]
    assert not compare([first, last - 1], *flags, mode="batch")["fits"]


@pytest.mark.slow
def test_a_job_drops_its_drafter_at_the_same_byte(plan, compare):
    (needed,) = needs(plan, 1, *compare.flags)
    assert compare([needed])["drafter"]["included"]
    assert not compare([needed - 1])["drafter"]["included"]


def test_a_job_on_uneven_gpus_splits_and_moves_experts_alike(plan, compare):
    small, large = needs(plan, 2, *compare.flags, *PLAIN, "--split", "2,4")
    planned = compare([small - 100_000, large - 300_000])
    assert column(planned, "layers") == [2, 4]
    assert column(planned, "host_expert_layers") == [1, 2]


@pytest.mark.slow
def test_nccl_takes_no_more_than_is_planned_for_it(plan, emu):
    """The reserve is left out, since nothing else needs it under the emulator."""
    flags = ["-m", TINY, "-c", 12, "-ub", 8, *PLAIN]
    middle = needs(plan, 3, *flags, "--mode", "generate")[1]
    log = emu.scratch / "counts.jsonl"
    prompt = ["--tokens", emu.token_file(range(10)), "-n", 2, "--transport", "nccl"]
    emu.run(*flags, *prompt, ranks=3, env={"DSV4_EMU_LOG": str(log)}).succeeded()
    peak = max(json.loads(line)["peak_bytes"] for line in log.read_text().splitlines())
    assert 200 << 20 < peak <= middle - GIB


@pytest.mark.parametrize(
    ("flags", "remedies"),
    [
        ("--gpus 80G --host-memory 16G", []),
        ("--gpus 2x80G --n-cpu-moe 0 --cache-tokens 10000000", ["--n-cpu-moe", "--cache-tokens"]),
        ("--gpus 3x80G --n-cpu-moe 0 -c 8192 --cache-tokens 100000000", ["--cache-tokens"]),
        ("--gpus 3x80G --n-cpu-moe 0 --split 1,1,41", ["--n-cpu-moe", "--split"]),
        ("--gpus 2xH100 --n-cpu-moe 0 -c 65536", ["--n-cpu-moe", "--parallel"]),
        ("--gpus 4xH100 --precision f32 --parallel 4096", ["-c", "--parallel"]),
    ],
)
def test_a_remedy_is_named_only_if_it_works(plan, flags, remedies):
    words = ["--synthetic", "v4-flash", *flags.split()]
    refused = plan.run(*words)
    named = re.findall(r", or (?:leave|give) (\S+) (\w+)", refused.stderr)
    assert refused.status == 1 and [flag for flag, _ in named] == remedies
    for flag, value in named:
        at = words.index(flag) if flag in words else len(words)
        instead = [] if value == "out" else [flag, value]
        plan.run(*words[:at], *instead, *words[at + 2 :]).succeeded()
