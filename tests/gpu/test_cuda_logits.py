"""The CUDA back end, on a card or emulated: right, and the same bits however a job is laid out."""

import re

import numpy as np
import pytest
from harness import TINY_V41
from logit_checks import EXACT, assert_close, assert_roughly_close
from tiers import pairwise

CUDA = ["--backend", "cuda"]
F32 = ["--precision", "f32"]
MODES = {"cache": [], "exact": EXACT}
SAMPLED = ["-n", 12, "--ignore-eos", "--top-p", 0.98]
CHUNKS = [1, 3, 5, 9, 127, 128, 129]
slow = pytest.mark.slow


def by(gpu, transport):
    """A real machine may lack NCCL, or a card for each rank."""
    return ["--transport", "auto" if gpu.on_card and transport == "nccl" else transport]


def is_on_tensor_cores(result):
    return re.fullmatch(r"0-\d+:cuda\.2-sm\d+-fast\+rounding", result["arithmetic"])


@pytest.fixture(scope="module")
def one_rank(gpu_in, short, tmp_path_factory):
    return gpu_in(tmp_path_factory.mktemp("one-rank")).score(*short)


@pytest.mark.cases(quick=0, full=1)
@pytest.mark.parametrize("mode", ["cache", pytest.param("exact", marks=slow)])
def test_float32_logits(gpu, tiny, expected, mode):
    assert_close(gpu.logits(*tiny, *CUDA, *F32, *MODES[mode]), expected[f"{mode}.logits"])


@pytest.mark.release
@pytest.mark.parametrize("mode", MODES)
def test_greedy_tokens(gpu, tiny, expected, mode):
    wanted = expected[f"{mode}.greedy_ids"].tolist()
    reply = gpu.generate(*tiny, *CUDA, *F32, *MODES[mode], "--temp", 0, "-n", len(wanted))
    assert reply["tokens"] == wanted


@pytest.mark.slow
def test_fast_path(gpu, tiny, expected):
    assert_roughly_close(gpu.logits(*tiny, *CUDA, *EXACT), expected["exact.logits"])


def test_the_toy_model_adds(gpu):
    reply = gpu.generate("-p", "What is 47 + 38?", "--temp", 0, ranks=2)
    assert reply["text"].endswith("85.") and is_on_tensor_cores(reply)


@pytest.mark.cases(quick=1, full=4)
@pytest.mark.parametrize(
    ("ranks", "transport", "flags"),
    [
        (1, "mpi", ["-ub", 5]),
        (1, "mpi", ["-ub", 5, "--no-cuda-graphs"]),
        (2, "nccl", ["-ub", 1]),
        (2, "mpi", ["-ub", 17]),
        (3, "nccl", ["-ub", 7, "--n-cpu-moe", 4]),
    ],
)
def test_layouts_change_no_bit(gpu, short, one_rank, ranks, transport, flags):
    assert is_on_tensor_cores(one_rank)
    assert gpu.score(*short, *flags, *by(gpu, transport), ranks=ranks) == one_rank


def test_the_order_of_warps_and_blocks_changes_no_bit(emu, short, short_score):
    assert emu.score(*short, env={"DSV4_EMU_ORDER": "reverse"}) == short_score


@pytest.mark.release
def test_replies_are_the_same(gpu, short):
    alone = gpu.generate(*short, *SAMPLED, "--no-cuda-graphs")
    assert len(set(alone["tokens"])) > 6
    assert gpu.generate(*short, *SAMPLED, "--sample-on", "all", ranks=3) == alone
    assert gpu.generate(*short, *SAMPLED, "--sample-on", "last", "-ub", 8, ranks=2) == alone


@slow
def test_gpu_and_cpu_ranks_share_a_job(emu, tiny, expected, tmp_path):
    flags = ["score", *tiny, *F32, "--split", "1,2,1,2", "-ub", 100, "--json"]
    flags += ["--logits", tmp_path / "logits.h5"]
    outcome = emu.run_each(flags, flags, [*flags, "--backend", "cpu"], flags)
    gpu, cpu = "cuda.2-sm90-f32+rounding", "cpu.2-f32+rounding"
    assert outcome.json()["arithmetic"] == f"0-2:{gpu},3-3:{cpu},4-5:{gpu}"
    assert "activations cross 1 of 3 cuts by NCCL" in outcome.stderr
    assert_close(emu.saved_logits(), expected["cache.logits"])


@pytest.fixture(scope="module", params=["fast", "f32"])
def whole(request, gpu_in, tiny, tmp_path_factory):
    flags = [*tiny, "--precision", request.param]
    return flags, gpu_in(tmp_path_factory.mktemp("whole")).score(*flags)


@pytest.mark.release
@pytest.mark.parametrize("chunk", CHUNKS)
def test_every_chunk_size(gpu, whole, chunk):
    flags, wanted = whole
    assert gpu.score(*flags, "-ub", chunk, ranks=1 + chunk % 3, timeout=600) == wanted


@pytest.mark.cases(quick=0, full=2)
@pytest.mark.parametrize(
    ("ranks", "transport", "graphs"),
    list(pairwise([2, 3], ["nccl", "mpi"], [[], ["--no-cuda-graphs"]])),
)
def test_every_pair(gpu, short, one_rank, ranks, transport, graphs):
    assert gpu.score(*short, "-ub", 23, *by(gpu, transport), *graphs, ranks=ranks) == one_rank


@pytest.mark.cases(quick=1, full=2)
@pytest.mark.parametrize(
    ("mode", "length"), [("cache", 70), *(pytest.param(mode, 301, marks=slow) for mode in MODES)]
)
def test_float32_logits_of_v41(gpu, expected_v41, mode, length):
    flags = ["-m", TINY_V41, "--tokens", gpu.token_file(expected_v41["input_ids"][:length])]
    logits = gpu.logits(*flags, *CUDA, *F32, *MODES[mode])
    assert_close(logits, expected_v41[f"{mode}.logits"][:length])


@slow
def test_fast_path_of_v41(gpu, smooth_v41, expected_v41):
    """The limit is that for BF16 activations."""
    errors = gpu.logits(*smooth_v41, *CUDA)[::4] - expected_v41["smooth.logits"]
    print(f"RMS error {np.sqrt(np.mean(errors**2)):.2g}")
    assert np.sqrt(np.mean(errors**2)) <= 0.04


@pytest.mark.slow
def test_cuts_of_v41_change_no_bit(gpu, expected_v41):
    """Cuts 7 and 9 carry entries, keys and picks, and from position 48 on candidates too."""
    flags = ["-m", TINY_V41, "--tokens", gpu.token_file(expected_v41["input_ids"][:60])]
    wanted = gpu.score(*flags)
    assert is_on_tensor_cores(wanted)
    split = [*flags, "--split", "7,2,3", *by(gpu, "nccl"), "-ub", 13]
    assert gpu.score(*split, ranks=3, env={"DSV4_EMU_ORDER": "reverse"}) == wanted


@slow
def test_the_exact_tail_changes_no_bit(gpu, expected_v41):
    """The tail is 187 tokens, so the first 33 stop early."""
    prompt = gpu.token_file(expected_v41["input_ids"][:220])
    flags = ["-m", TINY_V41, "--tokens", prompt, "-n", 4, "--ignore-eos", "--logprobs", 2]
    wanted = gpu.generate(*flags, "--no-exact-tail")
    for transport in ("nccl", "mpi"):
        split = ["--split", "3,4,2,3", *by(gpu, transport), "-ub", 25]
        assert gpu.generate(*flags, *split, ranks=4) == wanted
