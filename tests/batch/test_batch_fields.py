"""A field is honoured, harmless or refused, and repeated requests are different samples."""

import json
import re
import sys

import pytest
from batch_support import body_of, chat, error_of, wrapped
from harness import ROOT, TINY, finish

STORY = chat("Tell me a story.", temperature=3, max_tokens=12, return_token_ids=True)
SHORT = chat("Hi", max_tokens=1)


def choices_of(line):
    return body_of(line)["choices"]


def seeds_of(lines):
    return [choice["seed"] for line in lines for choice in choices_of(line)]


def test_replies_that_fit_are_left_whole(batch):
    sums = [
        line.split() for line in (ROOT / "demo/held-out-sums.txt").read_text().splitlines()[:50]
    ]
    requests = [chat(f"What is {a} + {b}?", max_tokens=70, temperature=0) for a, b in sums]
    for (a, b), line in zip(sums, batch.answers(requests), strict=True):
        (choice,) = choices_of(line)
        assert choice["message"]["content"] == f"{a} + {b} = {int(a) + int(b)}."
        assert "reasoning_truncated" not in choice


def test_reasoning_that_was_cut_says_so(batch, dsv4):
    cuts = [{"reasoning_reserve": 60}, {"reasoning": {"max_tokens": 5}}, {"max_tokens": 9}]
    roomy = [{"reasoning_reserve": 5}, {"reasoning_budget": 60}, {"max_tokens": 45}]
    requests = [chat("What is 47 + 38?", max_tokens=70) | fields for fields in cuts + roomy]
    said = [
        choices_of(line)[0].get("reasoning_truncated") for line in batch.answers(requests, ranks=2)
    ]
    assert said == [True] * 3 + [None] * 3
    assert dsv4.generate("--reasoning-budget", 5, "-n", 9)["reasoning_truncated"] is True
    assert "reasoning_truncated" not in dsv4.generate("-n", 70)


def test_repeated_prompts_are_different_samples_in_any_shard(batch, dsv4):
    parts = [{"role": "user", "content": [{"type": "text", "text": "Tell me a story."}]}]
    kinds = [STORY, STORY | {"n": 3}, STORY | {"messages": parts}, STORY | {"seed": -1}, SHORT]
    requests = [STORY | {"seed": 5}, *kinds * 4]
    lines = batch.answers(requests, ranks=2)
    assert len(set(seeds_of(lines))) == 1 + 4 * 7
    assert len({str(choices_of(line)[0]["token_ids"]) for line in lines[1::5]}) == 4
    story = ["-p", "Tell me a story.", "--temp", 3, "-n", 12]
    assert choices_of(lines[1])[0]["token_ids"] == dsv4.generate(*story)["tokens"]
    (late,) = choices_of(lines[-2])
    assert late["token_ids"] == dsv4.generate(*story, "-s", late["seed"])["tokens"]

    whole = batch.output.read_bytes()
    assert b"".join(batch.afresh("--shard", f"{i}/3") for i in range(3)) == whole


def test_nearby_seeds_and_salts_share_no_sample(batch):
    seeded = seeds_of(batch.answers([SHORT | {"n": 8, "seed": seed} for seed in (1, 2, 3)]))
    assert len(set(seeded)) == 24 and seeded[::8] == [1, 2, 3]
    salted = [seeds_of(batch.answers([SHORT] * 8, "--seed-salt", salt)) for salt in (0, 1)]
    assert len(set(salted[0] + salted[1])) == 16


REFUSED = {
    "temprature": "temperature",
    "Temperature": "temperature",
    "maxTokens": "max_tokens",
    "max_token": "max_tokens",
    "topp": "top_p",
    "sed": "seed",
    "sotp": "stop",
    "stops": "stop",
    "frequency_penality": "frequency_penalty",
    "stop_sequences": "stop",
    "do_sample": "temperature",
    "max_length": "max_tokens",
}
COLUMNS = ["score", "step", "speed", "mode", "label", "id", "answer", "prompt_id", "story", "N"]
HARMLESS = {"verbosity": "low", "prediction": {"type": "content"}, "cache_prompt": True}
HARMLESS |= {"prompt_cache_retention": "24h", "modalities": ["text"], "best_of": 1, "functions": []}


def test_slips_are_refused_and_columns_are_not(batch):
    slips = [chat("Hi") | {key: 1} for key in REFUSED]
    beside = [wrapped(key, SHORT) | {key: 0} for key in ("temperature", "temprature", "n")]
    taken = [SHORT | dict.fromkeys(COLUMNS, 1), SHORT | HARMLESS]
    taken += [wrapped("a", SHORT) | dict.fromkeys([*COLUMNS, "metadata", "prompt"], 1)]
    lines = batch.answers(taken + slips + beside)
    assert all(map(body_of, lines[:3]))
    for meant, line in zip(REFUSED.values(), lines[3:], strict=False):
        assert re.search(f'(mean|use) "{meant}"', error_of(line)["message"])
    assert all('beside "body"' in error_of(line)["message"] for line in lines[-3:])
    assert re.findall('the field "(.*)" has no effect', batch.outcome.stderr) == COLUMNS


def test_generate_has_the_same_table(dsv4, tmp_path):
    (tmp_path / "one.json").write_text(json.dumps(SHORT | {"temprature": 0}))
    assert "did you mean" in dsv4.run("--messages", tmp_path / "one.json").error()
    (tmp_path / "one.json").write_text(json.dumps(STORY | {"seed": -1}))
    wanted = dsv4.generate("-p", "Tell me a story.", "--temp", 3, "-n", 12)
    assert dsv4.generate("--messages", tmp_path / "one.json") == wanted


@pytest.mark.parametrize("ranks", [1, 2])
def test_other_servers_fields_for_the_end_of_a_reply(batch, ranks):
    ask = chat("What is 47 + 38?", temperature=0, return_token_ids=True)
    plain = choices_of(batch.answers([ask])[0])[0]["token_ids"]
    fields = [
        {"n_predict": 4},
        {"stop_token_ids": [plain[5]], "ignore_eos": True},
        {"min_tokens": len(plain) - 1},
        {"min_tokens": len(plain), "max_tokens": len(plain) + 1},
        {"stop": "38", "min_tokens": len(plain) - 1},
        {"num_predict": 5, "function_call": "none"},
        {"thinking_budget": 2},
        {"thinking_token_budget": 2},
    ]
    lines = batch.answers([ask | each for each in fields], ranks=ranks)
    short, stopped, enough, longer, unstopped, five, *cut = (choices_of(line)[0] for line in lines)
    assert five["token_ids"] == plain[:5] and all(each["reasoning_truncated"] for each in cut)
    assert short["token_ids"] == plain[:4] and enough["token_ids"] == plain
    assert stopped["token_ids"] == plain[: plain.index(plain[5]) + 1]
    assert longer["token_ids"][: len(plain)] != plain and len(longer["token_ids"]) > len(plain)
    assert unstopped["message"]["content"] == "47 + 38 = 85."


def test_penalties_see_what_openai_and_vllm_say(batch):
    """The bias makes token 5 win unless a penalty applies to it."""
    far, near = [5] + [6] * 80, [6] * 80 + [5]
    cases = [
        (near, {"presence_penalty": 2000}, 1, True),
        (near, {"presence_penalty": 2000, "repeat_last_n": 4}, 1, False),
        (far, {"repeat_penalty": 1e6}, 1, True),
        (far, {"repetition_penalty": 1e6}, 1, False),
        (far, {"repetition_penalty": 1e6, "repeat_last_n": 4}, 1, True),
        (near, {"frequency_penalty": 2000}, 90, True),
    ]
    base = {"temperature": 0, "logit_bias": {"5": 1000}, "ignore_eos": True}
    requests = [base | {"prompt": p, "max_tokens": n} | fields for p, fields, n, _ in cases]
    for (_, _, _, wins), line in zip(cases, batch.answers(requests, "-m", TINY), strict=True):
        tokens = choices_of(line)[0]["token_ids"]
        assert (tokens[0] == 5, tokens.count(5)) == (wins, wins)


def test_a_warning_is_given_once(batch):
    batch.answers([SHORT | {"mirostat": 2, "top_k": 5}] * 5)
    assert batch.outcome.stderr.count("top_k has no effect") == 1


def test_logits_that_cannot_be_drawn_from_get_an_error_line(batch, nan_token_model):
    good, bad = ({"prompt": [5, token, 6], "max_tokens": 3, "seed": 1} for token in (8, 9))
    flags = ["-m", nan_token_model, "--h5", batch.h5]
    first, failed, last = batch.answers([good, bad | {"n": 2}, good], *flags, ranks=2)
    assert failed["response"]["status_code"] == 500 and "NaN logits" in error_of(failed)["message"]
    assert choices_of(first) == choices_of(last)


# A process of its own, since a child's peak starts at its parent's size.
MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


@pytest.mark.slow
def test_a_line_of_many_log_probabilities_takes_little_memory(batch):
    if b"__asan_init" in batch.ranks.program.read_bytes():
        pytest.skip("the sanitizer holds freed memory back")

    def peak_bytes(request):
        batch.output.unlink(missing_ok=True)
        command = [batch.ranks.program, "batch", "-i", batch.write([request, SHORT]).input]
        job = batch.ranks.launch([sys.executable, "-c", MEASURE, *command, "-o", batch.output])
        return 1024 * int(finish(job).succeeded().stdout)

    body = chat("Hi", n=16, max_tokens=200, ignore_eos=True)
    plain = peak_bytes(body)
    assert (
        peak_bytes(body | {"logprobs": True, "top_logprobs": 20}) < plain + 8 * 16 * 200 * 21 * 16
    )
    assert len(choices_of(json.loads(batch.output.read_text().splitlines()[0]))) == 16
    assert "2 of 2 lines" in batch.run().succeeded().stderr
