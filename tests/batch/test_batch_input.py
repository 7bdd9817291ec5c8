"""Files as people save them, bad lines, and bad flags."""

import json
import subprocess

import pytest
from batch_support import body_of, chat, error_of, mixed_requests, wrapped
from harness import TINY

GOOD = chat("What is 1 + 2?", max_tokens=4)
DRY = GOOD | {"dry_multiplier": 1}
INFINITE = {"00": 1e308, "000": 1e308}  # for token 0


def nested(depth):
    return '{"prompt": "a", "max_tokens": 1, "user": ' + "[" * depth + "]" * depth + "}"


BAD_LINES = [
    ("{'prompt': 'a'}", "invalid_json", "invalid JSON at column"),
    ('{"prompt": "a"} {"prompt": "b"}', "invalid_json", "invalid JSON"),
    ('{"prompt": "\\ud800"}', "invalid_json", "Unicode"),
    ("[1, 2]", "invalid_json", "not a JSON object"),
    (nested(128), "nested_too_deeply", "more than 128 deep"),
    ("[" * 100000, "nested_too_deeply", "more than 128 deep"),
    ({"prompt": "a" * (16 << 20)}, "line_too_long", "16 MiB"),
    ({"question": "a"}, "invalid_request", '"messages" or a "prompt"'),
    ({"custom_id": 5.5, "prompt": "a"}, "invalid_request", "must be a string"),
    (GOOD | {"prompt": "a"}, "invalid_request", "both"),
    (wrapped("get", GOOD) | {"method": "GET"}, "invalid_request", "POST"),
    (wrapped("url", GOOD) | {"url": "/v1/embeddings"}, "invalid_request", '"url" must be'),
    (wrapped("first", GOOD), "duplicate_custom_id", "that of line 1"),
    ({"prompt": "a b " * 300}, 400, "exceed the context of 256"),
    ({"prompt": "a", "max_tokens": 256}, 400, "at most 255 new ones fit"),
    ({"prompt": ""}, 400, "empty"),
    ({"prompt": [5, 1280]}, 400, "out of range"),
    ({"prompt": ["a", "b"]}, 400, "a request each"),
    ({"messages": []}, 400, "no messages"),
    ({"messages": [{"role": "é" * 99, "content": "a"}]}, 400, '"role" takes'),
    ({"messages": [{"role": "a" + "é" * 99, "content": "a"}]}, 400, '"role" takes'),
    (GOOD | {"max_tokens": 1.5}, 400, "whole number"),
    (GOOD | {"n": 0}, 400, "from 1 to 128"),
    (GOOD | {"temperature": "hot"}, 400, "temperature"),
    (GOOD | {"logit_bias": dict.fromkeys(range(1280), False)}, 400, "ban every token"),
    (GOOD | {"logit_bias": INFINITE | dict.fromkeys(range(1280), False)}, 400, "ban every token"),
    (GOOD | {"stop": [float("nan")]}, 400, "array of strings"),
    (DRY | {"dry_sequence_breakers": [f"x{i}" for i in range(65)]}, 400, "up to 64"),
    (DRY | {"dry_sequence_breakers": ["x" * 257]}, 400, "up to 256 bytes"),
    (DRY | {"dry_sequence_breakers": ["e"] * 64}, 400, "more ways than there are tokens"),
]


def test_a_bad_line_gets_an_error_line_and_the_rest_go_on(batch):
    requests = [wrapped("first", GOOD), "", *(line for line, _, _ in BAD_LINES), nested(127), GOOD]
    first, *bad, deep, last = batch.answers(requests, "-c", 256, ranks=2)
    assert body_of(first)["usage"] == body_of(last)["usage"] and body_of(deep)
    for number, (line, (_, kind, words)) in enumerate(zip(bad, BAD_LINES, strict=True), 3):
        error = error_of(line)
        assert kind == (line["response"]["status_code"] if line["response"] else error["code"])
        assert error["line"] == number and error["message"].startswith(f"line {number}: ")
        assert words in error["message"]
    assert f"{len(BAD_LINES)} with errors" in batch.outcome.stderr


def test_bytes_that_are_not_text_spoil_only_their_line(batch):
    good = json.dumps(GOOD).encode()
    batch.input.write_bytes(b"\n".join([good, b'{"prompt": "caf\xe9"}', b'{"pro\0": 1}', good]))
    lines = [json.loads(line) for line in batch.afresh().splitlines()]
    assert [line["error"] and line["error"]["line"] for line in lines] == [None, 2, 3, None]


def test_how_the_file_was_saved_changes_nothing(batch):
    requests = [chat("Grüße\u2028!", max_tokens=3, model="a\u2028b\x85"), wrapped("é", GOOD), GOOD]
    text = "".join(json.dumps(request, ensure_ascii=False) + "\n" for request in requests)
    batch.input.write_text(text)
    plain = batch.afresh()
    assert len(plain.decode().splitlines()) == len(requests)
    windows = text.replace("\n", "\r\n")
    variants = [
        windows.encode("utf-8-sig"),
        windows.encode("utf-16"),
        ("\n" + text.replace("\n", "\n \n\n")).encode(),
        text.rstrip("\n").encode(),
    ]
    for variant in variants:
        batch.input.write_bytes(variant)
        assert "3 of them done" in batch.run().succeeded().stderr
        assert batch.afresh() == plain


def test_what_data_frames_add_changes_no_answer(batch):
    whole = GOOD | {"n": 2, "seed": 3, "stop": None}
    framed = wrapped("a", whole | {"n": 2.0, "seed": 3.0, "max_tokens": 4.0}) | {"prompt": "v2"}
    lines = batch.answers([whole, framed, whole | {"url": "https://example.org", "body": "text"}])
    first, *others = (body_of(line)["choices"] for line in lines)
    assert others == [first, first]


@pytest.mark.parametrize(
    ("source", "output", "h5"),
    [
        ("in", "out", "./out"),
        ("in", "out", "link/out.resume"),
        ("out.resume", "out", "h5"),
        ("in", "link/in", "h5"),
        ("in", "h5.journal", "h5"),
        ("h5.dsv4.partial", "out", "h5"),
    ],
)
def test_no_file_overwrites_another(dsv4, tmp_path, source, output, h5):
    (tmp_path / source).write_text(json.dumps(GOOD))
    (tmp_path / "link").symlink_to(tmp_path)
    outcome = dsv4.run("batch", "-i", source, "-o", output, "--h5", h5, cwd=tmp_path)
    assert "would both use" in outcome.error() and json.loads((tmp_path / source).read_text())


def test_the_input_may_be_a_pipe(batch):
    plain = batch.write([GOOD]).afresh()
    with subprocess.Popen(["cat", batch.input], stdout=subprocess.PIPE) as cat:
        assert batch.afresh("-i", "-", stdin=cat.stdout) == plain


@pytest.mark.parametrize("indent", [None, 0, 2])
def test_a_json_array_is_refused_with_the_remedy(batch, indent):
    batch.input.write_text(json.dumps([GOOD, GOOD], indent=indent))
    assert "jq -c" in batch.run().error() and not batch.output.exists()


@pytest.mark.parametrize(
    ("text", "words"),
    [(2 * (json.dumps(GOOD, indent=2) + "\n"), "jq -c ."), ("id,prompt\n1,Hi\n", "no line of")],
    ids=["indented", "csv"],
)
def test_text_of_another_kind_is_refused_as_a_whole(batch, text, words):
    batch.input.write_text(text)
    assert words in batch.run().error() and not batch.output.exists()


def test_an_unknown_field_is_named_once(batch):
    batch.answers([GOOD, GOOD | {"topic": 0}, GOOD | {"topic": 1}])
    assert batch.outcome.stderr.count('"topic" has no effect (first on line 2)') == 1


def test_shards_join_up_to_the_whole(batch):
    requests = mixed_requests(5)
    whole = batch.write([wrapped("a", GOOD), *requests, wrapped("a", GOOD)]).afresh()
    assert b"".join(batch.afresh("--shard", f"{i}/3") for i in range(3)) == whole
    assert batch.afresh("--shard", "0/9") == b""


def test_a_model_without_a_tokenizer_takes_ids(batch):
    ids, text = batch.answers([{"prompt": [3, 4]}, {"prompt": "a"}], "-m", TINY, "-n", 2)
    assert len(body_of(ids)["choices"][0]["token_ids"]) == 2
    assert "no tokenizer" in error_of(text)["message"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--shard", "3/3"], "from 0 to N-1"),
        (["--deadline", "soon"], "--deadline takes"),
        (["-s", -1], "could not be repeated"),
        (["--samplers", "top_q"], "top_q"),
        (["--cache-tokens", 100], "lower -c"),
        (["-o", "/dev/null"], "regular file"),
        (["-o", "/no/such/folder/out"], "cannot open /no/such/folder/out"),
        (["--h5", "/no/such/folder/out"], "cannot write /no/such/folder/out"),
        (["-i", "/no/such/file"], "/no/such/file"),
    ],
)
def test_bad_flags_are_refused_before_the_model_loads(batch, flags, words):
    outcome = batch.write([GOOD]).run(*flags)
    assert words in outcome.error() and "layers" not in outcome.stderr
    assert not batch.output.exists()
