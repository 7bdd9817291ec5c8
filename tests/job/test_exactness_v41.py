"""V4.1's layers share caches across cuts and skip work for early tokens. No bit shows it."""

import random

import pytest
from harness import TINY_V41, Ranks

slow = pytest.mark.slow
LAYERS = 12
SAMPLED = ["-n", 24, "--ignore-eos", "--logprobs", 2]
PLAIN = ["--spec-type", "none"]


def drafts(count):
    return ["--spec-type", "draft-dspark", "--spec-draft-n-min", count, "--spec-draft-n-max", count]


@pytest.fixture(scope="module")
def baseline(build_dir, tiny_v41, tmp_path_factory):
    """The scores and the reply, with every token in every layer."""
    dsv4 = Ranks(build_dir, tmp_path_factory.mktemp("baseline"))
    reply = dsv4.generate(*tiny_v41, *SAMPLED, "--no-exact-tail", *PLAIN)
    assert len(set(reply["tokens"])) > 15
    return dsv4.score(*tiny_v41), reply


@pytest.fixture
def check(dsv4, tiny_v41, baseline):
    def same_as_baseline(*flags, ranks=1):
        assert dsv4.score(*tiny_v41, *flags, ranks=ranks) == baseline[0]
        assert dsv4.generate(*tiny_v41, *SAMPLED, *flags, *drafts(2), ranks=ranks) == baseline[1]

    return same_as_baseline


def test_a_rank_for_each_layer(check):
    check("-ub", 45, ranks=LAYERS)


@pytest.mark.cases(quick=2)
@pytest.mark.parametrize(
    "cut", [cut if cut in (3, 6, 7, 10) else pytest.param(cut, marks=slow) for cut in range(1, 12)]
)
def test_every_cut(check, cut):
    check("--split", f"{cut},{LAYERS - cut}", ranks=2)


@pytest.mark.cases(quick=2)
@pytest.mark.parametrize("chunk", [1, 3, 113, 114, 115])
def test_chunks(check, chunk):
    """The tail begins at position 114."""
    check("-ub", chunk, "--split", "9,3", ranks=2)


@slow
def test_all_chunk_sizes(dsv4, expected_v41):
    """Up to a prompt of 70 tokens, in which picks and candidates already exclude something."""
    flags = ["-m", TINY_V41, "--tokens", dsv4.token_file(expected_v41["input_ids"][:70])]
    assert len({dsv4.score(*flags, "-ub", chunk)["logits_sha256"] for chunk in range(1, 71)}) == 1


@pytest.mark.cases(quick=1)
@pytest.mark.parametrize("flags", [["-t", 3], ["--no-repack"], ["--isa", "portable"]], ids=str)
def test_threads_weights_and_instructions(check, flags):
    check(*flags)


def test_the_bits_are_those_of_the_arithmetic_id(baseline):
    assert (baseline[0]["arithmetic"], baseline[0]["logits_sha256"]) == (
        "0-11:cpu.2-fast+rounding",
        "8dd950dab9246e75bbec7970713713a255660745016a3ce9667d74a16d4af4ae",
    )


@pytest.mark.slow
def test_ref_shares_a_packed_cache_with_its_neighbours(dsv4, tiny_v41):
    """Whether the entries pass through one `ref` rank or two."""
    flags = ["score", *tiny_v41, "--json", "--split"]
    ref = ["--backend", "ref"]
    one, two = [*flags, "7,2,3"], [*flags, "7,1,1,3"]
    result = dsv4.run_each(one, one + ref, one).json()
    assert result["arithmetic"].count("ref.1") == 1
    assert dsv4.run_each(two, two + ref, two + ref, two).json() == result


def test_drafts_depend_on_neither_cuts_nor_tail(dsv4, tiny_v41):
    """Three tokens are so favoured that the drafter is often right. It taps layers 9 to 11."""
    biases = [word for token in (5, 6, 7) for word in ("-l", f"{token}+20")]
    flags = [*tiny_v41, "-n", 60, "--ignore-eos", *biases, *drafts(3)]
    wanted = dsv4.generate(*flags, "--no-exact-tail"), dsv4.counts
    assert 5 < dsv4.counts["accepted"] < dsv4.counts["drafted"]
    assert (dsv4.generate(*flags, "--split", "9,1,1,1", ranks=4), dsv4.counts) == wanted


@pytest.mark.cases(quick=3)
@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("accepted", [0, 1, 2, 5])
def test_rejected_drafts_leave_nothing_behind(dsv4, expected_v41, accepted, ranks):
    """From position 230 to 280, over a page's end, with odd and even lengths."""
    prompt = dsv4.token_file(expected_v41["input_ids"][: 229 + ranks // 2])
    flags = ["-m", TINY_V41, "--tokens", prompt, "-n", 50, "--ignore-eos", "--logprobs", 1]
    wanted = dsv4.generate(*flags, *PLAIN)
    script = [(t + (i % (accepted + 1) == 0)) % 512 for i, t in enumerate(wanted["tokens"])]
    scripted = ["--spec-script", dsv4.token_file(script), *drafts(5)[2:]]
    assert dsv4.generate(*flags, *scripted, ranks=ranks) == wanted
    assert dsv4.counts["rounds"] == -(-49 // (accepted + 1))


@pytest.mark.parametrize("context", [17, 256])
def test_drafts_at_the_end_of_the_context(dsv4, context):
    prompt = dsv4.token_file(random.Random(1).choices([5, 6], k=context - 7))
    flags = ["-m", TINY_V41, "--tokens", prompt, "-c", context, "-l", "5+12", "--ignore-eos"]
    wanted = dsv4.generate(*flags, "-n", 7, *PLAIN)["tokens"]
    for count, split in [(1, "12"), (3, "10,2"), (5, "7,4,1")]:
        speculation = [*drafts(count), "--split", split]
        reply = dsv4.generate(*flags, "-n", 7, *speculation, ranks=split.count(",") + 1)
        assert reply["tokens"] == wanted and dsv4.counts["drafted"] > 0
