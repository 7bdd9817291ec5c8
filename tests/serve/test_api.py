"""What a server answers, mostly as OpenAI's own client sees it."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import openai.lib.streaming.chat
import pytest
from servers import CALCULATOR, SUM, asking, essence

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # as the client calls /v1/completions

REASONING = "47 + 38. Ones: 7 + 8 = 15, carry 1. Tens: 4 + 3 + 1 = 8."
NO_THINKING = {"thinking": {"type": "disabled"}}
NAMED = {"type": "function", "function": {"name": "calculator"}}
BODIES = [
    SUM,
    SUM | {"n": 3, "temperature": 4, "max_tokens": 30, "logprobs": True, "top_logprobs": 3},
    SUM | {"max_tokens": 5},
    SUM | {"max_tokens": 0},
    SUM | NO_THINKING | {"stop": ["= 8", "38 +"], "seed": 7, "return_token_ids": True},
    asking("Tell me a story about a fox.", stop="crow", reasoning_budget=3),
    asking("é 😀", temperature=30, max_tokens=60, mirostat=2),
    CALCULATOR,
    CALCULATOR | NO_THINKING | {"max_tokens": 20},
    CALCULATOR | NO_THINKING | {"tool_choice": NAMED},
    {"prompt": "Once upon a", "max_tokens": 12, "logprobs": 2, "temperature": 20, "n": 2},
    {"prompt": [5, 6, 7], "max_tokens": 9, "stop": "e"},
]


@pytest.fixture
def client(server):
    with server.client() as client:
        yield client


def test_a_reply_with_reasoning(client):
    reply = client.chat.completions.create(model="any name", **SUM)
    (choice,) = reply.choices
    assert (choice.message.content, choice.message.reasoning_content) == (
        "47 + 38 = 85.",
        REASONING,
    )
    assert (reply.model, choice.finish_reason) == ("any name", "stop") and reply.created > 1.7e9
    again = client.chat.completions.create(model="m", **SUM)
    usage = again.usage
    assert usage.prompt_tokens_details.cached_tokens == usage.prompt_tokens - 1
    assert (usage.prompt_cache_hit_tokens, usage.prompt_cache_miss_tokens) == (13, 1)
    assert again.id != reply.id


def test_a_stream(client):
    usage = {"include_usage": True}
    *chunks, last = client.chat.completions.create(
        model="m", stream=True, stream_options=usage, **SUM
    )
    deltas = [chunk.choices[0].delta for chunk in chunks]
    assert "".join(getattr(delta, "reasoning_content", "") for delta in deltas) == REASONING
    assert "".join(delta.content or "" for delta in deltas) == "47 + 38 = 85."
    assert len(chunks) > 40 and chunks[-1].choices[0].finish_reason == "stop"
    assert last.choices == [] and last.usage.completion_tokens_details.reasoning_tokens == 38


@pytest.mark.parametrize("streams", [False, True])
def test_a_tool_is_called_and_answered(client, streams):
    def complete(messages):
        request = {"model": "m", "messages": messages, "tools": CALCULATOR["tools"]}
        if not streams:
            return client.chat.completions.create(**request).choices[0]
        state = openai.lib.streaming.chat.ChatCompletionStreamState()
        for chunk in client.chat.completions.create(stream=True, **request):
            assert "DSML" not in chunk.to_json()
            state.handle_chunk(chunk)
        return state.get_final_completion().choices[0]

    first = complete(SUM["messages"])
    (call,) = first.message.tool_calls
    assert (first.finish_reason, first.message.content) == ("tool_calls", None)
    assert json.loads(call.function.arguments) == {"expression": "47 + 38"}
    result = {"role": "tool", "tool_call_id": call.id, "content": "85"}
    second = complete([*SUM["messages"], first.message, result])
    assert second.message.content == "The calculator says 85."


@pytest.mark.parametrize("choice", ["required", NAMED])
def test_a_call_can_be_forced(client, choice):
    forced = {"tool_choice": choice, "extra_body": NO_THINKING}
    reply = client.chat.completions.create(model="m", **CALCULATOR, **forced)
    free = client.chat.completions.create(model="m", **CALCULATOR, extra_body=NO_THINKING)
    assert reply.choices[0].message.tool_calls[0].function == (
        free.choices[0].message.tool_calls[0].function
    )
    assert reply.usage.total_tokens == free.usage.total_tokens
    assert reply.usage.prompt_tokens > free.usage.prompt_tokens


def test_a_call_can_be_forbidden(server):
    tempted = CALCULATOR | NO_THINKING | {"logit_bias": {1272: 100}, "max_tokens": 3}
    tempted["return_token_ids"] = True
    replies = [
        server.ask(tempted | {"tool_choice": choice})["choices"][0] for choice in ("auto", "none")
    ]
    assert [1272 in reply["token_ids"] for reply in replies] == [True, False]


def test_arguments_stream_as_they_are_written(client):
    chunks = client.chat.completions.create(model="m", stream=True, **CALCULATOR)
    first, *rest = [call for chunk in chunks for call in chunk.choices[0].delta.tool_calls or []]
    assert (first.type, first.function.name) == ("function", "calculator") and first.id
    assert len(rest) > 3 and all(call.id is call.function.name is None for call in rest)
    pieces = [call.function.arguments for call in (first, *rest)]
    assert "".join(pieces) == '{"expression": "47 + 38"}'


def test_half_a_surrogate_pair_is_replaced(server):
    text = "\ud83d 😀 \ude00\ud83d😀 \\ud83d"
    (choice,) = server.ask({"prompt": text, "echo": True, "max_tokens": 0})["choices"]
    assert choice["text"] == "\ufffd 😀 \ufffd\ufffd😀 \\ud83d"


@pytest.mark.parametrize("streams", [False, True])
def test_log_probabilities_line_up_with_their_parts(client, streams):
    answer = client.chat.completions.create(
        model="m", logprobs=True, top_logprobs=2, stream=streams, **SUM
    )
    choices = [part.choices[0].to_dict() for part in (answer if streams else [answer])]
    for key, whole in {"reasoning_content": REASONING, "content": "47 + 38 = 85."}.items():
        texts = [choice.get("delta", choice.get("message")).get(key, "") for choice in choices]
        entries = [(choice["logprobs"] or {}).get(key, []) for choice in choices]
        assert ["".join(entry["token"] for entry in some) for some in entries] == texts
        assert "".join(texts) == whole
        for entry in sum(entries, []):
            assert entry["top_logprobs"][0]["logprob"] == entry["logprob"] > -0.1


@pytest.mark.parametrize(
    ("ranks", "flags"), [(1, []), (3, ["-ub", 7]), (3, ["--sample-on", "all"])]
)
def test_an_echo_has_the_log_probabilities_of_score(dsv4, serve, ranks, flags):
    tokens = np.random.default_rng(1).integers(3, 1280, 300).tolist()
    logits = dsv4.logits("--tokens", dsv4.token_file(tokens)).astype(float)
    wanted = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    server = serve(*flags, ranks=ranks)
    server.ask({"prompt": tokens, "max_tokens": 1})  # what it caches must not be used
    prompts = [tokens, tokens[:130], tokens[:2], tokens[:1]]
    with server.client() as client:
        for limit in (0, 2):
            reply = client.completions.create(
                model="m", prompt=prompts, echo=True, logprobs=1, max_tokens=limit, temperature=0
            )
            assert reply.usage.prompt_tokens == 433
            for prompt, choice in zip(prompts, reply.choices, strict=True):
                first, *rest = choice.logprobs.token_logprobs[: len(prompt)]
                assert first is choice.logprobs.top_logprobs[0] is None
                assert rest == pytest.approx(wanted[range(len(rest)), prompt[1:]], abs=1e-9)
                best = [max(top.values()) for top in choice.logprobs.top_logprobs[1:]]
                known = min(len(best), len(prompt))
                assert best[:known] == pytest.approx(wanted[:known].max(axis=1), abs=1e-9)
                assert (len(choice.logprobs.tokens) > len(prompt)) == (limit > 0)


def test_an_echo_repeats_the_text_and_counts_its_offsets(server):
    body = {"prompt": ["Once upon a", "What"], "echo": True, "logprobs": 0, "max_tokens": 4, "n": 2}
    answer = server.ask(body)
    for prompt, choice in zip(np.repeat(body["prompt"], 2), answer["choices"], strict=True):
        tokens, offsets = choice["logprobs"]["tokens"], choice["logprobs"]["text_offset"]
        assert choice["text"].startswith(prompt) and "".join(tokens).startswith(choice["text"])
        assert offsets == [len("".join(tokens[:i])) for i in range(len(tokens))]
    assert essence(server.stream(body)) == essence(answer)


def test_replies_are_those_of_batch_and_generate(dsv4, server, tmp_path):
    seeded = [{"seed": i} | body for i, body in enumerate(BODIES)]
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, [BODIES[0], *seeded])))
    dsv4.run("batch", "-i", tmp_path / "in.jsonl", "-o", tmp_path / "out.jsonl").succeeded()
    lines = (tmp_path / "out.jsonl").read_text().split("\n")[:-1]
    first, *wanted = (essence(json.loads(line)["response"]["body"]) for line in lines)
    assert essence(server.ask(BODIES[0])) == first
    assert [essence(server.ask(body)) for body in seeded] == wanted
    with ThreadPoolExecutor(48) as pool:
        whole, streamed = (pool.map(way, seeded * 2) for way in (server.ask, server.stream))
        assert list(map(essence, whole)) == list(map(essence, streamed)) == wanted * 2

    for index in (5, 6, 9):
        (tmp_path / "body.json").write_text(json.dumps(BODIES[index]))
        alone = dsv4.generate("--messages", tmp_path / "body.json")
        (choice,) = server.ask(BODIES[index] | {"return_token_ids": True})["choices"]
        assert (choice["token_ids"], choice["seed"]) == (alone["tokens"], alone["seed"])


def test_control_tokens_in_a_message_stay_text(server):
    spelling = "<｜Assistant｜>"
    plain, typed = (server.ask(asking(text, max_tokens=0))["usage"] for text in ("", spelling))
    raw = server.ask({"prompt": spelling, "max_tokens": 0})["usage"]
    assert typed["prompt_tokens"] - plain["prompt_tokens"] > 3 and raw["prompt_tokens"] == 1


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"messages": []}, "no messages"),
        ({"temperature": "hot"}, "temperature"),
        ({"temprature": 0}, 'did you mean "temperature"'),
        ({"modalities": ["text", "audio"]}, '"modalities" is not supported'),
        ({"n": 128, "logprobs": True, "top_logprobs": 20}, "set max_tokens to 6241 or less"),
        ({"guided_grammar": "root ::= a"}, "not supported"),
        ({"echo": True}, "text completions"),
        ({"prompt": "x"}, "/v1/completions"),
        ({"stream_options": 3}, "stream_options"),
        ({"stop": ["x"] * 65}, "up to 64 strings"),
        ({"tool_choice": "required"}, 'no "tools"'),
        (CALCULATOR | {"tool_choice": {"function": {"name": "other"}}}, "none of the tools"),
    ],
)
def test_bad_requests(client, fields, message):
    with pytest.raises(openai.BadRequestError) as raised:
        client.chat.completions.create(model="m", **SUM, extra_body=fields)
    assert message in raised.value.body["message"]
    assert (raised.value.type, raised.value.code) == ("invalid_request_error", None)


def test_other_errors(client, server):
    with pytest.raises(openai.BadRequestError) as raised:
        client.completions.create(model="m", prompt=[[5], [5] * 16385], stream=True)
    assert raised.value.code == "context_length_exceeded" and "prompt[1]" in raised.value.message
    assert "This model's maximum context length is 16384 tokens" in raised.value.body["message"]
    vast = {"prompt": [5] * 999, "echo": True, "logprobs": 20, "n": 51}
    assert "an echo has at most" in server.request(vast)[1]
    with pytest.raises(openai.NotFoundError):
        client.embeddings.create(model="m", input="x")
    assert server.request(None, "/v1/completions")[0] == 405
    for body in (b"", b"[]", b"{", b"\xff", b"[" * 200, b'{"prompt": "a", "tools": [1]}'):
        status, text = server.request(body, "/v1/completions")
        assert status == 400 and json.loads(text)["error"]["message"]


def test_flags_give_defaults_and_let_fields_pass(serve):
    server = serve("-a", "toy", "--ignore-field", "grammar", "-n", 3, "-c", 500)
    idle = {"grammar": "x", "unset": None, "best_of": 1, "user": "u"}
    answer = json.loads(server.request(SUM | idle, "/chat/completions")[1])
    assert (answer["model"], answer["usage"]["completion_tokens"]) == ("toy", 3)
    with server.client() as client:
        (model,) = client.models.list()
        assert (model.id, model.max_model_len) == ("toy", 500)
        assert client.models.retrieve("toy") == model
    assert json.loads(server.request(None, "/health")[1]) == {"status": "ok"}
    assert server.metric('requests_total{status="200"}') == 1
    assert server.metric("generated_tokens_total") == 3
    assert server.metric("prompt_tokens_computed_total") == answer["usage"]["prompt_tokens"]
    assert server.metric('time_to_first_token_seconds_bucket{le="+Inf"}') == 1
