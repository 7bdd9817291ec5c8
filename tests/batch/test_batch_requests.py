"""What requests can ask for, and how their answers look."""

import json
import shutil

import h5py
import pytest
from batch_support import body_of, chat, error_of, wrapped
from harness import ROOT, TINY, TINY_V41

CALCULATOR = json.loads((ROOT / "demo" / "calculator.json").read_text())
STORY = "Tell me a story."


def choice_of(line):
    (choice,) = body_of(line)["choices"]
    return choice


def test_a_chat_completion_has_openais_layout(batch, dsv4):
    (line,) = batch.answers([wrapped("q1", chat("What is 47 + 38?", model="mine"))])
    alone = dsv4.generate("-p", "What is 47 + 38?")
    digest = line["id"].removeprefix("batch_req_")
    prompt, generated = alone["prompt_tokens"], len(alone["tokens"])
    thought = body_of(line)["usage"]["completion_tokens_details"]["reasoning_tokens"]
    message = {"role": "assistant", "content": "47 + 38 = 85."}
    choice = {"index": 0, "message": message | {"reasoning_content": alone["reasoning"]}}
    choice |= {"logprobs": None, "finish_reason": "stop", "seed": alone["seed"]}
    usage = {"prompt_tokens": prompt, "completion_tokens": generated}
    usage |= {"total_tokens": prompt + generated}
    body = {"id": f"chatcmpl-{digest}", "object": "chat.completion", "created": 0, "model": "mine"}
    body |= {"choices": [choice]}
    body |= {"usage": usage | {"completion_tokens_details": {"reasoning_tokens": thought}}}
    response = {"status_code": 200, "request_id": f"req_{digest}", "body": body}
    assert line == {"id": line["id"], "custom_id": "q1", "response": response, "error": None}
    assert (
        alone["tokens"][thought - 1]
        == dsv4.generate("-p", "Hi", "--reasoning-budget", 0)["tokens"][0]
    )


def test_a_text_completion_is_a_raw_prompt(batch, dsv4):
    body = {"prompt": "Once upon a time", "max_tokens": 12, "logprobs": 2, "temperature": 3}
    (bare,) = batch.answers([body])
    (listed,) = batch.answers([wrapped("a", body | {"prompt": [body["prompt"]]})])
    alone = dsv4.generate("--raw", "-p", body["prompt"], "-n", 12, "--logprobs", 2, "--temp", 3)
    choice = choice_of(bare)
    assert (bare["custom_id"], body_of(bare)["object"]) == ("request-1", "text_completion")
    assert choice == choice_of(listed) and choice["text"] == alone["text"]
    logprobs, rows = choice["logprobs"], alone["logprobs"]
    assert logprobs["token_logprobs"] == [row["logprob"] for row in rows]
    assert [list(top.values()) for top in logprobs["top_logprobs"]] == [
        [entry["logprob"] for entry in row["top_logprobs"]] for row in rows
    ]
    for token, offset in zip(logprobs["tokens"][:4], logprobs["text_offset"], strict=False):
        assert choice["text"].startswith(token, offset)


@pytest.mark.parametrize("ranks", [1, 2])
def test_fields_mean_what_they_mean_to_generate(batch, dsv4, tmp_path, ranks):
    fields = [
        {"stop": ["lived", "xyz"], "logprobs": True, "top_logprobs": 3},
        {"temperature": 2.5, "mirostat": 2, "max_completion_tokens": 30, "seed": 5},
        {"thinking": {"type": "disabled"}, "top_k": 3, "temperature": 4, "max_tokens": 20},
        {"reasoning_budget": 2, "ignore_eos": True, "max_tokens": 70, "dry_multiplier": 1},
    ]
    requests = [chat(STORY, return_token_ids=True, **extra) for extra in fields]
    for request, line in zip(requests, batch.answers(requests, ranks=ranks), strict=True):
        (tmp_path / "one.json").write_text(json.dumps(request))
        alone, choice = dsv4.generate("--messages", tmp_path / "one.json"), choice_of(line)
        assert choice["token_ids"] == alone["tokens"]
        assert choice["message"]["content"] == alone["text"]
        assert choice["message"].get("reasoning_content", "") == alone["reasoning"]
        assert choice["finish_reason"] == alone["finish_reason"]
        if "logprobs" not in alone:
            assert choice["logprobs"] is None
            continue
        thought, content = (choice["logprobs"][key] for key in ("reasoning_content", "content"))
        think_end, *answer = alone["logprobs"][len(thought) :]
        assert (thought, think_end["token"]) == (alone["logprobs"][: len(thought)], "</think>")
        assert content == answer[: len(content)]
        assert "".join(entry["token"] for entry in content[:-1]) < alone["text"]
        assert "".join(entry["token"] for entry in content).startswith(alone["text"])


def test_choices_take_the_next_salts_or_hashed_seeds(batch, dsv4):
    request = chat(STORY, n=3, temperature=3, max_tokens=12, return_token_ids=True)
    salted, seeded = batch.answers([request, request | {"seed": 40}], "--seed-salt", 7)
    seeds = [40, *(choice["seed"] for choice in body_of(seeded)["choices"][1:])]
    for line, flag, values in [(salted, "--seed-salt", [7, 8, 9]), (seeded, "-s", seeds)]:
        choices = body_of(line)["choices"]
        assert [choice["index"] for choice in choices] == [0, 1, 2]
        for i, choice in enumerate(choices):
            alone = dsv4.generate("-p", STORY, "--temp", 3, "-n", 12, flag, values[i])
            assert (choice["seed"], choice["token_ids"]) == (alone["seed"], alone["tokens"])
        tokens = sum(len(choice["token_ids"]) for choice in choices)
        assert body_of(line)["usage"]["completion_tokens"] == tokens


def test_tool_calls_are_parsed_and_nothing_is_made_up_of_cut_ones(batch):
    request = CALCULATOR | {"thinking": False, "temperature": 0}
    requests = [request | {"max_tokens": limit} for limit in range(80, 0, -1)]
    whole, *others = map(choice_of, batch.answers(requests))
    (call,) = whole["message"]["tool_calls"]
    assert (whole["finish_reason"], whole["message"]["content"]) == ("tool_calls", None)
    assert call["type"] == "function" and call["id"].startswith("call_")
    assert call["function"] == {"name": "calculator", "arguments": '{"expression": "47 + 38"}'}
    cut = [choice["message"] for choice in others if choice["finish_reason"] == "length"]
    begun = {c["function"]["arguments"] for message in cut for c in message.get("tool_calls", [])}
    assert len(begun) > 3 and all(call["function"]["arguments"].startswith(a) for a in begun)
    assert not any((message["content"] or "").strip() for message in cut)


@pytest.fixture
def v41_flags(tmp_path):
    """A model in V4.1's format, whose last token spells a whole block of calls."""
    block = (
        '\n\n<｜DSML｜ calls>\n<｜DSML｜ invoke name="fs::grep">\n'
        '<｜DSML｜ parameter name="q" string="true">x</｜DSML｜ parameter>\n'
        "</｜DSML｜ invoke>\n</｜DSML｜ calls>"
    )
    tokenizer = json.loads((TINY_V41 / "tokenizer.json").read_text())
    added = {token["id"]: token for token in tokenizer["added_tokens"]}
    added[505]["content"], added[511]["content"] = "<｜System｜>", block
    model = shutil.copytree(TINY, tmp_path / "model")
    (model / "tokenizer.json").write_text(json.dumps(tokenizer))
    return ["-m", model, "--chat-format", "v41"]


def test_a_v41_call_has_its_namespace(batch, v41_flags):
    request = chat("Hi", thinking=False, logit_bias={"511": 100}, max_tokens=1)
    (choice,) = map(choice_of, batch.answers([request], *v41_flags))
    (call,) = choice["message"]["tool_calls"]
    assert choice["finish_reason"] == "tool_calls" and call.pop("id").startswith("call_")
    function = {"name": "grep", "arguments": '{"q": "x"}'}
    assert call == {"type": "function", "function": function, "namespace": "fs"}


def test_a_numeric_effort_is_a_default_and_part_of_the_job(batch, dsv4, v41_flags):
    requests = [chat("Hi", max_tokens=1), chat("Hi", max_tokens=1, reasoning_effort=8)]
    lines = batch.answers(requests, *v41_flags, "--reasoning-effort", 7)
    for line, effort in zip(lines, [7, 8], strict=True):
        alone = dsv4.generate(*v41_flags, "-p", "Hi", "-n", 1, "--reasoning-effort", effort)
        assert choice_of(line)["seed"] == alone["seed"]
    assert choice_of(lines[0])["seed"] != choice_of(lines[1])["seed"]
    assert "--reasoning-effort was" in batch.run(*v41_flags, "--reasoning-effort", 8).error()


def test_a_numeric_effort_stops_a_v4_job(batch):
    error = batch.write([chat("Hi")]).run("--reasoning-effort", 7).error()
    assert "no reasoning effort 7" in error and not batch.output.exists()


def test_images_are_refused(batch, dsv4, v41_flags, tmp_path):
    request = chat([{"type": "image_url", "image_url": {"url": "a.png"}}])
    requests = [request, request | {"thinking_mode": "chat"}]
    for refused, line in zip(requests, batch.answers(requests, *v41_flags), strict=True):
        (tmp_path / "one.json").write_text(json.dumps(refused))
        assert "text only" in error_of(line)["message"]
        assert "text only" in dsv4.run(*v41_flags, "--messages", tmp_path / "one.json").error()


def test_flags_are_defaults_that_a_request_overrides(batch):
    flags = ["-n", 5, "--temp", 3, "--reasoning", "off", "-sys", "Be brief.", "--stop", "o"]
    system = {"role": "system", "content": "Be brief."}
    said = chat(STORY, max_tokens=5, temperature=3, thinking={"type": "disabled"}, stop="o")
    said["messages"].insert(0, system)
    own = chat(STORY, max_tokens=30, temperature=0, reasoning_effort="low", stop=[])
    own["messages"].insert(0, system | {"content": "Hello."})
    with_flags = batch.answers([chat(STORY), own], *flags)
    without = batch.answers([said, own])
    assert [choice_of(line) for line in with_flags] == [choice_of(line) for line in without]


def test_a_default_length_is_lowered_to_what_fits(batch):
    requests = [{"prompt": [5] * 30}, {"prompt": [5], "max_tokens": 0}, {"prompt": [5] * 32}]
    lowered, none, full = batch.answers(requests, "-m", TINY, "-c", 32, "-n", 9, "--ignore-eos")
    assert [len(choice_of(line)["token_ids"]) for line in (lowered, none)] == [2, 0]
    assert "fill the context" in error_of(full)["message"]


def test_the_h5_file_holds_the_tokens_of_every_choice(batch):
    shown = {"return_token_ids": True, "max_tokens": 9, "temperature": 2}
    requests = [chat(STORY, n=2, **shown), "{", chat("Hello!", logprobs=True, **shown)]
    plain = batch.write(requests).afresh()
    lines = batch.answers(requests, "--h5", batch.h5, ranks=2)
    assert batch.output.read_bytes() == plain
    choices = body_of(lines[0])["choices"] + body_of(lines[2])["choices"]
    with h5py.File(batch.h5) as file:
        assert (file.attrs["format"], file.attrs["complete"]) == ("dsv4-batch", 1)
        assert file.attrs["arithmetic"] in batch.resume.read_text()
        assert list(file["requests/status"]) == [200, 400, 200]
        assert list(file["choices/seed"]) == [choice["seed"] for choice in choices]
        assert list(file["choices/tokens"]) == [t for c in choices for t in c["token_ids"]]
        last = [row["logprob"] for row in choices[-1]["logprobs"]["reasoning_content"]]
        stored = file["choices/logprobs"][-len(choices[-1]["token_ids"]) :]
        assert last and list(stored[: len(last)]) == last
        assert (file["choices/logprobs"][:] < 0).all()
