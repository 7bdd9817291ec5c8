"""A request's answer depends on nothing around it."""

import random
import re

import pytest
from batch_support import Batch, body_of, count_in_log, mixed_requests, wrapped
from harness import TINY, TINY_V41, Ranks

ALONE = ["--parallel", 1, "--spec-type", "none"]
EAGER = ["--spec-draft-n-min", 3]


def random_tokens(generator, count):
    return generator.choices(range(2, 512), k=count)


def tiny_requests(count, shared, seed=1):
    """Log-probabilities show a change in any logit."""
    generator = random.Random(seed)
    prefix = random_tokens(generator, shared)
    settings = {"logprobs": 1, "ignore_eos": True}
    prompts = (prefix + random_tokens(generator, generator.randint(1, 50)) for _ in range(count))
    return [
        wrapped(str(i), {"prompt": prompt, "max_tokens": generator.randint(1, 12), **settings})
        for i, prompt in enumerate(prompts)
    ]


@pytest.fixture(scope="module")
def mixed(build_dir, tmp_path_factory):
    requests = mixed_requests(24)
    batch = Batch(Ranks(build_dir, tmp_path_factory.mktemp("mixed")))
    return requests, batch.write(requests).afresh(*ALONE)


@pytest.mark.cases(quick=3)
@pytest.mark.parametrize(
    ("ranks", "flags"),
    [
        (1, EAGER),
        (2, ["--parallel", 7, "-ub", 5]),
        (2, ["--spec-type", "ngram-simple", *EAGER]),
        (3, ["--parallel", 10, *EAGER]),
        (3, ["--sample-on", "all", *EAGER]),
        (3, ["--sample-on", "all", "--spec-type", "none"]),
    ],
)
def test_ranks_slots_and_drafts_change_no_byte(batch, mixed, ranks, flags):
    requests, alone = mixed
    assert batch.write(requests).afresh(*flags, ranks=ranks) == alone
    if EAGER[0] in flags:
        assert count_in_log(batch.outcome.stderr, r"of \d+ drafts were right") > 0


@pytest.mark.cases(quick=1)
@pytest.mark.parametrize("drafter", ["none", "draft-mtp", "draft-dspark"])
@pytest.mark.parametrize("shared", [0, 261])
def test_a_request_is_the_same_alone_and_among_31_others(batch, tiny_dspark, drafter, shared):
    model = ["-m", tiny_dspark if drafter == "draft-dspark" else TINY, "-c", 1024]
    requests = tiny_requests(32, shared)
    flags = [*model, "--spec-type", drafter, *EAGER]
    together = batch.answers(requests, *flags, ranks=2)
    assert count_in_log(batch.outcome.stderr, "shared") >= 31 * shared
    assert batch.answers(requests[::-1], *flags, "-ub", 33)[::-1] == together
    for i in (0, 17):
        assert batch.answers([requests[i]], *model, *ALONE) == [together[i]]


@pytest.mark.slow
def test_v41_resumes_from_prefixes_that_were_read_with_the_exact_tail(batch):
    """The tail is 187 tokens, and a prefix can be taken up to 16 tokens before its end."""
    generator = random.Random(3)
    text = random_tokens(generator, 600)
    prompts = [text, text[:300] + [1], text[:520] + [1], text[:300] + random_tokens(generator, 230)]
    prompts += [random_tokens(generator, 1 + i % 7) for i in range(90)]  # longer than the queue
    prompts += [text[:285], text[:284] + random_tokens(generator, 200), text[:510]]
    settings = {"max_tokens": 4, "logprobs": 1, "ignore_eos": True}
    requests = [wrapped(str(i), {"prompt": prompt, **settings}) for i, prompt in enumerate(prompts)]
    model = ["-m", TINY_V41, "-c", 1024]
    mixed = [*model, "--parallel", 6, "-ub", 77, "--split", "5,2,2,3", *EAGER]
    together = batch.answers(requests, *mixed, ranks=4)
    # The last prompt makes 509 tokens a preamble, and 520 is too near for a checkpoint of its own.
    assert count_in_log(batch.outcome.stderr, "shared") == 300 + 509 + 300 + 284 + 284 + 509
    assert batch.answers(requests, *model, *ALONE, "--no-exact-tail") == together
    for i in (-3, -2):
        assert batch.answers([requests[i]], *model, *ALONE, "--no-exact-tail") == [together[i]]


@pytest.mark.slow
def test_a_full_cache_drops_sequences_and_changes_nothing(batch):
    generator = random.Random(2)
    settings = {"max_tokens": 780, "ignore_eos": True, "logprobs": 0, "mirostat": 2}
    requests = [{"prompt": random_tokens(generator, 2), **settings} for _ in range(20)]
    flags = ["-m", TINY, "-c", 800, "--parallel", 20, "--spec-type", "none"]
    roomy = batch.write(requests).afresh(*flags)
    assert "dropped" not in batch.outcome.stderr
    assert batch.afresh(*flags, "--cache-tokens", 800, ranks=2) == roomy
    assert count_in_log(batch.outcome.stderr, "times") > 0


@pytest.mark.slow
def test_gpus_batch_exactly(gpu):
    batch, requests = Batch(gpu), tiny_requests(4, 40)
    model = ["-m", TINY, "-c", 256]
    together = batch.answers(requests, *model, *EAGER, ranks=2, timeout=900)
    assert "cuda" in batch.resume.read_text() and count_in_log(batch.outcome.stderr, "shared") > 0
    (alone,) = batch.answers(requests[3:], *model, *ALONE, timeout=900)
    assert body_of(alone) == body_of(together[3])


@pytest.mark.parametrize("drafter", ["draft-mtp", "draft-dspark"])
def test_sequences_that_are_drafted_together_get_the_drafts_of_lone_ones(
    batch, tiny_dspark, drafter
):
    """A wrong draft changes no answer, so only the count of right ones can show it."""
    model = ["-m", tiny_dspark if drafter == "draft-dspark" else TINY, "-c", 256, "--temp", 30]
    flags = [*model, "--spec-type", drafter, "--spec-draft-n-min", 3, "--spec-draft-n-max", 3]
    requests, counts = tiny_requests(20, 0), []
    for parallel in 1, 20:
        batch.answers(requests, *flags, "--parallel", parallel)
        counts.append(re.search(r"(\d+) of (\d+) drafts were right", batch.outcome.stderr).groups())
    assert counts[0] == counts[1] and 0 < int(counts[0][0]) < int(counts[0][1])
