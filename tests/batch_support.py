"""Writes batch files, runs them, and reads what comes of them."""

import json
import random
import re
import time

from harness import finish

TOPICS = ["Tell me a story.", "What is 12 + 30?", "What is 58 + 67?", "Hello!", "What is 9 + 9?"]


def chat(text, **fields):
    return {"messages": [{"role": "user", "content": text}], **fields}


def wrapped(custom_id, body):
    url = "/v1/chat/completions" if "messages" in body else "/v1/completions"
    return {"custom_id": custom_id, "method": "POST", "url": url, "body": body}


def mixed_requests(count, seed=1):
    """For the built-in model: every kind of state that a reply has, and some bad lines."""
    choose = random.Random(seed).choice
    extras = [
        {},
        {"n": 2},
        {"mirostat": 2, "mirostat_tau": 3},
        {"logprobs": True, "top_logprobs": 2},
        {"stop": ["little", "= 4"]},
        {"reasoning_budget": 5, "repeat_penalty": 1.3},
        {"dry_multiplier": 0.8, "logit_bias": {"50": 3}},
        {"max_tokens": -5},
    ]
    return [
        chat(choose(TOPICS), seed=i, temperature=2, max_tokens=choose([2, 9, 40, 90]))
        | choose(extras)
        for i in range(count)
    ]


def body_of(line):
    assert line["error"] is None and line["response"]["status_code"] == 200, line
    return line["response"]["body"]


def error_of(line):
    return line["error"] or line["response"]["body"]["error"]


def count_in_log(log, what):
    return int(re.search(rf"(\d+) {what}", log)[1])


def wait_until(condition, job):
    deadline = time.monotonic() + 120
    while not condition():
        assert job.poll() is None, finish(job).stderr
        assert time.monotonic() < deadline
        time.sleep(0.002)


class Batch:
    def __init__(self, ranks, name="out"):
        self.ranks = ranks
        self.input = ranks.scratch / "in.jsonl"
        self.output = ranks.scratch / f"{name}.jsonl"
        self.resume = ranks.scratch / f"{name}.jsonl.resume"
        self.h5 = ranks.scratch / f"{name}.h5"

    def write(self, requests):
        """A string is taken as it is."""
        lines = (line if isinstance(line, str) else json.dumps(line) for line in requests)
        self.input.write_text("".join(line + "\n" for line in lines))
        return self

    def start(self, *flags, **options):
        return self.ranks.start("batch", "-i", self.input, "-o", self.output, *flags, **options)

    def run(self, *flags, timeout=120, **options):
        self.outcome = finish(self.start(*flags, **options), timeout)
        return self.outcome

    def afresh(self, *flags, **options):
        """The output's bytes. The status must be 0, unless all lines are errors."""
        self.output.unlink(missing_ok=True)
        outcome = self.run(*flags, **options)
        text = self.output.read_bytes() if self.output.exists() else b""
        if text and b'"status_code": 200' not in text:
            assert "no request succeeded" in outcome.error()
        else:
            outcome.succeeded()
        return text

    def answers(self, requests, *flags, **options):
        text = self.write(requests).afresh(*flags, **options).decode()
        return [json.loads(line) for line in text.splitlines()]

    def written(self):
        return self.output.read_bytes().count(b"\n") if self.output.exists() else 0
