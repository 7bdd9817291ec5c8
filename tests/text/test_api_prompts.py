"""A request of any API gives the prompt of DeepSeek's serving library, `deepseek-recipe`."""

import json

import deepseek_recipe as recipe
import pytest
from random_agent_requests import Messages, Responses
from random_requests import PICTURE, Requests
from text_support import ASSISTANT, BOS, EOS, HELLO, IMAGE, USER, V41_TOKENS, cases, native

RECIPES = {
    "v4": ("DeepSeek-V4-Pro", recipe.DeepseekV4Encoding()),
    "v41": ("DeepSeek-V4.1-Flash", recipe.DeepseekV41Encoding()),
}
APIS = {
    "chat": (Requests, recipe.ChatCompletionRequest),
    "messages": (Messages, recipe.MessagesRequest),
    "responses": (Responses, recipe.ResponsesRequest),
}
REPORTS = {case["name"]: case for case in cases("../reports/prompts.json")}
TOOLS = [{"type": "function", "function": {"name": "f"}}]
BEGUN = {"role": "assistant", "reasoning_content": "r", "content": "c"}


def with_low_effort(body, api):
    """In V4 no effort means no opening paragraph, which the library gives for "low"."""
    if api == "chat":
        effort = body.get("reasoning_effort")
        is_unsaid = effort is None or (effort == "none" and "thinking" in body)
        return body | ({"reasoning_effort": "low"} if is_unsaid else {})
    return {"output_config" if api == "messages" else "reasoning": {"effort": "low"}} | body


def expected(body, api, chat_format):
    """The library's prompt, and the control tokens in it, but for the manual's differences."""
    model, encoding = RECIPES[chat_format]
    body = (with_low_effort(body, api) if chat_format == "v4" else body) | {"model": model}
    request = APIS[api][1](json.dumps(body)).convert(recipe.ConversionOptions())
    rendered = encoding.render_conversation(request.conversation)
    prompt, image = rendered.prompt, recipe.SpecialToken.Image.default_str()
    controls = [prompt[start:end] for start, end in rendered.special_ranges]
    return prompt.replace(image, "[Unsupported Image]"), [c for c in controls if c != image]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("chat_format", RECIPES)
@pytest.mark.parametrize(
    "seeds",
    [range(100), pytest.param(range(100, 2000), marks=pytest.mark.release)],
    ids=["few", "many"],
)
def test_random_requests(small_v41, api, chat_format, seeds):
    reference = small_v41.reference()
    for seed in seeds:
        body = APIS[api][0](seed).request()
        prompt, controls = expected(body, api, chat_format)
        flags = ["--api", api, "--chat-format", chat_format]
        ids = small_v41.ids("--messages", small_v41.file(body), *flags)
        assert reference.decode(ids, skip_special_tokens=False) == prompt, seed
        assert [V41_TOKENS[id_] for id_ in ids if id_ < len(V41_TOKENS)] == controls, seed


def test_tools_that_a_search_has_found(small_v41):
    def tool(name):
        return {
            "type": "function",
            "name": name,
            "description": "d",
            "parameters": {"type": "object"},
        }

    found = [
        tool("b"),
        {"type": "namespace", "name": "n", "description": "e", "tools": [tool("c")]},
    ]
    search = {"call_id": "c", "execution": "client"}
    body = {
        "tools": [tool("a"), tool("") | {"type": "tool_search", "execution": "client"}],
        "input": [
            *HELLO,
            search | {"type": "tool_search_call", "arguments": {"query": "x"}},
            search | {"type": "tool_search_output", "status": "completed", "tools": found},
        ],
    }
    for chat_format in RECIPES:
        prompt = small_v41.render(body, "--api", "responses", "--chat-format", chat_format)
        assert prompt == expected(body, "responses", chat_format)[0]


@pytest.mark.parametrize("name", REPORTS)
def test_reports(small_v41, name):
    case = REPORTS[name]
    assert small_v41.render(case["request"], "--chat-format", case["chat_format"]) == case["prompt"]


@pytest.mark.parametrize(
    "schema",
    [
        {"enum": [1, "a"], "title": "T"},
        {"type": "object", "additionalProperties": {"type": "string"}},
        {"type": "object", "properties": {"a": {"type": "null"}}, "required": []},
        {"type": ["array", "null"], "items": {"type": "string"}},
    ],
)
def test_what_strict_mode_cannot_say_is_shown_as_given(small, schema):
    parameters = {"type": "object", "properties": {"p": schema}}
    tool = {"function": {"name": "f", "strict": True, "parameters": parameters}}
    assert f'"p": {json.dumps(schema)}' in small.render({"messages": HELLO, "tools": [tool]})


@pytest.mark.parametrize("key", ["$defs", "definitions"])
def test_a_strict_tool_keeps_the_definitions_that_it_refers_to(small, key):
    definitions = {key: {"d": {"type": "string"}}}
    parameters = {"type": "object", "properties": {"p": {"$ref": f"#/{key}/d"}}} | definitions
    tool = {"function": {"name": "f", "strict": True, "parameters": parameters}}
    assert json.dumps(definitions)[1:] in small.render({"messages": HELLO, "tools": [tool]})


def test_only_a_new_question_is_refused_for_its_image(small_v41):
    question = {"role": "user", "content": [PICTURE, {"type": "input_audio"}]}
    assert "text only" in small_v41.refusal("--messages", small_v41.file([*HELLO, BEGUN, question]))
    for messages in [question, BEGUN, *HELLO], [*HELLO, {"role": "tool"}, question]:
        prompt = small_v41.render(messages)
        assert "[Unsupported Image]\n\n[Unsupported input_audio]" in prompt and IMAGE not in prompt


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({"enable_thinking": False}, {"mode": "chat"}),
        ({"enable_thinking": True}, {}),
        ({"reasoning": {"enabled": False}}, {"mode": "chat"}),
        ({"reasoning": {"effort": "none"}}, {"mode": "chat"}),
        ({"reasoning": {"effort": "max", "summary": "auto"}}, {"reasoning_effort": "max"}),
        ({"reasoning": {"enabled": True, "max_tokens": None}}, {}),
    ],
)
def test_other_servers_switches_for_thinking(small, fields, options):
    assert small.render({"messages": HELLO, **fields}) == small.render(native(HELLO, **options))


@pytest.mark.parametrize(
    ("last", "fields", "ending"),
    [
        ([BEGUN], {"continue_final_message": True}, f"{ASSISTANT}<think>r</think>c"),
        (
            [BEGUN | {"content": ""}],
            {"continue_final_message": True, "add_generation_prompt": False},
            f"{ASSISTANT}<think>r",
        ),
        ([], {"continue_final_message": True}, ""),
        ([], {"add_generation_prompt": False}, ""),
        ([BEGUN], {"add_generation_prompt": False}, f"{ASSISTANT}</think>c{EOS}"),
        (
            [],
            {"continue_final_message": False, "add_generation_prompt": True},
            f"{ASSISTANT}<think>",
        ),
    ],
)
def test_how_the_prompt_ends(small, last, fields, ending):
    assert small.render({"messages": HELLO + last, **fields}) == f"{BOS}{USER}Hello{ending}"


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"continue_final_message": True, "add_generation_prompt": True}, "cannot both be true"),
        ({"continue_final_message": 1}, "true or false"),
        ({"continue_final_message": True, "messages": [{"role": "system"}]}, "at the end"),
        ({"add_generation_prompt": False, "tools": TOOLS, "tool_choice": "required"}, "new reply"),
        ({"enable_thinking": True, "reasoning": {"enabled": False}}, "both on and off"),
        ({"reasoning": {"effort": "low"}, "reasoning_effort": "max"}, "two reasoning efforts"),
        ({"reasoning": {"depth": 3}}, "reasoning.depth"),
        ({"reasoning": "high"}, "must be an object"),
        ({"thinking_mode": "chat", "enable_thinking": True}, 'cannot go with "enable_thinking"'),
    ],
)
def test_bad_fields(small, fields, named):
    assert named in small.refusal("--messages", small.file({"messages": HELLO} | fields))
