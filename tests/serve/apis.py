"""One question in each of the three APIs, and what their streams add up to."""

import json
import re

from servers import CALCULATOR, events_in

FUNCTION = CALCULATOR["tools"][0]["function"]
ROUTES = {"chat": "/v1/chat/completions", "messages": "/v1/messages", "responses": "/v1/responses"}
TOOLS = {
    "chat": CALCULATOR["tools"],
    "messages": [
        {key: FUNCTION[key] for key in ("name", "description")}
        | {"input_schema": FUNCTION["parameters"]}
    ],
    "responses": [{"type": "function"} | FUNCTION],
}


def body_for(api, messages, most=200, tools=False, **fields):
    """`messages` is a question, or a list that all three APIs can take."""
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    keys = ("input", "max_output_tokens") if api == "responses" else ("messages", "max_tokens")
    body = dict(zip(keys, (messages, most), strict=True))
    return body | ({"tools": TOOLS[api]} if tools else {}) | fields


def named_events(text):
    events = [json.loads(event) for event in events_in(text)]
    assert re.findall(r"^event: (.*)$", text, re.MULTILINE) == [event["type"] for event in events]
    return events


def joined_message(events):
    start, *middle, delta, stop = (event for event in events if event["type"] != "ping")
    assert [e["type"] for e in (start, delta, stop)] == [
        "message_start",
        "message_delta",
        "message_stop",
    ]
    blocks, partial = [], ""
    for event in middle:
        if event["type"] == "content_block_start":
            blocks.append(event["content_block"])
        elif event["type"] == "content_block_stop" and partial:
            blocks[-1]["input"], partial = json.loads(partial), ""
        for key, text in event.get("delta", {}).items():
            if key == "partial_json":
                partial += text
            elif key != "type":
                blocks[-1][key] += text
        assert event["index"] == len(blocks) - 1
    usage = start["message"]["usage"] | delta["usage"]
    return start["message"] | delta["delta"] | {"content": blocks, "usage": usage}


def joined_response(events):
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert events[0]["type"] == "response.created"
    response = events[-1]["response"]
    assert events[-1]["type"] == f"response.{response['status']}"
    done = [event["item"] for event in events if event["type"] == "response.output_item.done"]
    assert done == response["output"]
    for item in done:
        deltas = [e["delta"] for e in events if "delta" in e and e["item_id"] == item["id"]]
        assert "".join(deltas) == text_of(item)
    return response


def text_of(item):
    return (
        item["content"][0]["text"]
        if "content" in item
        else item.get("arguments", item.get("input"))
    )


def ask(server, api, body, streams=False, **options):
    status, text = server.request(body | {"stream": streams}, ROUTES[api], **options)
    assert status == 200, text
    if not streams:
        return json.loads(text)
    return (joined_message if api == "messages" else joined_response)(named_events(text))


def parts_of(api, answer):
    """The reasoning, the text, and each call's name and arguments."""
    if api == "chat":
        message = answer["choices"][0]["message"]
        calls = [call["function"] for call in message.get("tool_calls", [])]
        texts = [message.get("reasoning_content") or "", message["content"] or ""]
    elif api == "messages":
        blocks = answer["content"]
        texts = ["".join(b.get(key, "") for b in blocks) for key in ("thinking", "text")]
        calls = [b | {"arguments": json.dumps(b["input"])} for b in blocks if "input" in b]
    else:
        items = answer["output"]
        texts = [
            "".join(text_of(i) for i in items if i["type"] == t) for t in ("reasoning", "message")
        ]
        calls = [item for item in items if item["type"] == "function_call"]
    return *texts, [(call["name"], json.loads(call["arguments"])) for call in calls]


def counts_of(api, answer):
    """Tokens of the prompt, those of them that were cached, and tokens of the reply."""
    usage = answer["usage"]
    if api == "chat":
        return usage["prompt_tokens"], usage["prompt_cache_hit_tokens"], usage["completion_tokens"]
    if api == "messages":
        cached = usage["cache_read_input_tokens"]
        return usage["input_tokens"] + cached, cached, usage["output_tokens"]
    return (
        usage["input_tokens"],
        usage["input_tokens_details"]["cached_tokens"],
        usage["output_tokens"],
    )
