"""The sampler's flags, log-probabilities, stop strings and the thinking budget, end to end."""

import json

import numpy as np
import pytest
from harness import TINY

QUESTION = ["-p", "What is 12 + 34?"]
ANSWER = "12 + 34 = 46."
HOT = [*QUESTION, "-n", 24, "--ignore-eos", "--temp", 8]


def request_file(dsv4, **fields):
    path = dsv4.scratch / "request.json"
    path.write_text(json.dumps({"messages": [{"role": "user", "content": QUESTION[1]}], **fields}))
    return path


@pytest.mark.parametrize(
    "flags",
    [
        "--repeat-penalty 9 --frequency-penalty 9 --repeat-last-n -1 -l 40+30 -l 41-inf",
        "--dry-multiplier 90 --dry-allowed-length 0 --dry-sequence-breaker 12 --dynatemp-range 5",
        "--top-n-sigma 3 --tfs 0.99 --typical 0.9 --xtc-probability 0.5 --min-keep 2",
        "--samplers temperature;top-p;dist --top-p 0.5",
        "--mirostat 1 --mirostat-ent 2 --reasoning-budget 5",
        "--mirostat 2 --mirostat-ent 2 --mirostat-lr 0.5",
    ],
)
def test_every_rank_draws_the_same(dsv4, flags):
    alone = dsv4.generate(*HOT, *flags.split())
    assert alone["tokens"] != dsv4.generate(*HOT)["tokens"]
    assert dsv4.generate(*HOT, *flags.split(), ranks=3) == alone
    assert dsv4.generate(*HOT, *flags.split(), "--sample-on", "last", ranks=2) == alone


def test_penalties_and_biases_follow_the_formula(dsv4):
    prompt, model = [5, 6, 7, 5], ["-m", TINY, "--tokens"]
    flags = ["--repeat-penalty", 1.25, "--frequency-penalty", 0.5, "--presence-penalty", 0.25]
    flags += ["--repeat-last-n", 6, "-l", "5+4", "-l", "5+1", "-l", "6+5", "--temp", 0, "-n", 20]
    history = prompt + dsv4.generate(*model, dsv4.token_file(prompt), *flags, ranks=2)["tokens"]
    logits = dsv4.logits(*model, dsv4.token_file(history)).astype(float)
    for position in range(len(prompt), len(history)):
        row = logits[position - 1]
        row[[5, 6]] += 5
        counts = np.bincount(history[:position][-6:], minlength=len(row))
        penalised = np.where(row > 0, row / 1.25, row * 1.25) - 0.5 * counts - 0.25
        assert history[position] == np.where(counts > 0, penalised, row).argmax()


def test_dry_spares_what_a_breaker_ends(dsv4):
    """The answer repeats the question's sum, unless DRY forbids it."""
    greedy = [*QUESTION, "--reasoning", "off", "--temp", 0, "-n", 8]
    dry = [*greedy, "--dry-multiplier", 1000, "--dry-allowed-length", 3]

    def text(*breakers):
        flags = [word for breaker in breakers for word in ("--dry-sequence-breaker", breaker)]
        return dsv4.generate(*dry, *flags)["text"]

    plain = dsv4.generate(*greedy)["text"]
    assert plain.startswith("12 + 34") and not text("none").startswith("12 + 34")
    assert text("+").startswith("12 + 34") and text("2 +").startswith("12 + 34")
    assert text("9 +") == text("none")


def test_logprobs_are_the_models_own(dsv4):
    prompt, model = [5, 6, 7], ["-m", TINY, "--tokens"]
    flags = ["-n", 6, "--temp", 2, "--logprobs", 3, "--sample-on", "last"]
    reply = dsv4.generate(*model, dsv4.token_file(prompt), *flags, ranks=2)
    logits = dsv4.logits(*model, dsv4.token_file(prompt + reply["tokens"])).astype(float)[2:-1]
    assert [entry["id"] for entry in reply["logprobs"]] == reply["tokens"]
    for entry, row in zip(reply["logprobs"], logits, strict=True):
        assert [top["id"] for top in entry["top_logprobs"]] == list(np.argsort(-row)[:3])
        for item in entry, *entry["top_logprobs"]:
            wanted = row[item["id"]] - np.log(np.exp(row).sum())
            assert item["logprob"] == pytest.approx(wanted, abs=1e-12)


@pytest.mark.parametrize(
    ("stops", "text"), [(["4 = 4"], "12 + 3"), (["46", " +"], "12"), (["34 x", "6.\\n"], ANSWER)]
)
def test_a_stop_string_ends_the_answer_and_is_never_printed(dsv4, stops, text):
    flags = [word for stop in stops for word in ("--stop", stop)]
    whole, reply = dsv4.generate(*QUESTION), dsv4.generate(*QUESTION, *flags, ranks=3)
    assert (reply["text"], reply["finish_reason"]) == (text, "stop")
    assert (len(reply["tokens"]) < len(whole["tokens"])) == (text != ANSWER)
    streamed = dsv4.run(*QUESTION, *flags, "--sample-on", "last", ranks=2).succeeded().stdout
    assert streamed == f"<think>{whole['reasoning']}</think>\n{text}\n"


def test_the_budget_ends_reasoning(dsv4):
    free = dsv4.generate(*QUESTION, "--logprobs", 0)
    marker = next(entry["id"] for entry in free["logprobs"] if entry["token"] == "</think>")
    for flags, thought in [
        (["--reasoning-budget", 0], 0),
        (["--reasoning-budget", 4, "--temp", 0], 4),
        (["--reasoning-reserve", 3], 9),
        (["--reasoning-reserve", 4096], 6),
    ]:
        reply = dsv4.generate(*QUESTION, "-n", 12, *flags, ranks=2)
        assert reply["tokens"][: thought + 1] == [*free["tokens"][:thought], marker]
    lead_in = ["--reasoning-budget", 0, "--reasoning-budget-message", "Enough."]
    assert dsv4.generate(*QUESTION, "-n", 20, *lead_in)["reasoning"] == "Enough."
    chat = [*QUESTION, "--reasoning", "off"]
    assert dsv4.generate(*chat, *lead_in) == dsv4.generate(*chat)
    assert dsv4.generate(*QUESTION, "--reasoning-budget", 1000)["tokens"] == free["tokens"]


def test_request_fields_stand_for_the_flags(dsv4):
    fields = {"presence_penalty": 2, "frequency_penalty": 1, "logit_bias": {"40": 9, "1": False}}
    fields |= {"logprobs": True, "top_logprobs": 2, "stop": "e", "reasoning_budget": 3}
    flags = ["--presence-penalty", 2, "--frequency-penalty", 1, "-l", "40+9", "--logprobs", 2]
    flags += ["--stop", "e", "--reasoning-budget", 3]
    body = request_file(dsv4, temperature=8, max_tokens=24, **fields)
    outcome = dsv4.run("--messages", body, "--json")
    assert outcome.reply() == dsv4.generate(*HOT, *flags)
    assert "no effect" not in outcome.stderr


def test_a_stage_that_is_left_out_brings_a_warning(dsv4):
    outcome = dsv4.run(*QUESTION, "-n", 1, "--samplers", "top_p", "--top-k", 3).succeeded()
    assert "top_k has no effect, since --samplers leaves it out" in outcome.stderr


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["--samplers", "top_k;topp"], "no stage 'topp'"),
        (["--samplers", "greedy;top_k"], "must come last"),
        (["--samplers", "top_k", "--mirostat", 2], "use one or the other"),
        (["--repeat-penalty", 0], "must be above 0"),
        (["-l", "15"], "takes ID+BIAS or ID-BIAS"),
        (["-l", "15+nan"], "takes ID+BIAS or ID-BIAS"),
        (["-l", "999999+1"], "token id 999999 in --logit-bias is out of range"),
        (["--stop", ""], "not empty"),
        (["--logprobs", 1], "only with --json"),
        ({"stop": ["a", 1]}, "stop in the request must be a string"),
        ({"logit_bias": {"a": 1}}, "its entry 'a'"),
        ({"top_logprobs": 21}, "from 0 to 20"),
    ],
)
def test_bad_settings_are_refused(dsv4, given, message):
    if isinstance(given, dict):
        assert message in dsv4.run("--messages", request_file(dsv4, **given)).error()
    else:
        assert message in dsv4.run(*QUESTION, *given).error()
