"""Many clients at once, some of which go away or send nonsense."""

import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from apis import ROUTES, ask, body_for, counts_of, parts_of
from harness import rank_process
from servers import CALCULATOR, SUM, asking, essence, route_of

CLIENTS = 64


def make_bodies():
    bodies = [CALCULATOR | {"max_tokens": 60}]
    for n in range(20):
        bodies.append(asking(f"What is {n + 10} + 38?", max_tokens=1 + n, temperature=1 + n % 3))
        text = {"prompt": [7] * 40 + [20 + n] * n, "max_tokens": 1 + n % 7, "n": 1 + n % 2}
        bodies.append(text | ({"echo": True, "logprobs": 1} if n % 10 == 0 else {}))
    others = [
        (api, body_for(api, f"What is {n + 10} + 38?", 5 * n or 200, tools=n == 0))
        for api in ("messages", "responses")
        for n in range(8)
    ]
    return [(None, body) for body in bodies] + others


def outcome(server, api, body, streams=False):
    if not api:
        return essence((server.stream if streams else server.ask)(body))
    answer = ask(server, api, body, streams)
    return parts_of(api, answer), counts_of(api, answer)[::2]


def act(server, bodies, wanted, seed):
    chance = random.Random(seed)
    index, kind = chance.randrange(len(bodies)), chance.random()
    api, body = bodies[index]
    route = ROUTES[api] if api else route_of(body)
    if kind < 0.15:
        text = json.dumps(body).encode()
        status, answer = server.request(text[: chance.randrange(len(text))], route)
        assert status == 400 and "error" in json.loads(answer)
    elif kind < 0.3:
        streams = chance.random() < 0.7
        length = "max_output_tokens" if api == "responses" else "max_tokens"
        connection = server.send(body | {length: 999, "ignore_eos": True, "stream": streams}, route)
        if streams:
            response = connection.getresponse()
            response.read(chance.randrange(1500))
            response.close()
        connection.close()
    else:
        assert outcome(server, api, body, streams=kind >= 0.65) == wanted[index]


def footprint(server):
    """Each rank's own memory in kB, and its descriptors."""
    folders = [Path(f"/proc/{rank_process(server.process, rank)}") for rank in range(2)]
    memory = [int(re.search(r"RssAnon:\s+(\d+)", (f / "status").read_text())[1]) for f in folders]
    return memory, [len(list((folder / "fd").iterdir())) for folder in folders]


def soak(server, bodies, wanted, seeds):
    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(lambda seed: act(server, bodies, wanted, seed), seeds))
    for name, value in {"connections": 1, "sequences_running": 0, "sequences_waiting": 0}.items():
        server.await_metric(name, value)


@pytest.fixture
def bodies(server):
    bodies = make_bodies()
    return bodies, [outcome(server, *each) for each in bodies]


def test_a_brief_soak(serve, bodies):
    soak(serve("--parallel", 8, "--cache-prefixes", 6, ranks=2), *bodies, range(300))


@pytest.mark.slow
def test_a_brief_soak_with_tls(serve, bodies, certificate):
    soak(serve(*certificate, authority=certificate[1]), *bodies, range(300))


def test_nothing_leaks(serve, bodies, leak_check, tmp_path):
    server = serve("--cache-dir", tmp_path / "states", env=leak_check, ranks=2)
    soak(server, *bodies, range(40))
    server.send(SUM | {"max_tokens": 9999, "ignore_eos": True, "stream": True}).getresponse()
    server.stop()


@pytest.mark.release
def test_ten_thousand_requests(serve, bodies):
    server = serve("--response-store-size", "64K", ranks=2)
    soak(server, *bodies, range(3000))
    memory, descriptors = footprint(server)
    soak(server, *bodies, range(3000, 10000))
    later_memory, later_descriptors = footprint(server)
    print(f"kB after 3,000 requests: {memory}; after 10,000: {later_memory}")
    assert all(b < a + 4096 for a, b in zip(memory, later_memory, strict=True))
    assert all(b <= a + 1 for a, b in zip(descriptors, later_descriptors, strict=True))
