"""The part of V4's chat format that the toy's chats use. The strings are DeepSeek's."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

BOS = "<｜begin▁of▁sentence｜>"
EOS = "<｜end▁of▁sentence｜>"
PAD = "<｜▁pad▁｜>"
USER = "<｜User｜>"
ASSISTANT = "<｜Assistant｜>"
THINK = "<think>"
THINK_END = "</think>"
DSML = "｜DSML｜"
REMINDER = "<｜latest_reminder｜>"
TASKS = [
    f"<｜{task}｜>" for task in ("action", "query", "authority", "domain", "title", "read_url")
]

SPECIAL_TOKENS = [BOS, EOS, PAD]
CONTROL_TOKENS = [USER, ASSISTANT, THINK, THINK_END, DSML, REMINDER, *TASKS]

TOOLS_HEAD = f"""\
## Tools

You have access to a set of tools to help answer the user's question. You can invoke tools by \
writing a "<{DSML}tool_calls>" block like the following:

<{DSML}tool_calls>
<{DSML}invoke name="$TOOL_NAME">
<{DSML}parameter name="$PARAMETER_NAME" string="true|false">$PARAMETER_VALUE</{DSML}parameter>
...
</{DSML}invoke>
<{DSML}invoke name="$TOOL_NAME2">
...
</{DSML}invoke>
</{DSML}tool_calls>

String parameters should be specified as is and set `string="true"`. For all other types \
(numbers, booleans, arrays, objects), pass the value in JSON format and set `string="false"`.

If thinking_mode is enabled (triggered by {THINK}), you MUST output your complete reasoning \
inside {THINK}...{THINK_END} BEFORE any tool calls or final response.

Otherwise, output directly after {THINK_END} with tool calls or final response.

### Available Tool Schemas

"""
TOOLS_TAIL = """

You MUST strictly follow the above defined tool name and parameter schemas to invoke tool calls.
"""


@dataclass(frozen=True)
class Turn:
    """A user's message or a tool's result, and the reply to it."""

    prompt: str
    reasoning: str
    answer: str


@dataclass(frozen=True)
class Chat:
    turns: Sequence[Turn]
    thinking: bool
    system: str = ""
    tool: Mapping[str, object] | None = None


@dataclass(frozen=True)
class Span:
    text: str
    generated: bool  # the model writes this text, from exactly the context before it


def tool_call(name: str, parameter: str, value: str) -> str:
    return (
        f"\n\n<{DSML}tool_calls>\n"
        f'<{DSML}invoke name="{name}">\n'
        f'<{DSML}parameter name="{parameter}" string="true">{value}</{DSML}parameter>\n'
        f"</{DSML}invoke>\n"
        f"</{DSML}tool_calls>"
    )


def tool_result(content: str) -> str:
    return f"<tool_result>{content}</tool_result>"


def render(chat: Chat) -> list[Span]:
    """The chat's text. Spans meet at added tokens, so each can be tokenized by itself."""
    opening = BOS + chat.system
    if chat.tool:
        opening += "\n\n" + TOOLS_HEAD + json.dumps(chat.tool) + TOOLS_TAIL
    spans = [Span(opening, generated=False)]
    for number, turn in enumerate(chat.turns, 1):
        # The format drops the reasoning of earlier turns unless there are tools.
        reasons = chat.thinking and (number == len(chat.turns) or chat.tool is not None)
        prompt = USER + turn.prompt + ASSISTANT + (THINK if reasons else THINK_END)
        reply = (turn.reasoning + THINK_END if reasons else "") + turn.answer + EOS
        spans += [Span(prompt, generated=False), Span(reply, reasons or not chat.thinking)]
    return spans
