"""Replies under a constraint: valid by the `jsonschema` package, and the same however they run."""

import json
import re
import shutil
import signal
import subprocess
import sys

import pytest
from batch_support import body_of, chat, count_in_log, error_of, wait_until
from harness import ROOT, TINY, finish, wait_for_line
from random_schemas import Schemas, assert_matches, closed, formatted, tool
from tokenizers import Tokenizer

TOY = ROOT / "demo" / "model"
PLAIN = {"thinking": False}
PERSON = closed(
    full_legal_name={"type": "string", "maxLength": 12},
    age_in_years={"type": "integer", "minimum": 18, "maximum": 65},
    favourite_animals={"type": "array", "items": {"enum": ["little dragon", "fox"]}, "maxItems": 2},
)
CHAINS = [{}, {"top_p": 0.9}, {"temperature": 0}, {"top_k": 5}, {"mirostat": 2}]


def choice_of(line):
    return body_of(line)["choices"][0]


def is_refusal_of_schema(line):
    message = error_of(line)["message"]
    assert re.search(r'cannot enforce "\w+" at #|no (value|object) matches', message), message
    return True


def favour(tokenizer, **amounts):
    """A logit_bias for the tokens that are spelt so."""
    return {tokenizer.token_to_id(spelling): amount for spelling, amount in amounts.items()}


@pytest.fixture(scope="module")
def noise(external_data, tmp_path_factory):
    """Random weights with DeepSeek's tokenizer."""
    path = tmp_path_factory.mktemp("noise") / "model.gguf"
    tokenizer = external_data / "tokenizers" / "v4" / "tokenizer.json"
    script = ROOT / "bench" / "make_model.py"
    command = [
        sys.executable,
        script,
        "--tiny",
        "--vocabulary",
        "129280",
        "--tokenizer",
        tokenizer,
        path,
    ]
    subprocess.run(command, check=True, capture_output=True)
    return path, Tokenizer.from_file(str(tokenizer))


@pytest.mark.parametrize(
    "seeds",
    [
        range(150),
        pytest.param(range(150, 750), marks=pytest.mark.slow),
        pytest.param(range(750, 5000), marks=pytest.mark.release),
    ],
    ids=["few", "more", "many"],
)
def test_random_schemas_give_valid_replies(batch, noise, seeds):
    model, tokenizer = noise
    closers = favour(tokenizer, **{'"': 10, "]": 5, "}": 5, ",": 5})
    # The first bytes of é, 一 and 😀, and the starts of escapes.
    pieces = favour(tokenizer, **{"Ã": 8, "ä": 8, "ð": 8, "\\": 9, "u": 4, "d": 3, "8": 2})
    schemas = [Schemas(seed).root() for seed in seeds]
    common = PLAIN | {"max_tokens": 100, "return_token_ids": True, "logit_bias": closers | pieces}
    requests = [
        chat("", seed=seed, **common, **formatted(schema), **CHAINS[seed % 2 * (seed % 4)])
        for seed, schema in zip(seeds, schemas, strict=True)
    ]
    finished, cuts = 0, set()
    lines = batch.answers(requests, "-m", model, "-c", 4096, timeout=1200)
    for schema, line in zip(schemas, lines, strict=True):
        if line["response"]["status_code"] != 200 and is_refusal_of_schema(line):
            continue
        choice = choice_of(line)
        if choice["finish_reason"] == "length":
            assert len(choice["token_ids"]) == 100
            continue
        assert_matches(choice["message"]["content"], schema)
        finished += 1
        for end in range(len(choice["token_ids"])):
            text = tokenizer.decode(choice["token_ids"][:end])
            cuts |= {"character"} if text.endswith("\ufffd") else set()
            cuts |= {"escape"} if re.search(r"[^\\]\\u[0-9a-f]{0,3}$", text) else set()
    assert finished > 0.6 * len(seeds) and cuts == {"character", "escape"}


@pytest.mark.parametrize("chat_format", ["v4", "v41"])
def test_random_tools_get_valid_calls(batch, tmp_path, chat_format):
    model = shutil.copytree(TOY, tmp_path / "toy")
    spec = json.loads((model / "tokenizer.json").read_text())
    spec["added_tokens"][-1]["content"] = "<｜System｜>"  # which V4.1's format needs
    (model / "tokenizer.json").write_text(json.dumps(spec))
    tokenizer = Tokenizer.from_file(str(TOY / "tokenizer.json"))
    bias = favour(tokenizer, **{'"': 5, "<": 6, "/": 7, "｜DSML｜": 30, "}": 3, "]": 3})
    requests = []
    for seed in range(40):
        tools = [
            tool(name, Schemas(seed + len(name)).root(True), strict=True) for name in ("f", "f>é")
        ]
        choice = ["auto", "required", {"type": "function", "function": {"name": "f>é"}}][seed % 3]
        fields = {
            "thinking": seed % 2 == 0,
            "reasoning_budget": 4,
            "parallel_tool_calls": seed % 5 == 0,
        }
        fields |= {"tools": tools, "tool_choice": choice, "logit_bias": bias, "temperature": 3}
        requests.append(chat("", seed=seed, max_tokens=300, **fields))
    finished = 0
    lines = batch.answers(requests, "-m", model, "--chat-format", chat_format)
    for request, line in zip(requests, lines, strict=True):
        if line["response"]["status_code"] != 200 and is_refusal_of_schema(line):
            continue
        choice = choice_of(line)
        calls = choice["message"].get("tool_calls", [])
        offered = {
            one["function"]["name"]: one["function"]["parameters"] for one in request["tools"]
        }
        allowed = {"f>é"} if isinstance(request["tool_choice"], dict) else set(offered)
        assert {call["function"]["name"] for call in calls} <= allowed
        assert choice["finish_reason"] != "stop" or request["tool_choice"] == "auto"
        if choice["finish_reason"] == "tool_calls":
            finished += 1
            assert request["parallel_tool_calls"] or len(calls) == 1
            for call in calls:
                assert_matches(call["function"]["arguments"], offered[call["function"]["name"]])
    assert finished >= 15


def test_each_way_to_ask(batch):
    schema = closed(sum={"type": "integer", "minimum": 100, "maximum": 105})
    by_schema = [
        formatted(schema),
        {"response_format": {"type": "json_object", "schema": schema}},
        {"json_schema": schema},
        {"json_schema": schema, "response_format": {"type": "json_object"}},
        {"structured_outputs": {"json": schema}},
        {"structured_outputs": {"json": json.dumps(schema), "regex": None}},
        {"guided_json": schema},
    ]
    by_text = [
        {"structured_outputs": {"regex": r"The sum is \d\d!"}},
        {"structured_outputs": {"choice": ["The sum is 85!", "The sum is 86!"]}},
        {"response_format": {"type": "regex", "regex": r"The sum is \d\d!"}},
    ]
    question = chat("What is 47 + 38?", max_tokens=200)
    requests = [question | fields for fields in by_schema + by_text]
    requests += [{"prompt": "47 + 38 ="} | formatted(schema)]
    *choices, raw = map(choice_of, batch.answers(requests))
    for choice in choices[: len(by_schema)]:
        assert_matches(choice["message"]["content"], schema)
    for choice in choices[len(by_schema) :]:
        assert re.fullmatch(r"The sum is \d\d!", choice["message"]["content"])
    assert_matches(raw["text"], schema)
    assert choices[2]["message"]["reasoning_content"].startswith("47 + 38. Ones: 7 + 8 = 15")


def test_a_flag_gives_the_default(batch, tmp_path):
    (tmp_path / "schema.json").write_text('{"enum": ["yes"]}')
    question = chat("What is 47 + 38?", **PLAIN)
    requests = [
        question,
        question | formatted({"const": 1}),
        question | {"response_format": {"type": "text"}},
    ]
    lines = batch.answers(requests, "-jf", tmp_path / "schema.json")
    contents = [choice_of(line)["message"]["content"].strip() for line in lines]
    assert contents[0] == '"yes"' and json.loads(contents[1]) == 1
    assert contents[2].endswith("47 + 38 = 85.")
    (tmp_path / "schema.json").write_text('{"enum": ["no"]}')
    assert "--json-schema was" in batch.run("-jf", tmp_path / "schema.json").error()


def test_what_ends_a_reply(batch):
    space = Tokenizer.from_file(str(TOY / "tokenizer.json")).token_to_id("Ġ")
    question = chat("Hello", **formatted(closed(a={"const": "abc"})))
    cases = [
        ({"logit_bias": {1: 100}, "reasoning_budget": 5}, "stop"),  # not in the reasoning
        (PLAIN | {"logit_bias": {space: 100}, "max_tokens": 80}, "stop"),
        (PLAIN | {"ignore_eos": True}, "stop"),
        (PLAIN | {"min_tokens": 500}, "stop"),
        (PLAIN | {"stop_token_ids": [space]}, "stop"),
        (PLAIN | {"max_tokens": 3}, "length"),
        (PLAIN | {"stop": "bc"}, "length"),
    ]
    lines = batch.answers([question | fields for fields, _ in cases])
    for choice, (_, reason) in zip(map(choice_of, lines), cases, strict=True):
        assert choice["finish_reason"] == reason
        assert reason == "length" or json.loads(choice["message"]["content"]) == {"a": "abc"}


def test_a_continued_message_is_part_of_the_answer(batch):
    def continuing(text):
        request = chat("Hello", **formatted(closed(a={"const": "abc"})))
        request["messages"].append({"role": "assistant", "content": text, "prefix": True})
        return request

    good, bad = batch.answers([continuing('{"a": "a'), continuing("Sure:")])
    assert json.loads('{"a": "a' + choice_of(good)["message"]["content"]) == {"a": "abc"}
    assert "is no start of an answer" in error_of(bad)["message"]


def test_only_what_is_not_strict_goes_unenforced(batch):
    schema = closed(
        a={
            "type": "array",
            "items": {"const": 1},
            "minItems": 2,
            "maxItems": 2,
            "uniqueItems": True,
        }
    )
    forced = {"tool_choice": "required"}
    cases = [
        formatted(schema),
        {"tools": [tool("f", schema, strict=True)]} | forced,
        formatted(schema, strict=False),
        {"tools": [tool("f", schema)]} | forced,
        {"tools": [tool("f", {"type": "string"})], "max_tokens": 5} | forced,
    ]
    lines = batch.answers([chat("Hello", **PLAIN, **fields) for fields in cases])
    for line in lines[:2]:
        assert 'cannot enforce "uniqueItems" at #/properties/a' in error_of(line)["message"]
    assert json.loads(choice_of(lines[2])["message"]["content"]) == {"a": [1, 1]}
    call = choice_of(lines[3])["message"]["tool_calls"][0]
    assert json.loads(call["function"]["arguments"]) == {"a": [1, 1]}
    assert choice_of(lines[4])["finish_reason"] == "length"


def test_a_hard_pattern_costs_only_itself_where_nothing_is_strict(batch):
    hard = closed(a={"const": 1}, b={"type": "string", "maxLength": 2, "pattern": "a.{40}$"})
    tools = [tool(name, hard) for name in "fgh"]
    requests = [
        chat(
            "Hello", **PLAIN, tools=tools, tool_choice="required", parallel_tool_calls=False, seed=i
        )
        for i in range(6)
    ]
    *calls, answer = map(
        choice_of,
        batch.answers([*requests, chat("Hello", **PLAIN, **formatted(hard, strict=False))]),
    )
    texts = [call["message"]["tool_calls"][0]["function"]["arguments"] for call in calls]
    for value in map(json.loads, [*texts, answer["message"]["content"]]):
        assert value["a"] == 1 and len(value["b"]) <= 2


def test_with_tools_nothing_is_lost_or_passes_for_whole(batch):
    markup = Tokenizer.from_file(str(TOY / "tokenizer.json")).token_to_id("｜DSML｜")
    tools = [tool("f", closed(a={"const": "one STOP two"}), strict=True)]
    continued = chat("Hello", tools=tools, **formatted(closed(a={"const": "<b>hi</b>"})))
    continued["messages"].append({"role": "assistant", "content": '{"a":"', "prefix": True})
    stopped = chat("Hello", **PLAIN, tools=tools, stop="STOP", logit_bias={markup: 100})
    text, call = map(choice_of, batch.answers([continued, stopped]))
    assert json.loads('{"a":"' + text["message"]["content"]) == {"a": "<b>hi</b>"}
    assert call["finish_reason"] == "length" and call["message"]["tool_calls"]


def test_refusals(batch):
    cases = [
        ({"json_schema": {}, "guided_regex": "a"}, "both json_schema and guided_regex"),
        ({"response_format": {"type": "grammar"}}, "response_format.type takes"),
        ({"response_format": {"type": "json_schema", "json_schema": {}}}, 'needs a "schema"'),
        ({"structured_outputs": {"grammar": "a"}}, "structured_outputs.grammar is not supported"),
        ({"structured_outputs": {"choice": []}}, "structured_outputs.choice: it must be an array"),
        ({"structured_outputs": {"regex": "(a)\\1"}}, "structured_outputs.regex: it has a backref"),
        ({"structured_outputs": {"json": "{"}}, "structured_outputs.json: invalid JSON"),
        ({"guided_regex": "a", "tools": [tool("f", {})]}, "cannot go with tools"),
        (
            {
                "tools": [
                    tool(
                        "f", {"minProperties": 1, "propertyNames": {"pattern": '^a"'}}, strict=True
                    )
                ]
            },
            "no object matches",
        ),
        ({"tools": [tool('a"b', {})]}, "tools[0] needs a name"),
    ]
    lines = batch.answers([chat("Hello", **fields) for fields, _ in cases])
    for line, (_, message) in zip(lines, cases, strict=True):
        assert message in error_of(line)["message"]


def mixed():
    calls = {"tools": [tool("describe_person", PERSON, strict=True)], "tool_choice": "required"}
    kinds = [formatted(PERSON), {}, calls, {"guided_regex": r"(Once upon a time, \w{3}\. ){3}"}]
    return [
        chat("Tell me a story.", seed=i, max_tokens=120, thinking=i % 3 == 0, reasoning_budget=9)
        | {"temperature": 1.5, "logprobs": i % 7 == 0}
        | kinds[i % len(kinds)]
        | CHAINS[i % len(CHAINS)]
        for i in range(20)
    ]


@pytest.fixture(scope="module")
def mtp_model(tmp_path_factory):
    """The tiny model, whose drafter is MTP, with the toy's tokenizer, which has more ids."""
    model = shutil.copytree(TINY, tmp_path_factory.mktemp("mtp") / "model")
    shutil.copy(TOY / "tokenizer.json", model)
    return model


def test_the_same_for_any_ranks_and_drafts(batch):
    expected = batch.write(mixed()).afresh("--spec-type", "none", "--parallel", 1)
    for ranks, flags in [
        (1, ["--spec-draft-n-min", 3]),
        (2, ["--sample-on", "all", "--spec-type", "ngram-simple", "--spec-draft-n-min", 4]),
        (3, ["--sample-on", "all", "--spec-draft-n-min", 2, "--parallel", 5]),
        (4, ["--cache-tokens", 1536, "-c", 1536]),  # where sequences are preempted
    ]:
        got = batch.afresh(*flags, ranks=ranks)
        assert answers_in(got) == answers_in(expected), (ranks, flags)


def answers_in(output):
    """Ids depend on the job's settings."""
    return [choice_of(json.loads(re.sub(rb"call_\w+", b"", line))) for line in output.splitlines()]


def test_the_same_with_mtp(batch, mtp_model):
    schema = closed(alpha={"enum": ["one", "two"]}, beta={"type": "integer", "maximum": 99})
    requests = [
        {"prompt": [5, 6, i], "json_schema": schema, "max_tokens": 60} for i in range(7, 12)
    ]
    expected = batch.write(requests).afresh("-m", mtp_model, "--spec-type", "none")
    flags = ["-m", mtp_model, "--spec-type", "draft-mtp", "--spec-draft-n-min", 3]
    assert batch.afresh(*flags, ranks=2) == expected and b"alpha" in expected


def test_the_same_across_a_stop_and_a_kill(batch):
    long = chat("Hello", **PLAIN, guided_regex=r"(\w{2,5} [a-f]é){700}", temperature=2)
    expected = batch.write([*mixed()[:2], long, *mixed()]).afresh()
    batch.output.unlink()
    job = batch.start(ranks=2)
    wait_until(batch.written, job)
    job.send_signal(signal.SIGUSR1)
    assert finish(job).status == 75
    job = batch.start("--sample-on", "all")
    wait_for_line(job, "saved replies")
    job.kill()
    finish(job)
    assert count_in_log(batch.run(ranks=3).succeeded().stderr, "saved replies") > 0
    assert batch.output.read_bytes() == expected
