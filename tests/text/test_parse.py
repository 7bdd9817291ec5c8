"""`dsv4 parse`: from a model's raw text to an OpenAI choice."""

import json
import subprocess

import pytest
from text_support import ASSISTANT, DSML, EOS, HELLO, cases

REPORTS = {case["name"]: case for case in cases("../reports/replies.json")}
OPEN, CLOSE = f"\n\n<{DSML}tool_calls>\n", f"\n</{DSML}tool_calls>"
END_VALUE, END_CALL = f"</{DSML}parameter>", f"\n</{DSML}invoke>"


def call(name="f"):
    return f'<{DSML}invoke name="{name}">\n'


def value(key, text, string="true"):
    return f'<{DSML}parameter name="{key}" string="{string}">{text}'


def block(*bodies):
    return OPEN + "\n".join(call() + body + END_CALL for body in bodies) + CLOSE


A, B = value("a", "x") + END_VALUE, value("b", "2", "false") + END_VALUE


def run(tokenize, *flags, stdin=b""):
    command = [tokenize.program, "parse", "-m", tokenize.model, *flags]
    return subprocess.run(command, input=stdin, capture_output=True, timeout=120)


def parse(tokenize, text, *flags):
    done = run(tokenize, "-f", "-", *flags, stdin=text.encode())
    assert (done.returncode, done.stderr) == (0, b"")
    return json.loads(done.stdout)


def plain(message):
    """In the layout of the recorded cases."""
    calls = [{k: v for k, v in c.items() if k != "id"} for c in message.get("tool_calls", [])]
    texts = {key: message.get(key) or "" for key in ("content", "reasoning_content")}
    return {"role": message["role"], "tool_calls": calls} | texts


def essence(choice):
    message = plain(choice["message"])
    arguments = [call["function"]["arguments"] for call in message["tool_calls"]]
    return message["content"], arguments, choice["finish_reason"]


def in_dialect(text, chat_format):
    if chat_format == "v4":
        return text
    return text.replace(DSML + "tool_calls", DSML + "calls").replace(DSML, DSML + " ")


@pytest.mark.parametrize("chat_format", ["v4", "v41"])
def test_well_formed_replies_as_deepseeks_parsers_read_them(small, chat_format):
    for case in cases(f"{chat_format}-replies.json"):
        if "message" in case:
            thinks = "on" if case["thinking_mode"] == "thinking" else "off"
            choice = parse(small, case["text"], "-rea", thinks, "--chat-format", chat_format)
            assert plain(choice["message"]) == case["message"], case["name"]


@pytest.mark.parametrize("chat_format", ["v4", "v41"])
@pytest.mark.parametrize("name", REPORTS)
def test_reports(small, name, chat_format):
    case = REPORTS[name]
    choice = parse(small, in_dialect(case["text"], chat_format), "--chat-format", chat_format)
    assert plain(choice["message"]) == case["message"]
    assert choice["finish_reason"] == case["finish_reason"]


CLEAR = {
    "no value closer": (block(value("a", "x") + "\n" + B), "", ['{"a": "x", "b": 2}']),
    "first call unclosed": (block(A + "\n" + call("g") + B), "", ['{"a": "x"}', '{"b": 2}']),
    "closed by its key": (block(value("a", "x</a>\n") + B), "", ['{"a": "x", "b": 2}']),
    "no token in two tags": (
        block(value("a", 'x</parameter>\n<parameter name="b" string="false">2') + END_VALUE),
        "",
        ['{"a": "x", "b": 2}'],
    ),
    "plain tags": (
        OPEN + '<invoke name="f">\n<parameter name="a">x</parameter>\n</invoke>\n</tool_calls>',
        "",
        ['{"a": "x"}'],
    ),
    "opener without the token": ("a" + block(A).replace(DSML, "", 1), "a", ['{"a": "x"}']),
    "that opener as text": ("a\n<calls>\nb" + block(""), "a\n<calls>\nb", ["{}"]),
    "doubled brackets": (block(A).replace(">\n", ">>\n") + ">", "", ['{"a": "x"}']),
    "ascii bars": ("Hi." + block(A).replace("｜", "|"), "Hi.", ['{"a": "x"}']),
    "no type": (block(B.replace(' string="false"', "")), "", ['{"b": 2}']),
    "json body": (block('{"a": [1]}'), "", ['{"a": [1]}']),
    "same value twice": (block(A + "\n" + A), "", ['{"a": "x"}']),
    "opener twice": (block(call() + A), "", ['{"a": "x"}']),
    "two blocks": ("a" + block(A) + "\nb" + block(B), "a\nb", ['{"a": "x"}', '{"b": 2}']),
    "no closers, then text": (OPEN + call() + A + "\nDone.", "\nDone.", ['{"a": "x"}']),
    "xml in a value": (
        block(value("a", "<invoke>\n</parameter>\n</think>") + END_VALUE),
        "",
        [r'{"a": "<invoke>\n</parameter>\n</think>"}'],
    ),
    "control tokens": (f"<think>a{ASSISTANT}b" + block(""), "ab", ["{}"]),
}


@pytest.mark.parametrize("name", CLEAR)
def test_a_clear_call_is_recovered(small, name):
    text, content, arguments = CLEAR[name]
    assert essence(parse(small, text + EOS, "-rea", "off")) == (content, arguments, "tool_calls")


UNCLEAR = {
    "two values": (block(A + "\n" + value("a", "y") + END_VALUE), '{"a": "x"'),
    "closer in a value": (block(A + " more" + END_VALUE), '{"a": "x"'),
    "call closer in a value": (block(value("a", f"x{END_CALL} y") + END_VALUE), '{"a": "x"'),
    "token in a value": (block(value("a", f"x {DSML} y") + END_VALUE), '{"a": "x '),
    "call in a value": (block(value("a", "x" + block(B)) + END_VALUE), r'{"a": "x\n'),
    "no key": (block(f'<{DSML}parameter string="true">x{END_VALUE}'), "{"),
    "garbled key": (block(A.replace('name="', "name")), "{"),
    "no parameter tags": (block("<a>x</a>"), "{"),
    "arguments as attributes": (OPEN + f'<{DSML}invoke name="f" a="x"/>' + CLOSE, "{"),
    "ends in a value": (OPEN + call() + value("a", "x"), '{"a": "x'),
}


@pytest.mark.parametrize("name", UNCLEAR)
def test_unclear_arguments_are_left_unfinished(small, name):
    text, arguments = UNCLEAR[name]
    assert essence(parse(small, text + EOS, "-rea", "off")) == ("", [arguments], "stop")


@pytest.mark.parametrize(
    ("text", "content", "arguments"),
    [
        ("a <", "a <", []),
        ("a\n\n<", "a", []),
        ("a\n<div", "a\n<div", []),
        ("a" + OPEN + f'<{DSML}invoke name="li', "a", []),
        (OPEN + call(), "", ["{"]),
        (OPEN + call() + value("a", "x</"), "", ['{"a": "x']),
        (OPEN + call() + A, "", ['{"a": "x"']),
        (OPEN + call() + A + END_CALL, "", ['{"a": "x"}']),
        (block(A) + "\nSo", "\nSo", ['{"a": "x"}']),
    ],
)
def test_text_without_the_end_token_was_cut_off(small, text, content, arguments):
    assert essence(parse(small, text, "-rea", "off")) == (content, arguments, "length")


def test_reasoning_may_speak_of_the_markup(small):
    reasoning = f"I open with{OPEN}and close with {END_VALUE}\n\n"
    message = parse(small, f"{reasoning}</think>a{EOS}")["message"]
    assert message == {"role": "assistant", "content": "a", "reasoning_content": reasoning}


def test_a_control_token_that_is_spelt_out_is_text(small):
    ids = small.raw("a<") + small.raw(f"/think>b</think>{EOS}")
    done = run(small, "-rea", "off", "--tokens", small.file(" ".join(map(str, ids))))
    assert essence(json.loads(done.stdout)) == ("a</think>b", [], "stop")


@pytest.mark.parametrize("chat_format", ["v4", "v41"])
def test_a_reply_that_is_sent_back_gives_its_own_tokens(small_v41, chat_format):
    """So the prefix cache serves an agent's next turn, though V4 sorts the calls by their ids."""
    calls = [value("n", n, "false") + END_VALUE + "\n" + A for n in range(102)]
    text = in_dialect(" Hm.\n</think>\nSo:\n" + block(*calls) + EOS, chat_format)
    flags = ["--chat-format", chat_format]
    message = parse(small_v41, text, *flags)["message"]
    body = {"messages": HELLO, "tools": [{"function": {"name": "f"}}]}
    later = small_v41.render(body | {"messages": [*HELLO, message, *HELLO]}, *flags)
    assert later.startswith(small_v41.render(body, *flags) + text)


def test_text_after_the_end_token(small):
    assert essence(parse(small, f"a{EOS}\r\n", "-rea", "off")) == ("a", [], "stop")
    assert b"after the end token" in run(small, "-f", small.file(f"a{EOS}b")).stderr


@pytest.mark.parametrize(
    ("flags", "stdin", "named"),
    [
        ([], b"", b"-f FILE or --tokens FILE"),
        (["-f", "-", "--tokens", "-"], b"", b"-f FILE or --tokens FILE"),
        (["-f", "-"], b"\xe9", b"UTF-8"),
        (["--tokens", "-"], b"20 99999", b"lacks the id 99999"),
    ],
)
def test_bad_input(small, flags, stdin, named):
    done = run(small, *flags, stdin=stdin)
    assert (done.returncode, done.stdout) == (2, b"") and named in done.stderr
