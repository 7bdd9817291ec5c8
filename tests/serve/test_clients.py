"""Agent libraries and the official clients, at their defaults, call a tool through the toy."""

import asyncio
import json

import agents
import anthropic
import openai
import pydantic_ai
import pytest
from apis import TOOLS

pytestmark = pytest.mark.parametrize("streams", [False, True])
QUESTION = "What is 47 + 38?"
MODEL = "deepseek-v4"


@pytest.fixture(autouse=True)
def environment(server, monkeypatch):
    """All that the manual has a user set."""
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url.removesuffix("/v1"))
    for name in "OPENAI_API_KEY", "ANTHROPIC_API_KEY":
        monkeypatch.setenv(name, "none")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    agents.set_tracing_disabled(True)  # traces would go to OpenAI


@pytest.fixture(scope="module")
def loop():
    """The libraries keep their connections between tests."""
    with asyncio.Runner() as runner:
        yield runner


@pytest.fixture
def calculator():
    def calculator(expression: str) -> str:
        """Evaluate an arithmetic expression."""
        calls.append(expression)
        return "85"

    calls = []
    yield calculator
    assert calls == ["47 + 38"]


def test_anthropic(calculator, streams):
    messages = [{"role": "user", "content": QUESTION}]

    def turn():
        request = {
            "model": MODEL,
            "max_tokens": 1024,
            "tools": TOOLS["messages"],
            "messages": messages,
        }
        if not streams:
            return client.messages.create(**request)
        with client.messages.stream(**request) as stream:
            return stream.get_final_message()

    with anthropic.Anthropic() as client:
        first = turn()
        call = first.content[-1]
        result = {
            "type": "tool_result",
            "tool_use_id": call.id,
            "content": calculator(**call.input),
        }
        messages += [
            {"role": "assistant", "content": first.content},
            {"role": "user", "content": [result]},
        ]
        second = turn()
    assert "85" in second.content[-1].text and second.stop_reason == "end_turn"
    assert second.usage.cache_read_input_tokens >= first.usage.input_tokens


def test_openai(calculator, streams):
    def turn(**request):
        if not streams:
            return client.responses.create(model=MODEL, tools=TOOLS["responses"], **request)
        with client.responses.stream(model=MODEL, tools=TOOLS["responses"], **request) as stream:
            return stream.get_final_response()

    with openai.OpenAI() as client:
        first = turn(input=QUESTION)
        openai.types.responses.Response.model_validate(first.to_dict(warnings=False))
        call = first.output[-1]
        output = calculator(**json.loads(call.arguments))
        result = {"type": "function_call_output", "call_id": call.call_id, "output": output}
        assert "85" in turn(input=[result], previous_response_id=first.id).output_text


def test_openai_agents(loop, calculator, streams):
    agent = agents.Agent(name="sums", model=MODEL, tools=[agents.function_tool(calculator)])

    async def run():
        if not streams:
            return await agents.Runner.run(agent, QUESTION)
        result = agents.Runner.run_streamed(agent, QUESTION)
        async for _ in result.stream_events():
            pass
        return result

    assert "85" in loop.run(run()).final_output


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_pydantic_ai(loop, calculator, streams, provider):
    agent = pydantic_ai.Agent(f"{provider}:{MODEL}", tools=[calculator])

    async def run():
        if not streams:
            return (await agent.run(QUESTION)).output
        async with agent.run_stream(QUESTION) as result:
            return await result.get_output()

    assert "85" in loop.run(run())
