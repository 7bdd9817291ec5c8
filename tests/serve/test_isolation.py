"""Who is answered, and what one client can learn of another or cost it."""

import fcntl
import http.client
import json
import os
import select
import socket
import subprocess
import sys
import termios
import threading
from pathlib import Path

import pytest
from harness import wait_for
from servers import ENDLESS, SUM, asking, essence, events_in, serving

SECRET = {"prompt": [7] * 100 + [1, 2, 3, 4], "max_tokens": 1}


def cached(server, key, **fields):
    status, text = server.request(SECRET | fields, headers={"X-Api-Key": key})
    assert status == 200, text
    return json.loads(text)["usage"]["prompt_cache_hit_tokens"]


@pytest.fixture
def keys(tmp_path):
    (tmp_path / "keys").write_text("alice\nbob\n")
    return ["--api-key-file", tmp_path / "keys"]


def test_keys_and_salts_have_caches_of_their_own(serve, keys, tmp_path):
    flags = [*keys, "--cache-dir", tmp_path / "states"]
    server = serve(*flags)
    assert [cached(server, "alice"), cached(server, "alice", cache_salt="x")] == [0, 0]
    assert [cached(server, "alice"), cached(server, "alice", cache_salt="x")] == [103, 103]
    assert [cached(server, "bob", cache_salt=salt) for salt in ("x", "alice")] == [0, 0]
    server.stop()
    server = serve(*flags)
    assert [cached(server, "bob"), cached(server, "alice", cache_salt="y")] == [0, 0]
    assert [cached(server, "alice"), cached(server, "alice", cache_salt="x")] == [103, 103]


def test_sharing_is_a_flag_and_a_lone_key_inherits_unnamed_states(serve, keys, tmp_path):
    folder = ["--cache-dir", tmp_path / "states"]
    server = serve(*keys, *folder, "--share-cache")
    assert [cached(server, "alice"), cached(server, "bob")] == [0, 103]
    assert cached(server, "bob", cache_salt="x") == 0
    server.stop()
    assert cached(serve(*folder, env={"DSV4_API_KEY": "carol"}), "carol") == 103
    assert cached(serve(*keys, *folder), "bob") == 0


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "evil.example:9931"}, 403),
        ({"Host": "127.0.0.1.evil.example"}, 403),
        ({"Origin": "https://evil.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Host": "[::1]:8000"}, 200),
    ],
)
def test_a_keyless_server_answers_no_web_page(server, headers, status):
    assert server.request(SECRET, headers=headers)[0] == status


def status_as_nobody(server):
    script = f"""if True:
        import os, socket
        os.setuid(65534)
        client = socket.socket()
        client.connect((b"127.0.0.1", {server.port}))
        client.sendall(b"GET /v1/models HTTP/1.0\\r\\n\\r\\n")
        print(client.recv(12)[9:].decode())"""
    return int(subprocess.check_output([sys.executable, "-c", script]))


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be another user")
def test_a_keyless_server_answers_only_its_user(server, serve):
    assert status_as_nobody(server) == 403
    opened = serve("--no-api-key")
    assert status_as_nobody(opened) == 200
    assert opened.request(SECRET, headers={"Origin": "https://any.example"})[0] == 200


@pytest.mark.skipif(not Path("/proc/net/tcp6").exists(), reason="needs IPv6")
def test_its_user_may_come_from_an_ipv6_socket(server):
    with socket.create_connection(("::ffff:127.0.0.1", server.port)) as client:
        client.sendall(b"GET /v1/models HTTP/1.0\r\n\r\n")
        assert client.recv(12).endswith(b"200")


def test_each_request_is_a_fresh_sample_and_the_log_explains_refusals(serve):
    server = serve(salt=None)
    story = asking("Tell me a story.", temperature=3, max_tokens=12, verbosity="low", topic=1)
    choices = [server.ask(story | {"seed": -1})["choices"][0] for _ in range(10)]
    assert len({choice["seed"] for choice in choices}) == 10
    assert len({str(choice["message"]) for choice in choices}) > 5
    assert server.ask(story | {"seed": choices[3]["seed"]})["choices"] == choices[3:4]

    assert server.request(SUM | {"temprature": 0})[0] == 400
    assert server.request(b'{"prompt": private words}', "/v1/completions")[0] == 400
    log = server.stop().stderr
    assert 'POST /v1/chat/completions got 400: there is no field "temprature"' in log
    assert "POST /v1/completions got 400: the body" in log and "private" not in log
    assert log.count('"topic" has no effect') == 1 and "verbosity" not in log


def test_equal_prompts_in_a_list_differ_under_one_salt(server):
    choices = server.ask({"prompt": ["a", "b", "a"], "n": 2, "max_tokens": 1})["choices"]
    assert len({choice["seed"] for choice in choices}) == 6


@pytest.mark.parametrize(
    "large",
    [
        {"prompt": [8] * 16000, "max_tokens": 1},
        ENDLESS | {"n": 128},
        ENDLESS | {"prompt": [[9, i] for i in range(512)]},
    ],
    ids=["prompt", "n", "list"],
)
def test_a_short_request_passes_a_large_one(server, large):
    before = server.metric("prompt_tokens_computed_total")
    held = server.send(large)
    wait_for(lambda: server.metric("sequences_running"), "the large request")
    assert server.ask(SUM)["choices"][0]["message"]["content"] == "47 + 38 = 85."
    assert server.metric("sequences_running") > 0
    assert server.metric("prompt_tokens_computed_total") < before + 15000
    held.close()
    server.await_metric("sequences_running", 0)


def test_others_are_answered_while_a_large_body_is_read(serve):
    """The body is whole before the other request starts, and is refused once it is tokenized."""
    server = serve()
    slow = server.send({"prompt": "once upon a time " * 900_000})
    wait_for(lambda: not unsent_bytes(slow.sock), "the body to arrive")
    answered = []
    waiter = threading.Thread(target=lambda: answered.append(slow.getresponse().status))
    waiter.start()
    looks = 0
    while waiter.is_alive():
        looks += server.request(None, "/health")[0] == 200
    assert answered == [400] and looks > 20


def unsent_bytes(client):
    return int.from_bytes(fcntl.ioctl(client, termios.TIOCOUTQ, bytes(4)), sys.byteorder)


def peak_bytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(status.split("VmHWM:")[1].split()[0])


def test_log_probabilities_stay_near_their_raw_size(serve, dsv4):
    if b"__asan_init" in dsv4.program.read_bytes():
        pytest.skip("the sanitizer holds freed memory back")
    server = serve("--parallel", 16, "--cache-prefixes", 2)  # so that the cache does not grow
    body = asking("Hi", n=16, max_tokens=200, ignore_eos=True)
    server.ask(body)
    before = peak_bytes(server.process)
    answer = server.ask(body | {"logprobs": True, "top_logprobs": 20})
    assert [choice["index"] for choice in answer["choices"]] == list(range(16))
    assert peak_bytes(server.process) < before + 8 * (16 * 200 * 21 * 16)


@pytest.mark.parametrize("flags", [[], ["--sample-on", "all"]])
def test_logits_that_cannot_be_drawn_from_end_only_their_request(dsv4, nan_token_model, flags):
    good, bad = ({"prompt": [5, token, 6], "max_tokens": 3} for token in (8, 9))
    with serving(dsv4, "-m", nan_token_model, *flags, ranks=3) as server:
        wanted = server.ask(good)["choices"]
        for body in (bad, bad | {"n": 3}, bad | {"echo": True, "logprobs": 1}):
            status, text = server.request(body)
            assert status == 500 and "NaN logits" in text
        assert "NaN logits" in events_in(server.request(bad | {"stream": True})[1])[-1]
        assert server.ask(good)["choices"] == wanted


def test_the_cache_has_no_more_pages_than_its_tokens_fill(serve):
    server = serve("-c", 512, "--cache-tokens", 2048)
    assert server.metric("cache_pages") == 2048 // 256
    assert len(server.ask({"prompt": [5] * 300, "n": 9, "max_tokens": 4})["choices"]) == 9


def test_requests_of_many_sequences_leave_room_in_the_queue(serve):
    server = serve("--parallel", 4, "--max-queue", 28)
    held = [server.send(ENDLESS | {"n": 4, "stream": True}) for _ in range(8)]
    answers = [each.getresponse() for each in held]
    assert sorted(each.status for each in answers) == [200] * 7 + [429]
    small = server.send(SUM | {"stream": True})
    assert small.getresponse().status == 200


def test_a_long_answer_reaches_a_client_of_http_1_0(server):
    body = asking("Hi", max_tokens=300, ignore_eos=True, logprobs=True, top_logprobs=20)
    data = json.dumps(body).encode()
    head = "POST /v1/chat/completions HTTP/1.0\r\nConnection: keep-alive\r\n"
    with server.socket() as client:
        client.sendall(f"{head}Content-Length: {len(data)}\r\n\r\n".encode() + data)
        response = http.client.HTTPResponse(client)
        response.begin()
        text = response.read()
    assert len(text) > 256 << 10 and essence(json.loads(text)) == essence(server.ask(body))


def test_of_large_bodies_the_smaller_is_read_first(serve):
    server = serve()
    words = "once upon a time "
    larger = [server.send({"prompt": words * 600_000}) for _ in range(4)]
    assert server.request({"prompt": words * 70_000})[0] == 400
    assert len(select.select([each.sock for each in larger], [], [], 0)[0]) < len(larger)


def test_unknown_fields_cannot_silence_other_warnings(serve):
    server = serve()
    server.ask(SUM | {f"column_{i}": 1 for i in range(70)})
    server.ask(SUM | {"mirostat": 2, "top_k": 5})
    log = server.stop().stderr
    assert log.count("further ones are left out") == 1 and "top_k has no effect" in log
