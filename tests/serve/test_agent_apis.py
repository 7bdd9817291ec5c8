"""The Messages and the Responses API, over plain HTTP."""

import json

import pytest
from apis import ROUTES, TOOLS, ask, body_for, counts_of, named_events, parts_of
from servers import ENDLESS

NEW = pytest.mark.parametrize("api", ["messages", "responses"])
QUESTION = "What is 47 + 38?"
CALL = ("calculator", {"expression": "47 + 38"})
NUMBER = {
    "type": "object",
    "properties": {"n": {"type": "integer", "enum": [85]}},
    "required": ["n"],
}
ALLOWED = {"type": "allowed_tools", "mode": "required"}


def refusal(server, api, body, expected=400, **options):
    status, text = server.request(body, ROUTES.get(api, api), **options)
    answer = json.loads(text)
    assert status == expected and (answer.get("type") == "error") == ("messages" in api), text
    return answer["error"]


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"tools": True},
        {"most": 7},
        {"temperature": 2, "seed": 5, "most": 60},
        {"temperature": 2, "seed": 6, "most": 60, "top_k": 5},
    ],
)
def test_one_conversation_and_seed_give_the_same_tokens(server, fields):
    def outcome(api, streams=False):
        answer = ask(server, api, body_for(api, QUESTION, **fields), streams)
        return parts_of(api, answer), counts_of(api, answer)[::2]

    wanted = outcome("chat")
    for api in "messages", "responses":
        assert outcome(api) == outcome(api, streams=True) == wanted


@pytest.mark.parametrize("streams", [False, True])
def test_why_a_message_ends(server, streams):
    def ending(**fields):
        answer = ask(server, "messages", body_for("messages", QUESTION, **fields), streams)
        return answer["stop_reason"], answer["stop_sequence"]

    assert ending() == ("end_turn", None)
    assert ending(most=3) == ("max_tokens", None)
    assert ending(tools=True) == ("tool_use", None)
    assert ending(stop_sequences=["never", "85"]) == ("stop_sequence", "85")


def test_a_response_that_is_cut_is_incomplete(server):
    whole = ask(server, "responses", body_for("responses", QUESTION, tools=True))
    assert whole["status"] == "completed"
    most = whole["usage"]["output_tokens"] - 12
    cut = ask(server, "responses", body_for("responses", QUESTION, most, tools=True), streams=True)
    assert cut["status"] == cut["output"][-1]["status"] == "incomplete"
    assert cut["incomplete_details"] == {"reason": "max_output_tokens"}


@NEW
def test_a_format_is_enforced(server, api):
    form = {"type": "json_schema", "name": "n", "schema": NUMBER | {"additionalProperties": False}}
    fields = {"output_config" if api == "messages" else "text": {"format": form}}
    answer = ask(server, api, body_for(api, QUESTION, 400, reasoning_budget=60, **fields))
    assert json.loads(parts_of(api, answer)[1]) == {"n": 85}


@pytest.mark.parametrize(
    ("api", "choice", "calls"),
    [
        ("messages", {"type": "any"}, True),
        ("messages", {"type": "tool", "name": "calculator"}, True),
        ("messages", {"type": "none"}, False),
        ("responses", "required", True),
        ("responses", {"type": "function", "name": "calculator"}, True),
        ("responses", "none", False),
        ("responses", ALLOWED | {"tools": [{"type": "function", "name": "calculator"}]}, True),
    ],
)
def test_tool_choice(server, api, choice, calls):
    body = body_for(api, "Hello!" if calls else QUESTION, 400, tools=True, tool_choice=choice)
    assert bool(parts_of(api, ask(server, api, body | {"temperature": 0}))[2]) == calls


def test_custom_tools_and_namespaces_come_back_as_they_were_declared(server):
    def call(tool, **choice):
        body = body_for("responses", QUESTION, 400, tool_choice=choice, temperature=0)
        return ask(server, "responses", body | {"tools": [tool]}, streams=True)["output"][-1]

    digits = {"type": "grammar", "syntax": "regex", "definition": "[0-9]{3}"}
    item = call({"type": "custom", "name": "dial", "format": digits}, type="custom", name="dial")
    assert (item["type"], item["name"], len(item["input"])) == ("custom_tool_call", "dial", 3)
    inner = {
        "type": "function",
        "name": "f",
        "parameters": NUMBER | {"additionalProperties": False},
    }
    space = {"type": "namespace", "name": "maths", "tools": [inner]}
    item = call(space, type="function", name="f", namespace="maths")
    assert (item["namespace"], item["name"], item["arguments"]) == ("maths", "f", '{"n": 85}')


def test_tokens_are_counted_as_a_reply_would_count_them(server):
    body = body_for("messages", QUESTION, 1, tools=True, system="Be brief.")
    wanted = counts_of("messages", ask(server, "messages", body))[0]
    del body["max_tokens"]
    status, text = server.request(body, "/v1/messages/count_tokens?beta=true")
    assert (status, json.loads(text)) == (200, {"input_tokens": wanted})


def test_a_length_is_lowered_to_fit_but_a_prompt_is_not(serve):
    server = serve("-c", 256)
    for api in "messages", "responses":
        assert "85" in parts_of(api, ask(server, api, body_for(api, QUESTION, 32000)))[1]
    long = QUESTION * 100
    assert (
        "prompt is too long" in refusal(server, "messages", body_for("messages", long))["message"]
    )
    assert (
        refusal(server, "responses", body_for("responses", long))["code"]
        == "context_length_exceeded"
    )
    assert server.request(body_for("messages", long), "/v1/messages/count_tokens")[0] == 200


def asking_with(block):
    return [{"role": "user", "content": [block]}]


@pytest.mark.parametrize(
    ("api", "fields", "named"),
    [
        ("messages", {"messages": []}, "not empty"),
        ("messages", {"messages": [{"role": "robot", "content": ""}]}, "messages[0]"),
        ("messages", {"messages": asking_with({"type": "image"})}, "text only"),
        ("messages", {"messages": asking_with({"type": "tool_result"})}, "tool_use_id"),
        ("messages", {"system": 1}, '"system" must be'),
        ("messages", {"tools": [{"type": "bash_20250124", "name": "bash"}]}, "bash_20250124"),
        (
            "messages",
            {"tools": TOOLS["messages"], "tool_choice": {"type": "tool", "name": "x"}},
            "'x'",
        ),
        ("messages", {"output_config": {"format": {"type": "xml"}}}, "json_schema"),
        ("messages", {"n": 2}, "several choices"),
        ("responses", {"input": 1}, '"input" must be'),
        ("responses", {"input": None}, 'needs "input"'),
        ("responses", {"input": asking_with({"type": "input_image"})}, "text only"),
        ("responses", {"input": [{"type": "function_call", "name": "f"}]}, "call_id"),
        ("responses", {"messages": []}, "/v1/chat/completions"),
        ("responses", {"background": True}, "background"),
        ("responses", {"include": ["message.output_text.logprobs"]}, "log-probabilities"),
        ("responses", {"temprature": 1}, "temperature"),
    ],
)
def test_bad_requests_get_their_apis_error(server, api, fields, named):
    error = refusal(server, api, body_for(api, QUESTION) | fields)
    assert error["type"] == "invalid_request_error" and named in error["message"]


@pytest.fixture
def keyed(serve, tmp_path):
    (tmp_path / "keys").write_text("a" * 32 + "\n" + "b" * 32 + "\n")
    (tmp_path / "keys").chmod(0o600)
    flags = ["--api-key-file", tmp_path / "keys", "--share-cache", "--response-store-size", "8K"]
    return serve(*flags, key="a" * 32)


def test_earlier_responses_are_kept_for_their_key_within_a_bound(keyed):
    assert refusal(keyed, "messages", {}, 401, headers={})["type"] == "authentication_error"
    first = ask(keyed, "responses", body_for("responses", QUESTION, tools=True))
    assert parts_of("responses", first)[2] == [CALL]
    result = {
        "type": "function_call_output",
        "call_id": first["output"][-1]["call_id"],
        "output": "85",
    }
    short = body_for("responses", [result], tools=True, previous_response_id=first["id"])
    whole = [{"role": "user", "content": QUESTION}, *first["output"], result]
    referring = [
        whole[0],
        *({"type": "item_reference", "id": i["id"]} for i in first["output"]),
        result,
    ]
    answers = [ask(keyed, "responses", short)]
    answers += [
        ask(keyed, "responses", body_for("responses", each, tools=True))
        for each in (whole, referring)
    ]
    assert (
        len({str((parts_of("responses", a), counts_of("responses", a)[0])) for a in answers}) == 1
    )

    def is_unknown(body, **options):
        return refusal(keyed, "responses", body, **options)["code"] == "previous_response_not_found"

    assert is_unknown(short, headers={"X-Api-Key": "b" * 32})
    unstored = ask(keyed, "responses", body_for("responses", QUESTION, 1, store=False))
    assert is_unknown(short | {"previous_response_id": unstored["id"]})
    for _ in range(12):
        ask(keyed, "responses", body_for("responses", "word " * 150, 1))
    assert is_unknown(short)


def test_one_keys_responses_do_not_evict_anothers(keyed):
    other = {"headers": {"X-Api-Key": "b" * 32}}
    image = {"type": "input_image", "image_url": "data:," + "A" * 100_000}  # exceeds the store
    history = [{"role": "user", "content": [image]}, {"role": "user", "content": QUESTION}]
    first = json.loads(
        keyed.request(body_for("responses", history, 1), ROUTES["responses"], **other)[1]
    )
    for _ in range(12):
        ask(keyed, "responses", body_for("responses", "word " * 150, 1))
    items = [{"id": first["output"][0]["id"]}, history[1]]
    later = body_for("responses", items, 1, previous_response_id=first["id"])
    assert keyed.request(later, ROUTES["responses"], **other)[0] == 200


@pytest.mark.parametrize(
    ("api", "fields", "message"),
    [
        ("responses", {"input": [{"type": "input_text", "text": "a"}]}, "type of content"),
        ("responses", {"input": [{"type": "mesage", "role": "user", "content": "a"}]}, "misspelt"),
        ("responses", {"input": [{"role": "assistant", "tool_calls": [{}]}]}, "function_call"),
        ("responses", {"store": "false"}, "store"),
        ("responses", {"tool_choice": ALLOWED}, "needs an array"),
        (
            "responses",
            {"tool_choice": ALLOWED | {"tools": [{"type": "function", "name": "w"}]}},
            "none of the tools",
        ),
        ("messages", {"tool_choice": {"type": "tool", "name": "w"}}, "none of the tools"),
    ],
)
def test_no_part_of_a_request_is_dropped_in_silence(server, api, fields, message):
    body = body_for(api, QUESTION, 1) | ({"instructions": "a"} if api == "responses" else {})
    assert message in refusal(server, api, body | fields)["message"]


@pytest.mark.parametrize(
    ("api", "ping"), [("messages", "ping"), ("responses", "response.in_progress")]
)
def test_a_waiting_stream_gets_pings_and_then_the_servers_end(serve, api, ping):
    server = serve("--parallel", 1, "--sse-ping-interval", 0.02)
    holder = server.send(ENDLESS)
    server.await_metric("sequences_running", 1)
    stream = server.send(body_for(api, QUESTION, stream=True), ROUTES[api]).getresponse()
    text = ""
    while text.count(f"event: {ping}\n") < 3:
        text += stream.readline().decode()
    server.stop()
    events = named_events(text + stream.read().decode())
    assert events[0]["type"] in ("message_start", "response.created")
    assert events[-1]["type"] == "error" and events[-1]["error"]["message"]
    holder.close()


def test_a_batch_line_may_name_any_route(server, dsv4, tmp_path):
    bodies = {api: body_for(api, QUESTION, tools=True, seed=3) for api in ROUTES}
    lines = [{"custom_id": api, "url": ROUTES[api], "body": body} for api, body in bodies.items()]
    lines.append(
        lines[2]
        | {"custom_id": "x", "body": bodies["responses"] | {"previous_response_id": "resp_1"}}
    )
    source, out = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    source.write_text("".join(json.dumps(line) + "\n" for line in lines))
    dsv4.run("batch", "-i", source, "-o", out, "--h5", tmp_path / "out.h5").succeeded()
    *good, bad = (json.loads(line)["response"] for line in out.read_text().splitlines())
    for api, response in zip(ROUTES, good, strict=True):
        assert parts_of(api, response["body"]) == parts_of(api, ask(server, api, bodies[api]))
    assert bad["status_code"] == 400 and "only a server" in bad["body"]["error"]["message"]


def test_a_batch_line_without_a_body_keeps_its_route(dsv4, tmp_path):
    messages, responses = (body_for(api, QUESTION, 1) for api in ("messages", "responses"))
    lines = [messages | {"url": ROUTES["messages"]}, responses | {"url": ROUTES["responses"]}]
    lines += [{"body": responses}, messages | {"url": "https://example.org/source"}]
    source, out = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    source.write_text("".join(json.dumps(line) + "\n" for line in lines))
    dsv4.run("batch", "-i", source, "-o", out).succeeded()
    bodies = [json.loads(line)["response"]["body"] for line in out.read_text().splitlines()]
    kinds = [body.get("object") or body["type"] for body in bodies]
    assert kinds == ["message", "response", "response", "chat.completion"]


def test_what_a_response_repeats_is_valid_json(server):
    body = body_for("responses", QUESTION, 1, metadata={"a": [float("nan"), 2**70]})
    assert ask(server, "responses", body)["metadata"] == {"a": [None, 2**70]}
