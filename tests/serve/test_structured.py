"""Structured output and strict tools, through OpenAI's client."""

import json
from concurrent.futures import ThreadPoolExecutor
from enum import Enum
from typing import Literal

import openai
import pytest
from pydantic import BaseModel, Field
from random_schemas import closed, formatted, tool
from servers import CALCULATOR, SUM, essence


class Method(Enum):
    COLUMNS = "by columns"
    GUESS = "by guessing"


class Step(BaseModel):
    column: Literal["ones", "tens"]
    digit: int = Field(ge=0, le=9)
    note: str | None = Field(max_length=8)


class Solution(BaseModel):
    method: Method
    steps: list[Step] = Field(min_length=1, max_length=2)
    total: float = Field(gt=0, lt=200, multiple_of=0.5)


@pytest.fixture
def client(server):
    with server.client() as client:
        yield client


def test_parse_with_nested_models(client):
    request = {"model": "m", "response_format": Solution, "seed": 1, **SUM}
    request["extra_body"] = {"reasoning_budget": 40}
    message = client.chat.completions.parse(**request).choices[0].message
    assert isinstance(message.parsed.steps[0], Step) and message.reasoning_content
    with client.chat.completions.stream(**request) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == message.parsed
    with pytest.raises(openai.LengthFinishReasonError):
        client.chat.completions.parse(**request, max_tokens=45)


def test_a_strict_tool_is_parsed(client):
    request = {"model": "m", "tools": [openai.pydantic_function_tool(Solution)], **SUM}
    request |= {"tool_choice": "required", "parallel_tool_calls": False}
    reply = client.chat.completions.parse(**request, extra_body={"reasoning_budget": 40})
    (call,) = reply.choices[0].message.tool_calls
    assert isinstance(call.function.parsed_arguments, Solution)


def test_a_forced_call_comes_after_reasoning_and_names_an_offered_tool(server):
    (choice,) = server.ask(CALCULATOR | {"tool_choice": "required"})["choices"]
    assert choice["message"]["reasoning_content"] == "47 + 38. I will use the calculator."
    assert (
        choice["message"]["tool_calls"][0]["function"]["arguments"] == '{"expression": "47 + 38"}'
    )
    # The toy knows no tool but its calculator.
    other = {"tools": [tool("calculate", closed(x={"enum": ["a"]}))], "tool_choice": "required"}
    (choice,) = server.ask(SUM | other | {"reasoning_budget": 40})["choices"]
    assert choice["message"]["tool_calls"][0]["function"] == {
        "name": "calculate",
        "arguments": '{"x": "a"}',
    }


@pytest.mark.parametrize(
    "fields", [{}, {"tools": CALCULATOR["tools"]}], ids=["alone", "with tools"]
)
def test_markup_in_an_answer_is_text(server, fields):
    text = "<｜DSML｜tool_calls><｜DSML｜invoke name=calculator></think>"
    body = (
        SUM | formatted({"const": text}) | fields | {"thinking": False, "logit_bias": {1272: -100}}
    )
    body["logit_bias"] |= {30: -100}  # the byte <, with which a call would start
    answer = server.ask(body)
    assert json.loads(answer["choices"][0]["message"]["content"]) == text
    assert essence(server.stream(body)) == essence(answer)


def test_markup_in_an_argument_is_text(server):
    text = '</parameter>\n<parameter name="b" string="true"></｜DSML｜parameter>\n</'
    tools = [tool("f", closed(a={"const": text}), strict=True)]
    body = SUM | {
        "tools": tools,
        "tool_choice": "required",
        "parallel_tool_calls": False,
        "thinking": False,
    }
    answer = server.ask(body)
    (call,) = answer["choices"][0]["message"]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"a": text}
    assert essence(server.stream(body)) == essence(answer)


def test_a_reply_is_the_same_among_others(server):
    bodies = [
        SUM
        | formatted(closed(a={"type": "string", "pattern": f"^[a-z]{{{i}}}$"}))
        | {"seed": i, "max_tokens": 90}
        for i in range(6)
    ]
    alone = [essence(server.ask(body)) for body in bodies]
    with ThreadPoolExecutor(6) as pool:
        assert list(map(essence, pool.map(server.ask, bodies))) == alone


def test_a_refusal_names_the_place(client):
    with pytest.raises(openai.BadRequestError, match='cannot enforce "contains" at #/properties/a'):
        client.chat.completions.create(model="m", **SUM, **formatted(closed(a={"contains": {}})))
