"""Where V4.1's chat format departs from V4's, and how a model gets it."""

import json

import pytest
from harness import TINY_V41
from text_support import (
    ASSISTANT,
    BOS,
    DSML,
    EOS,
    HELLO,
    IMAGE,
    SYSTEM,
    USER,
    V41_TOKENS,
    cases,
    native,
    small_tokenizer,
)

CASES = {case["name"]: case for case in cases("v41-prompts.json")}
REJECTED = {case["name"]: case["input"] for case in cases("v41-rejected.json")}
THINKING = CASES["thinking-minimal"]["prompt"]
PICTURE = {"type": "image_url", "image_url": {"url": "a.png"}}


def calling(arguments="{}", beside=None, **function):
    call = {"namespace": beside, "function": {"name": "f", "arguments": arguments} | function}
    return [*HELLO, {"role": "assistant", "reasoning_content": "Why.", "tool_calls": [call]}]


def offering(beside=None, **function):
    return {"messages": HELLO, "tools": [{"namespace": beside, "function": function}]}


@pytest.mark.parametrize("name", CASES)
def test_prompt(small_v41, name):
    assert small_v41.render(CASES[name]["input"]) == CASES[name]["prompt"]


@pytest.mark.cases(quick=4)
@pytest.mark.parametrize("name", CASES)
def test_ids(v41, name):
    assert v41.ids("--messages", v41.file(CASES[name]["input"])) == CASES[name]["ids"]


@pytest.mark.parametrize("number", [1, 2, 3, 4, 5])
def test_deepseeks_own_cases(v41, external_data, number):
    stem = external_data / "chat" / "v41" / f"official-{number}"
    done = v41.run("--messages", stem.with_suffix(".in.json"))
    assert done.stdout == stem.with_suffix(".ids").read_bytes()


@pytest.mark.parametrize("name", REJECTED)
def test_rejected(small_v41, name):
    named = {
        "unknown-mode": '"thinking_mode" takes chat|thinking',
        "unknown-effort": "'medium'",
        "unknown-role": 'messages[1]: "role"',
        "unknown-task": "'sing'",
        "effort-0": "from 1 to 100",
        "effort-101": "from 1 to 100",
        "effort-fraction": "whole number",
        "developer-role": "no role developer",
        "image-token-in-text": "text only",
        "conflicting-namespace": "tool_calls[0]: the name 'p::f' conflicts with the namespace 'q'",
    }
    assert named[name] in small_v41.refusal("--messages", small_v41.file(REJECTED[name]))


@pytest.mark.parametrize(
    ("model_type", "flags", "is_v41"),
    [
        ("deepseek_v41", [], True),
        ("deepseek_v4", [], False),
        ("llama", [], True),
        ("deepseek_v41", ["--chat-format", "v4"], False),
        ("deepseek_v4", ["--chat-format", "v41"], True),
    ],
)
def test_flag_beats_config_beats_tokenizer(small, model_type, flags, is_v41):
    (small.model / "tokenizer.json").write_text(json.dumps(small_tokenizer(added=V41_TOKENS)))
    (small.model / "config.json").write_text(json.dumps({"model_type": model_type}))
    expected = THINKING if is_v41 else f"{BOS}{USER}Hello{ASSISTANT}<think>"
    assert small.text("-p", "Hello", *flags) == expected


def test_a_v41_model_never_falls_back_to_v4(small):
    tiny = small.using(TINY_V41)
    assert SYSTEM in tiny.refusal("-p", "Hello")
    assert tiny.text("-p", "Hello", "-rea", "off") == CASES["chat-minimal"]["prompt"]


def test_v4s_encoder_script_is_not_consulted(small_v41):
    (small_v41.folder / "encoding").mkdir()
    small_v41.file("", "encoding/encoding_dsv4.py")
    assert small_v41.text("-p", "Hello") == THINKING


@pytest.mark.parametrize(
    ("effort", "number"), [(1, 1), ("42", 42), (100, 100), ("minimal", 50), ("ultra", 100)]
)
def test_effort_by_flag_and_field(small_v41, effort, number):
    expected = THINKING.replace("75", str(number))
    field = {"reasoning_effort": effort}
    assert small_v41.text("-p", "Hello", "--reasoning-effort", str(effort)) == expected
    assert small_v41.render({"messages": HELLO, **field}) == expected
    assert small_v41.render({"messages": HELLO, "chat_template_kwargs": field}) == expected


def test_openais_developer_is_a_system_message(small_v41):
    messages = [*HELLO, {"role": "developer", "content": "b"}]
    expected = f"{BOS}{SYSTEM}a{USER}Hello{SYSTEM}b{ASSISTANT}</think>"
    assert small_v41.render(messages, "-sys", "a", "-rea", "off") == expected


def test_text_among_results_starts_a_new_turn(small_v41):
    result = {"role": "tool", "content": "r"}
    assert "<think>Why.</think>" in small_v41.render(native([*calling(), result, result]))
    assert "Why." not in small_v41.render(native([*calling(), result, *HELLO, result]))


def test_a_typed_system_token_stays_text(small_v41):
    assert small_v41.ids("-p", SYSTEM, "-sys", SYSTEM).count(V41_TOKENS.index(SYSTEM)) == 1


@pytest.mark.parametrize(
    ("arguments", "string", "value"),
    [
        ("[1,2]", "true", "[1,2]"),
        ('"plain"', "true", '"plain"'),
        ('"[1]"', "true", '"[1]"'),
        (json.dumps(json.dumps("{}")), "true", json.dumps(json.dumps("{}"))),
        ([1, 2], "false", "[1, 2]"),
        (None, "false", "null"),
    ],
)
def test_arguments_that_are_no_object_become_one_parameter(small_v41, arguments, string, value):
    parameter = f'<{DSML} parameter name="arguments" string="{string}">{value}</{DSML} parameter>'
    assert parameter in small_v41.render(calling(arguments))


@pytest.mark.parametrize(
    ("request_", "shown"),
    [
        (offering("a", name="f"), {"name": "a::f"}),
        (offering(namespace="a", strict=True, name="f"), {"strict": True, "name": "a::f"}),
        (offering("a", namespace="a", name="a::f"), {"name": "a::f"}),
        (offering("", name="f"), {"name": "f"}),
        (offering({"name": "a", "description": ""}, name="f"), {"name": "a::f"}),
        (
            offering({"name": "a", "description": "A."}, name="f", parameters={}),
            {"name": "a::f", "parameters": {}, "description": "A.\n"},
        ),
    ],
)
def test_tools_in_namespaces(small_v41, request_, shown):
    assert f"Schemas\n\n{json.dumps(shown)}\n\n" in small_v41.render(native(**request_))
    assert f'Schemas\n\n{{"name": "{shown["name"]}", ' in small_v41.render(request_)


def test_a_calls_namespace_may_be_inside_its_function(small_v41):
    assert f'<{DSML} invoke name="a::f">' in small_v41.render(calling(namespace="a"))


def test_the_image_token_stays_text_in_flags(small_v41):
    assert V41_TOKENS.index(IMAGE) not in small_v41.ids("-p", IMAGE, "-sys", IMAGE)
    encoder_input = ["--messages", small_v41.file(native(HELLO))]
    assert "system prompt: its text holds" in small_v41.refusal(*encoder_input, "-sys", IMAGE)


def test_the_encoders_images_are_shown_as_their_token(small_v41):
    messages = [{"role": "assistant", "content": [PICTURE, {"type": "audio"}, {"type": "image"}]}]
    expected = f"{BOS}{IMAGE}\n\n[Unsupported audio]\n\n{IMAGE}{EOS}"
    assert small_v41.render(native(messages, "chat")) == expected


@pytest.mark.parametrize(
    ("conversation", "named"),
    [
        ([{"role": "user", "content": [PICTURE]}], "text only"),
        (native([{"role": "tool", "content": [{"type": "text", "text": IMAGE}]}]), "image token"),
        (native([{"role": "assistant", "reasoning_content": IMAGE}]), "image token"),
        (native(HELLO, revision="first"), '"revision" has no meaning'),
        (native(HELLO, "chat", reasoning_effort=0), "from 1 to 100"),
        ({"messages": HELLO, "reasoning_effort": True}, "whole number"),
        ({"messages": HELLO, "reasoning_effort": 2**32 + 5}, "whole number"),
        (
            {
                "messages": HELLO,
                "reasoning_effort": 5,
                "chat_template_kwargs": {"reasoning_effort": 6},
            },
            "two reasoning efforts",
        ),
        (native([{"role": "assistant", "tool_calls": [{"function": {"name": "f"}}]}]), "arguments"),
        (native(calling(name="a::b::c")), "holds :: twice"),
        (calling(beside={"name": "a"}), '"namespace" must be a string'),
        (calling(beside="a", namespace="b"), "two namespaces"),
        (offering("a"), 'tools[0]: its "function" needs a "name"'),
        (offering("a::b", name="f"), "must not hold ::"),
        (offering("a", name="ab::f"), "conflicts"),
        (offering({}, name="f"), 'an object with a string "name"'),
        (offering({"name": "a", "description": 1}, name="f"), 'namespace\'s "description"'),
        (offering({"name": "a", "description": "A."}, name="f", description=1), "function's"),
    ],
)
def test_bad_conversations(small_v41, conversation, named):
    assert named in small_v41.refusal("--messages", small_v41.file(conversation))
