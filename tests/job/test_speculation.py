"""Drafts change how fast the tokens come, and never which."""

import itertools
import json
import random

import pytest
from harness import ROOT, TINY
from tiers import pairwise

slow = pytest.mark.slow
PLAIN = ["--spec-type", "none"]
SETTINGS = {
    "greedy": ["--temp", 0],
    "sampled": ["--top-p", 0.98],
    "penalties": ["--temp", 0.4, "--repeat-penalty", 1.3, "--frequency-penalty", 0.2],
    "dry": ["--temp", 0.2, "--dry-multiplier", 0.8],
    "mirostat-1": ["--mirostat", 1],
    "mirostat-2": ["--mirostat", 2],
}
# DSpark taps layers 3, 4 and 5, so all but the first have cuts between taps.
SPLITS = ["6", "4,2", "2,3,1", "3,1,1,1"]
DRAFTERS = ["draft-mtp", "draft-dspark", "ngram-simple"]


def width(drafts):
    return ["--spec-draft-n-min", drafts, "--spec-draft-n-max", drafts]


def on(split):
    return {"ranks": split.count(",") + 1}


@pytest.fixture
def model_for(tiny_dspark):
    return lambda drafter: ["-m", tiny_dspark if drafter == "draft-dspark" else TINY]


@pytest.fixture
def repetitive(dsv4):
    """A prompt and biases that give even lookup something to draft, and chance a few hits."""
    prompt = dsv4.token_file(random.Random(1).choices([5, 6, 7], k=110))
    biases = [word for token in (5, 6, 7) for word in ("-l", f"{token}+12")]
    return ["--tokens", prompt, "-n", 30, "--ignore-eos", *biases]


def check_drafter(dsv4, flags, drafter, drafts, split, *more):
    wanted = dsv4.generate(*flags, *PLAIN)
    assert dsv4.counts["drafted"] is None
    speculation = ["--spec-type", drafter, *width(drafts), "--split", split, *more]
    assert dsv4.generate(*flags, *speculation, **on(split)) == wanted
    assert dsv4.counts["drafted"] > 0


@pytest.mark.cases(quick=6)
@pytest.mark.parametrize(
    ("case", "drafter", "setting"),
    [(i, *pair) for i, pair in enumerate(itertools.product(DRAFTERS, SETTINGS))],
)
def test_each_drafter_and_sampler(dsv4, model_for, repetitive, case, drafter, setting):
    flags = [*model_for(drafter), *repetitive, *SETTINGS[setting]]
    where = ["--sample-on", "last" if case % 3 == 0 else "all"]
    check_drafter(dsv4, flags, drafter, 1 + case % 5, SPLITS[case % 4], *where)


@pytest.mark.cases(quick=0, full=8)
@pytest.mark.parametrize(
    ("drafter", "setting", "split"), list(pairwise(DRAFTERS, list(SETTINGS), SPLITS))
)
def test_every_width(dsv4, model_for, repetitive, drafter, setting, split):
    flags = [*model_for(drafter), *repetitive, *SETTINGS[setting]]
    wanted = dsv4.generate(*flags, *PLAIN)
    most = 5 if drafter == "draft-dspark" else 15
    for drafts in range(1 + SPLITS.index(split), most + 1, len(SPLITS)):
        speculation = ["--spec-type", drafter, *width(drafts), "--split", split]
        assert dsv4.generate(*flags, *speculation, **on(split)) == wanted


@pytest.mark.parametrize("drafter", DRAFTERS)
def test_ref(dsv4, model_for, drafter):
    flags = ["--tokens", dsv4.token_file([5] * 6), "-n", 6, "-l", "5+20", "--backend", "ref"]
    check_drafter(dsv4, [*model_for(drafter), *flags], drafter, 2, "4,2")


@pytest.mark.cases(quick=1)
@pytest.mark.parametrize(("drafter", "split"), list(zip(DRAFTERS, SPLITS[1:], strict=True)))
def test_cuda(gpu, model_for, drafter, split):
    flags = ["--tokens", gpu.token_file([5] * 6), "-n", 10, "-l", "5+12", "-l", "6+12"]
    check_drafter(gpu, [*model_for(drafter), *flags], drafter, 3, split)


@pytest.mark.cases(quick=4)
@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("accepted", range(6))
def test_every_accept_count_at_every_boundary(dsv4, tiny, expected, accepted, ranks):
    """From position 100 to 260: the window of 24 wraps, groups close, and a page begins."""
    prompt = dsv4.token_file(expected["input_ids"][: 100 + ranks])
    flags = ["-m", TINY, "--tokens", prompt, "-n", 160, "--ignore-eos", *SETTINGS["penalties"]]
    wanted = dsv4.generate(*flags, *PLAIN)
    script = [(t + (i % (accepted + 1) == 0)) % 512 for i, t in enumerate(wanted["tokens"])]
    scripted = ["--spec-script", dsv4.token_file(script), *width(5)]
    assert dsv4.generate(*flags, *scripted, ranks=ranks) == wanted
    assert dsv4.counts["rounds"] == -(-159 // (accepted + 1))


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize(
    "flags",
    [
        ["--reasoning-budget", 7],
        ["--reasoning-budget", 4, "--reasoning-budget-message", " So:", "--sample-on", "last"],
        ["-n", 30],
        ["--stop", "+ 3"],
        ["--logprobs", 2, "--mirostat", 2],
    ],
    ids=["budget", "message", "reserve", "stop", "logprobs"],
)
def test_what_ends_a_round_early(dsv4, flags, ranks):
    question = ["-p", "What is 47 + 38?", *flags]
    wanted = dsv4.generate(*question, *PLAIN)
    assert dsv4.generate(*question, ranks=ranks) == wanted
    assert dsv4.counts["accepted"] > 0


def test_the_toys_drafter_is_on_by_default_and_good(dsv4):
    lines = (ROOT / "demo" / "held-out-sums.txt").read_text().splitlines()
    tokens = rounds = 0
    for line, mode in zip(lines[::40], itertools.cycle(["on", "off"]), strict=False):
        first, second = (int(word) for word in line.replace("+", " ").split()[:2])
        question = ["-p", f"What is {first} + {second}?", "--reasoning", mode]
        tokens += len(dsv4.generate(*question)["tokens"]) - 1
        rounds += dsv4.counts["rounds"]
    print(f"{tokens / rounds:.2f} tokens a round")
    assert tokens / rounds >= 2.5


def test_drafts_agree_with_the_trunk_when_both_sample(dsv4):
    """With other noise, a draft at this temperature would hardly ever be right."""
    flags = ["-p", "hello", "--temp", 1000, "-n", 60, "--ignore-eos", *width(3)]
    dsv4.generate(*flags, ranks=2)
    assert dsv4.counts["accepted"] > 0.8 * dsv4.counts["drafted"]


def test_drafts_do_not_depend_on_the_cuts(dsv4):
    flags = ["--raw", "-p", "the sum of a dog and", "-n", 60, "--ignore-eos", *width(5)]
    dsv4.generate(*flags)
    alone = dsv4.counts
    assert 0 < alone["accepted"] < alone["drafted"]
    for split in SPLITS[1:]:
        dsv4.generate(*flags, "--split", split, **on(split))
        assert dsv4.counts == alone


def test_poor_drafts_are_seldom_tried(dsv4, tiny):
    dsv4.generate(*tiny, "-n", 200, "--ignore-eos", "--temp", 0)
    assert 0 < dsv4.counts["drafted"] < 40


@pytest.mark.parametrize("drafter", DRAFTERS)
def test_the_last_two_cells(dsv4, model_for, drafter):
    prompt = dsv4.token_file([5, 6] * 2047)
    flags = [*model_for(drafter), "--tokens", prompt, "-c", 4096, "--ignore-eos"]
    flags += ["--spec-type", drafter, *width(4)]
    assert len(dsv4.generate(*flags, "-n", 2, timeout=600)["tokens"]) == 2
    refused = dsv4.run(*flags, "-n", 3)
    assert "exceed the context of 4096" in refused.error() and "layers" not in refused.stderr


@pytest.mark.cases(quick=2)
@pytest.mark.parametrize("setting", ["greedy", "sampled"])
@pytest.mark.parametrize("drafter", DRAFTERS)
def test_the_last_few_cells(dsv4, model_for, drafter, setting):
    """The context is shorter than a ring, so no ring has a cell to spare."""
    flags = [*model_for(drafter), "--tokens", dsv4.token_file([5] * 9), "-c", 17, "-l", "5+9"]
    flags += ["--ignore-eos", *SETTINGS[setting]]
    wanted = dsv4.generate(*flags, "-n", 8, *PLAIN)["tokens"]
    for count in range(1, 9):
        speculation = ["-n", count, "--spec-type", drafter, *width(1 + count * 3 % 5)]
        assert dsv4.generate(*flags, *speculation, ranks=1 + count % 2)["tokens"] == wanted[:count]


@pytest.mark.slow
def test_a_drafter_that_does_not_fit_is_left_out(emu):
    def run(memory, *flags):
        env = {"DSV4_EMU_MEMORY": str(memory)}
        return emu.run("-p", "hello", "-n", 3, "--json", *flags, env=env)

    tight, ample = 1 << 30, (1 << 30) + (64 << 20)
    while ample - tight > 300_000:
        middle = (tight + ample) // 2
        fits = run(middle, *PLAIN, "--n-cpu-moe", 0).status == 0
        tight, ample = (tight, middle) if fits else (middle, ample)
    outcome = run(ample)
    assert "DSpark drafter is left out" in outcome.stderr and "drafted" not in outcome.json()
    assert "host memory" not in outcome.stderr
    forced = run(ample + 1_000_000, "--spec-type", "draft-dspark")
    assert "host memory" in forced.stderr and "drafted" in forced.json()


def test_a_window_that_is_cut_brings_a_note(dsv4):
    flags = ["-n", 2, "--spec-draft-n-max"]
    assert "at most 5 drafts" in dsv4.run(*flags, 6).succeeded().stderr
    assert "at most" not in dsv4.run(*flags, 5).succeeded().stderr


def test_a_damaged_drafter_stops_only_those_who_ask_for_it(dsv4, tiny_copy):
    config = json.loads((tiny_copy / "config.json").read_text())
    (tiny_copy / "config.json").write_text(json.dumps(config | {"dspark_block_size": 5}))
    flags = ["-m", tiny_copy, "--tokens", dsv4.token_file([5]), "-n", 2]
    assert "going on without the model's drafter" in dsv4.run(*flags, ranks=2).succeeded().stderr
    assert "noise token" in dsv4.run(*flags, "--spec-type", "draft-dspark").error()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--spec-type", "draft-mtp"], "asks for MTP, but the model has DSpark"),
        (["--spec-draft-n-max", 16], "--spec-draft-n-max"),
        (["--spec-draft-n-min", 4, "--spec-draft-n-max", 3], "above"),
        (["-md", ""], "-md needs"),
        (["-md", "missing.gguf"], "missing.gguf"),
        (["-md", ROOT / "README.md"], "README.md"),
        (["-md", "x", "--spec-type", "ngram-simple"], "uses no drafter"),
        (["--spec-script", ROOT / "README.md"], "README.md"),
    ],
)
def test_refusals(dsv4, flags, message):
    assert message in dsv4.run(*flags, ranks=2).error()
