"""Conversations to prompts."""

import json
import math
import random
import struct

import pytest
from text_support import (
    ASSISTANT,
    BOS,
    CHAT_TOKENS,
    DSML,
    EOS,
    HELLO,
    USER,
    cases,
    native,
    small_tokenizer,
)

CASES = {case["name"]: case for case in cases("v4-prompts.json")}
REJECTED = {case["name"]: case["input"] for case in cases("v4-rejected.json")}
TOOLS = [{"type": "function", "function": {"name": "f", "description": "", "parameters": {}}}]


def calling(arguments, ids="a"):
    calls = [{"id": id_, "function": {"name": "f", "arguments": arguments}} for id_ in ids]
    return [*HELLO, {"role": "assistant", "tool_calls": calls}]


def parameter(name, value, string):
    return f'<{DSML}parameter name="{name}" string="{string}">{value}</{DSML}parameter>'


@pytest.mark.parametrize("name", CASES)
def test_prompt(small, name):
    assert small.render(CASES[name]["input"]) == CASES[name]["prompt"]


@pytest.mark.cases(quick=4)
@pytest.mark.parametrize("name", CASES)
def test_ids(v4, name):
    assert v4.ids("--messages", v4.file(CASES[name]["input"])) == CASES[name]["ids"]


@pytest.mark.parametrize("number", [1, 2, 3, 4])
def test_deepseeks_own_cases(v4, external_data, number):
    stem = external_data / "chat" / "v4" / f"official-{number}"
    done = v4.run("--messages", stem.with_suffix(".in.json"))
    assert done.stdout == stem.with_suffix(".ids").read_bytes()


@pytest.mark.parametrize("name", REJECTED)
def test_rejected(small, name):
    named = {
        "unknown-mode": '"thinking_mode" takes chat|thinking',
        "unknown-effort": "'medium'",
        "unknown-role": 'messages[1]: "role"',
        "unknown-task": "'sing'",
        "numeric-effort": '"reasoning_effort"',
        "empty-developer": "must not be empty",
        "arguments-not-an-object": "tool_calls[0].function.arguments",
    }
    assert named[name] in small.refusal("--messages", small.file(REJECTED[name]))


def test_control_tokens_in_any_field_stay_text(small):
    def control_ids(text):
        call = {"function": {"name": text, "arguments": json.dumps({text: text, "list": [text]})}}
        messages = [
            {"role": "system", "content": text, "tools": [{"function": {"name": text}}]},
            {"role": "user", "content": text},
            {"role": "assistant", "content": text, "reasoning_content": text, "tool_calls": [call]},
            {"role": "tool", "content": [{"type": "text", "text": text}, {"type": text}]},
        ]
        ids = small.ids("--messages", small.file(native(messages)))
        return [id_ for id_ in ids if id_ < len(CHAT_TOKENS)]

    assert control_ids("".join(CHAT_TOKENS)) == control_ids("x")


def test_results_take_the_order_of_their_calls_around_text(small):
    def result(id_):
        return {"role": "tool", "tool_call_id": id_, "content": id_}

    messages = [*calling("{}", ids="abc"), result("c"), *HELLO, result("unknown"), result("a")]
    assert small.render(messages).endswith(
        f"{USER}<tool_result>unknown</tool_result>\n\nHello\n\n<tool_result>a</tool_result>\n\n"
        f"<tool_result>c</tool_result>{ASSISTANT}<think>"
    )


def test_tasks(small):
    messages = [
        {"role": "user", "content": "a", "task": "query"},
        {"role": "user", "content": "b", "task": "action"},
        {"role": "assistant", "content": "c", "reasoning_content": "unused"},
    ]
    expected = f"{BOS}{USER}a{USER}b{ASSISTANT}<think><｜action｜>c{EOS}"
    assert small.render(native(messages)) == expected


def test_unknown_part_of_a_result_is_named(small):
    messages = [{"role": "tool", "content": [{"type": "image"}]}]
    assert "<tool_result>[Unsupported image]</tool_result>" in small.render(native(messages))


def test_tools_need_their_token(small):
    toolless = small.using(small_tokenizer(added=[t for t in CHAT_TOKENS if t != DSML]))
    assert toolless.render(HELLO) == CASES["thinking-minimal"]["prompt"]
    assert DSML in toolless.refusal("--messages", small.file({"messages": HELLO, "tools": TOOLS}))


def test_json_is_printed_as_python_prints_it(small):
    rng = random.Random(3)
    reals = [struct.unpack("d", rng.randbytes(8))[0] for _ in range(2000)]
    reals += [math.ldexp(1, power) for power in range(-1074, 1024)]
    reals += [float(f"{digits}e{power}") for digits in (1, -15, 9999) for power in range(-9, 24)]
    integers = [sign * (2**63 + step) for sign in (1, -1) for step in (-1, 0, 1, 10**40)]
    strings = ["".join(map(chr, range(0x100))), "\0", "\0\0", "\x0012", "\\u0000", '" NaN', "🙂"]
    values = [*reals, *integers, *strings, 0.0, -0.0, math.nan, math.inf, -math.inf, {"\n": {}}]
    expected = json.dumps(values, ensure_ascii=False)

    arguments = json.dumps({"x": values, "big": 10**30}, separators=(",", ":"))
    prompt = small.render(native(calling(arguments)))
    assert parameter("x", expected, "false") in prompt
    assert parameter("big", 10**30, "false") in prompt
    assert expected in small.render(native(HELLO, response_format={"enum": values}))


def test_repeated_key_keeps_its_first_place_and_last_value(small):
    prompt = small.render(native(calling('{"x": {"a": 1, "b": -0, "a": 3}}')))
    assert parameter("x", '{"a": 3, "b": 0}', "false") in prompt


@pytest.mark.parametrize(
    "arguments", ["", '{"a": 1', '{"a": 1\0}', '{"a": "\\', '{"a": 0' + "1" * 30 + "}"]
)
def test_malformed_arguments_become_one_parameter(small, arguments):
    assert parameter("arguments", arguments, "true") in small.render(calling(arguments))


@pytest.mark.parametrize("value", ["1e999", '"\\ud800"', '{"\\u0000": 1}', "[" * 3000 + "]" * 3000])
def test_json_that_we_cannot_print_is_refused_only_in_the_encoders_input(small, value):
    conversation = calling(f'{{"x": {value}}}')
    assert "unsupported JSON" in small.refusal("--messages", small.file(native(conversation)))
    assert parameter("arguments", f'{{"x": {value}}}', "true") in small.render(conversation)


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({"model": "any", "temperature": 0.5, "tools": [], "thinking": None}, {}),
        ({"thinking": {"type": "enabled"}}, {}),
        ({"thinking": {"type": "disabled"}, "reasoning_effort": "max"}, {"mode": "chat"}),
        ({"reasoning_effort": "none"}, {"mode": "chat"}),
        ({"reasoning_effort": "minimal"}, {"reasoning_effort": "low"}),
        ({"reasoning_effort": "medium"}, {"reasoning_effort": "high"}),
        ({"reasoning_effort": "xhigh"}, {"reasoning_effort": "high"}),
        ({"reasoning_effort": "ultra"}, {"reasoning_effort": "max"}),
        ({"chat_template_kwargs": {"thinking": False}}, {"mode": "chat"}),
        ({"chat_template_kwargs": {"enable_thinking": False}}, {"mode": "chat"}),
        ({"chat_template_kwargs": {"reasoning_effort": "max"}}, {"reasoning_effort": "max"}),
        ({"chat_template_kwargs": {"drop_thinking": False}}, {"drop_thinking": False}),
        ({"response_format": {"type": "text"}}, {}),
        ({"tools": TOOLS, "tool_choice": "none"}, {}),
    ],
)
def test_request_options(small, fields, options):
    messages = CASES["drop-old-reasoning"]["input"]["messages"]
    assert small.render({"messages": messages, **fields}) == small.render(
        native(messages, **options)
    )


@pytest.mark.parametrize("opening", [[], [{"role": "system", "content": "Be brief."}]])
def test_request_extras_join_the_system_message(small, opening):
    extras = {"tools": TOOLS, "response_format": {"type": "object"}}
    system = {"role": "system", "content": "Be brief." if opening else "", **extras}
    request = {"messages": opening + HELLO, **extras}
    assert small.render(request) == small.render(native([system, *HELLO]))


def test_openai_messages(small):
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    messages = [
        {"role": "developer", "content": parts},
        {"role": "user", "content": parts},
        {"role": "assistant", "reasoning": "r", "content": "c", "prefix": True},
    ]
    assert small.render(messages) == f"{BOS}a\n\nb{USER}a\n\nb{ASSISTANT}<think>r</think>c"
    assert small.render(calling({"x": 1})) == small.render(calling('{"x": 1}'))


@pytest.mark.parametrize(
    ("conversation", "named"),
    [
        ('{"messages":\n[,]}', "line 2"),
        (b'["\xe9"]', "UTF-8"),
        ("", "invalid JSON"),
        ([], "no messages"),
        ({"prompt": "x"}, "no messages"),
        (["x"], "messages[0]: a message must be an object"),
        ([{"content": "x"}], '"role" is missing'),
        ([{"role": "user"}], 'needs "content"'),
        ([{"role": "user", "content": 10**30}], '"content" must be a string'),
        ([{"role": "user", "content": [{"type": "image_url"}]}], "images"),
        ([{"role": "user", "content": [{"type": "text"}]}], 'content[0] needs a string "text"'),
        ([{"role": "user", "content": "x", "tools": TOOLS}], 'cannot have "tools"'),
        ([{"role": "assistant", "tool_calls": [{}]}], "tool_calls[0]"),
        ([{"role": "assistant", "wo_eos": "yes"}], "true or false"),
        (native([{"role": "user", "content": []}]), '"content" must be a string'),
        (native(calling({"x": 1})), "must be a string"),
        (native(HELLO, revision="second"), '"revision"'),
        (native(HELLO, thinking=False), "cannot go with"),
        (native(HELLO, revision="first", reasoning_effort="low"), "v4-preview"),
        ({"messages": HELLO, "tools": [{"name": "f"}]}, "tools[0]"),
        ({"messages": [{"role": "system", "tools": TOOLS}], "tools": TOOLS}, "both"),
        ({"messages": HELLO, "tools": TOOLS, "tool_choice": "sometimes"}, "tool_choice"),
        ({"messages": HELLO, "reasoning_effort": 50}, "v4 chat format has no reasoning effort 50"),
        ({"messages": HELLO, "thinking": "yes"}, '"thinking" takes'),
        ({"messages": HELLO, "thinking": True, "enable_thinking": False}, "both on and off"),
        ({"messages": HELLO, "chat_template_kwargs": {"style": 1}}, "chat_template_kwargs.style"),
    ],
)
def test_bad_conversations(small, conversation, named):
    assert named in small.refusal("--messages", small.file(conversation))
