"""One request, one answer: on the default fast path, nothing about the job changes a bit."""

import itertools

import pytest
from harness import Ranks
from tiers import pairwise

SAMPLED = ["-n", 40, "--ignore-eos", "--top-p", 0.98]
CHUNKS = [1, 3, 5, 127, 128, 129, 300]


def splits(ranks):
    for cuts in itertools.combinations(range(1, 6), ranks - 1):
        yield ",".join(str(end - first) for first, end in itertools.pairwise((0, *cuts, 6)))


@pytest.fixture(scope="module")
def baseline(build_dir, tiny, tmp_path_factory):
    dsv4 = Ranks(build_dir, tmp_path_factory.mktemp("baseline"))
    reply = dsv4.generate(*tiny, *SAMPLED, "-t", 1)
    assert len(set(reply["tokens"])) > 20
    return dsv4.score(*tiny, "-t", 1), reply


@pytest.fixture
def check(dsv4, tiny, baseline):
    def same_as_baseline(*flags, ranks=1, sample_on=("all",)):
        assert dsv4.score(*tiny, *flags, ranks=ranks) == baseline[0]
        for where in sample_on:
            reply = dsv4.generate(*tiny, *SAMPLED, *flags, "--sample-on", where, ranks=ranks)
            assert reply == baseline[1]

    return same_as_baseline


@pytest.mark.cases(quick=2)
@pytest.mark.parametrize("ranks", [1, 2, 3, 6])
def test_ranks(check, ranks):
    check("-ub", 32, ranks=ranks, sample_on=("all", "last"))


@pytest.mark.cases(quick=2)
@pytest.mark.parametrize("split", list(splits(2)))
def test_every_cut(check, split):
    check("--split", split, ranks=2)


@pytest.mark.parametrize("threads", [2, 3])
def test_threads(check, threads):
    check("-t", threads)


@pytest.mark.cases(quick=3)
@pytest.mark.parametrize("chunk", CHUNKS)
def test_chunks(check, chunk):
    check("-ub", chunk, ranks=2)


def test_mapped_weights(check):
    check("--no-repack")


def test_tcp(dsv4, tiny, baseline):
    tcp = {"OMPI_MCA_btl": "self,tcp"}
    assert dsv4.score(*tiny, "-ub", 100, ranks=3, env=tcp) == baseline[0]
    assert dsv4.generate(*tiny, *SAMPLED, ranks=3, env=tcp) == baseline[1]


@pytest.mark.parametrize("isa", ["portable", "avx2", "avx512"])
def test_instruction_sets(dsv4, tiny, baseline, isa):
    outcome = dsv4.run("score", *tiny, "--json", "--isa", isa, timeout=600)
    if "lacks the instruction set" in outcome.stderr:
        pytest.skip(f"this processor has no {isa}")
    assert outcome.json() == baseline[0]


def test_the_bits_are_those_of_the_arithmetic_id(baseline):
    """The same on every machine. A change that moves them must change the id as well."""
    assert (baseline[0]["arithmetic"], baseline[0]["logits_sha256"]) == (
        "0-5:cpu.2-fast+rounding",
        "e3eca87f5b92ec9706430e936d78b8f7cc26199b9d26dca66718897aaf1d3b4e",
    )


def test_mixed_back_ends_are_recorded(dsv4, tiny):
    flags = ["score", *tiny, "--json", "--split", "2,3,1"]
    result = dsv4.run_each(flags, flags, [*flags, "--backend", "ref"]).json()
    assert result["arithmetic"] == "0-4:cpu.2-fast+rounding,5-5:ref.1+rounding"


@pytest.mark.cases(quick=0, full=6)
@pytest.mark.parametrize("split", [split for ranks in range(3, 7) for split in splits(ranks)])
def test_every_split(check, split):
    check("--split", split, "-ub", 50, ranks=split.count(",") + 1, sample_on=("all", "last"))


@pytest.mark.cases(quick=0, full=12)
@pytest.mark.parametrize(
    ("ranks", "threads", "chunk"), list(pairwise([1, 2, 3, 6], [1, 2, 3], CHUNKS))
)
def test_every_pair(check, ranks, threads, chunk):
    check(
        "-t",
        threads,
        "-ub",
        chunk,
        ranks=ranks,
        sample_on=["all" if (ranks + chunk) % 2 else "last"],
    )
