"""What generate's flags mean, and what it prints."""

import hashlib
import json
import os
import re

import numpy as np
import pytest
from harness import TINY, finish

QUESTION = ["-p", "What is 12 + 34?"]


def hashed_seed(tokens, salt):
    digest = hashlib.sha256(f"{','.join(map(str, tokens))}|{salt}".encode()).digest()
    return int.from_bytes(digest[:8], "little") & (2**63 - 1)


def gumbel_noise(seed, position, vocabulary):
    def mix(x):
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    base = mix(mix((seed + 0x9E3779B97F4A7C15) % 2**64) ^ position * 0xD1B54A32D192ED03 % 2**64)
    uniform = [(mix(base ^ token) >> 11) * 2.0**-53 + 2.0**-54 for token in range(vocabulary)]
    return -np.log(-np.log(uniform))


def test_the_seed_is_the_prompts_hash(dsv4, tiny, expected):
    plain = dsv4.generate(*tiny, "-n", 8, ranks=2)
    salted = dsv4.generate(*tiny, "-n", 8, "--seed-salt", -3)
    assert plain["seed"] == hashed_seed(expected["input_ids"], 0)
    assert salted["seed"] == hashed_seed(expected["input_ids"], -3)
    assert plain["tokens"] != salted["tokens"]


def test_a_random_seed_is_printed_and_repeats_the_run(dsv4, tiny):
    first, second = (dsv4.run(*tiny, "--json", "-n", 8, "-s", -1, ranks=3) for _ in range(2))
    assert f"random seed: {first.json()['seed']}" in first.stderr
    assert first.json()["seed"] != second.json()["seed"]
    assert dsv4.generate(*tiny, "-n", 8, "-s", first.json()["seed"]) == first.reply()


def test_tokens_follow_the_formula(dsv4):
    """Filters in llama.cpp's order, then the keyed draw at the position that the token takes."""
    prompt, flags = [5, 6, 7], ["--top-k", 40, "--top-p", 0.9, "--min-p", 0.02, "--temp", 3]
    model = ["-m", TINY, "--tokens"]
    tokens = dsv4.generate(*model, dsv4.token_file(prompt), "-n", 30, "-s", 99, *flags)["tokens"]
    logits = dsv4.logits(*model, dsv4.token_file(prompt + tokens)).astype(float)
    for position, token in enumerate(tokens, len(prompt)):
        row = logits[position - 1]
        kept = np.argsort(-row, kind="stable")[:40]
        shares = np.exp(row[kept] - row.max())
        count = min(np.searchsorted(shares.cumsum(), 0.9 * shares.sum()) + 1, sum(shares >= 0.02))
        scores = row / 3 + gumbel_noise(99, position, len(row))
        assert token == max(kept[:count], key=lambda t, scores=scores: scores[t])


def test_the_stream_shows_reasoning_then_answer(dsv4):
    reply = dsv4.generate(*QUESTION)
    outcome = dsv4.run(*QUESTION, ranks=2).succeeded()
    assert outcome.stdout == f"<think>{reply['reasoning']}</think>\n{reply['text']}\n"
    assert (reply["text"], reply["finish_reason"], reply["tokens"][-1]) == (
        "12 + 34 = 46.",
        "stop",
        1,
    )
    assert re.search(r"load .* prompt \d+ tokens.* reply \d+ tokens.*tokens/s", outcome.stderr)


def test_without_a_tokenizer_the_ids_are_printed(dsv4, tiny):
    reply = dsv4.generate(*tiny, "-n", 5)
    assert dsv4.run(*tiny, "-n", 5).stdout.split() == [str(token) for token in reply["tokens"]]
    assert (reply["prompt_tokens"], reply["text"], reply["finish_reason"]) == (300, "", "length")


def test_ignore_eos(dsv4):
    tokens = dsv4.generate(*QUESTION, "--ignore-eos", "-n", 90)["tokens"]
    assert len(tokens) == 90 and 1 not in tokens


@pytest.mark.parametrize(
    ("limit", "count"), [([], 7), (["-n", -1], 7), (["-n", 7], 7), (["-n", 0], 0)]
)
def test_a_reply_can_fill_the_context(dsv4, tiny, limit, count):
    reply = dsv4.generate(*tiny, "-c", 307, "--ignore-eos", *limit, ranks=2)
    assert (len(reply["tokens"]), reply["finish_reason"]) == (count, "length")


def test_a_request_body_brings_its_sampling_settings(dsv4, tmp_path):
    body = tmp_path / "request.json"
    messages = [{"role": "user", "content": QUESTION[1]}]
    settings = {"max_tokens": 9, "seed": 4, "temperature": 50, "n": 2}
    body.write_text(json.dumps({"messages": messages, **settings}))
    outcome = dsv4.run("--messages", body, "--json")
    assert outcome.reply() == dsv4.generate(*QUESTION, "-n", 9, "-s", 4, "--temp", 50)
    assert "n in --messages is not supported" in outcome.stderr
    overridden = dsv4.generate("--messages", body, "--temp", 0, "-n", 3)
    assert overridden["tokens"] == dsv4.generate(*QUESTION, "--temp", 0, "-n", 3)["tokens"]


@pytest.mark.parametrize(
    ("flag", "plain", "saved"),
    [
        ("-f", b"Hi.\nWhat is 12 + 34?", b"\xef\xbb\xbfHi.\r\nWhat is 12 + 34?\r\n"),
        ("-f", b"What is 12 + 34?", "What is 12 + 34?\n".encode("utf-16")),
        ("--tokens", b"5 6 7", b"\xef\xbb\xbf5,\r\n6, 7\r\n"),
    ],
)
def test_files_as_people_save_them(dsv4, tmp_path, flag, plain, saved):
    (tmp_path / "plain").write_bytes(plain)
    (tmp_path / "saved").write_bytes(saved)
    for mode in (dsv4.generate, dsv4.score):
        limit = ["-n", 4] if mode == dsv4.generate else []
        assert mode(flag, tmp_path / "saved", *limit) == mode(flag, tmp_path / "plain", *limit)


def test_the_prompt_can_come_through_mpirun_on_stdin(dsv4, tmp_path):
    (tmp_path / "prompt").write_text(QUESTION[1])
    with (tmp_path / "prompt").open() as stdin:
        assert dsv4.generate("-f", "-", ranks=2, stdin=stdin) == dsv4.generate(*QUESTION)


@pytest.mark.parametrize(("mode", "flag"), [("generate", "--top-p"), ("score", "--logits")])
def test_help_is_printed_once(dsv4, mode, flag):
    text = dsv4.run(mode, "--help", ranks=2).succeeded().stdout
    assert text.count("Usage:") == 1 and flag in text and "--split" in text


def test_threads_follow_the_affinity_mask(dsv4):
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        pytest.skip("needs two CPUs")
    pinned = finish(dsv4.launch(["taskset", "-c", cpus[0], dsv4.program])).succeeded().stderr
    assert "1 thread\n" in pinned and "--bind-to none" in pinned
    assert "--bind-to none" not in dsv4.run().stderr or len(cpus) < os.cpu_count()
    assert "3 threads\n" in dsv4.run("-t", 3).stderr
