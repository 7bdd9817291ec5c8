"""Scoring through a server, and its tokenizer's routes."""

import json

import pytest
from harness import ROOT
from servers import SUM, essence
from tokenizers import Tokenizer

TOKENIZER = Tokenizer.from_file(str(ROOT / "demo/model/tokenizer.json"))


def post(server, route, body):
    status, text = server.request(body, route)
    assert status == 200, text
    return json.loads(text)


@pytest.mark.parametrize("text", ["", "What is 47 + 38? é🙂", "<｜end▁of▁sentence｜>"])
def test_the_tokenizers_routes(server, text):
    answer = post(server, "/tokenize", {"prompt": text, "return_token_strs": True})
    assert answer["tokens"] == TOKENIZER.encode(text).ids
    assert answer["count"] == len(answer["tokens"]) == len(answer["token_strs"])
    assert post(server, "/detokenize", {"tokens": answer["tokens"]}) == {"prompt": text}


def test_a_chats_tokens_and_bad_bodies(server):
    assert post(server, "/tokenize", SUM)["count"] == server.ask(SUM)["usage"]["prompt_tokens"]
    assert TOKENIZER.token_to_id(post(server, "/tokenizer_info", None)["eos_token"]) == 1
    for route, body in [
        ("/tokenize", {"prompt": [1]}),
        ("/detokenize", {"tokens": [-1]}),
        ("/detokenize", {}),
    ]:
        assert server.request(body, route)[0] == 400
    assert server.request(SUM | {"prompt_logprobs": 1, "stream": True})[0] == 400


@pytest.mark.parametrize(("option", "least"), [(5, [0, 799, 799, 799]), (30, [0, 781, 781, 781])])
def test_options_that_come_one_by_one_share_their_context(server, option, least):
    context = [100 + option + i % 97 for i in range(800)]
    bodies = [
        {"prompt": context + [600 + o] * option, "echo": True, "logprobs": 1, "max_tokens": 1}
        for o in range(4)
    ]
    answers = [server.ask(body) for body in bodies]
    hits = [answer["usage"]["prompt_cache_hit_tokens"] for answer in answers]
    assert all(wanted <= hit < 800 for wanted, hit in zip(least, hits, strict=True)), hits
    for body, answer in zip(bodies, answers, strict=True):
        assert essence(server.stream(body)) == essence(answer)
    assert essence(server.ask(body | {"cache_salt": f"cold{option}"})) == essence(answer)
