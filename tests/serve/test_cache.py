"""A turn costs only its new tokens, from memory or from a folder."""

import copy
import json
import shutil

import h5py
import numpy as np
import pytest
from apis import ROUTES, ask, body_for, counts_of
from harness import ROOT, TINY, TINY_V41, wait_for
from servers import CALCULATOR, ENDLESS, SUM, asking, essence, serving

LENGTHS = [11, 12, 13, 127, 128, 129, 255, 256, 257, 260]


def hits(answer):
    return answer["usage"]["prompt_cache_hit_tokens"]


@pytest.mark.cases(quick=1)
@pytest.mark.parametrize(
    ("model", "fields"),
    [
        ([], {}),
        ([], {"thinking": False}),
        ([], {"tools": CALCULATOR["tools"]}),
        (["-m", TINY_V41, "--chat-format", "v4"], {"max_tokens": 24}),
    ],
)
def test_twenty_turns_of_interleaved_conversations(serve, model, fields):
    server = serve(*model, "--cache-prefixes", 10, ranks=2)
    talks = [{"messages": [], "length": 0} for _ in range(3)]
    for turn in range(20):
        for number, talk in enumerate(talks):
            question = f"What is {10 + number} + {20 + turn}?"
            talk["messages"].append({"role": "user", "content": question})
            body = {"messages": talk["messages"], "max_tokens": 60} | fields
            answer = server.ask(body)
            assert hits(answer) >= talk["length"] - 1
            talk["length"] = answer["usage"]["prompt_tokens"]
            talk["messages"] = [*talk["messages"], answer["choices"][0]["message"]]
    assert essence(serve(*model).ask(body)) == essence(answer)


def test_a_reply_that_comes_back_unchanged_is_not_computed_again(server):
    first = server.ask(CALCULATOR)
    message = first["choices"][0]["message"]
    result = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "85"}

    def hits_with(arguments):
        sent = copy.deepcopy(message)
        sent["tool_calls"][0]["function"]["arguments"] = arguments
        return hits(server.ask(CALCULATOR | {"messages": [*SUM["messages"], sent, result]}))

    assert hits_with('{\n  "expression":"47 + 38"\n}') >= first["usage"]["total_tokens"] - 1
    assert hits_with('{"other": 1}') >= first["usage"]["prompt_tokens"]


def test_long_reasoning_is_kept_though_what_follows_comes_back_changed(server):
    """The biases make the reasoning one token many times, which tokenizes as it was drawn."""
    seven = json.loads((ROOT / "demo/model/tokenizer.json").read_text())["model"]["vocab"]["7"]
    fields = {"tools": CALCULATOR["tools"], "reasoning_budget": 100, "max_tokens": 220}
    body = asking("Count.", logit_bias={seven: 100}, **fields)
    first = server.ask(body)
    message = first["choices"][0]["message"]
    assert message["reasoning_content"] == "7" * 100
    later = [*body["messages"], message | {"content": "trimmed"}, *SUM["messages"]]
    assert hits(server.ask(body | {"messages": later})) >= first["usage"]["prompt_tokens"] + 100


def test_a_start_that_requests_share_is_kept_once_that_has_shown(server):
    shared = list(range(300, 500))
    found = [hits(server.ask({"prompt": shared + [n] * 40, "max_tokens": 1})) for n in (7, 8, 9)]
    assert found == [0, 0, 200]


def test_the_last_message_can_be_edited_in_a_full_cache(serve):
    server = serve("--cache-prefixes", 4)
    messages = []
    for turn in range(6):
        messages += asking(f"Tell me a story about a fox, number {turn}. " * 5)["messages"]
        answer = server.ask({"messages": messages, "max_tokens": 40})
        messages.append(answer["choices"][0]["message"])
    edited = server.ask({"messages": [*messages[:-2], *SUM["messages"]], "max_tokens": 1})
    assert edited["usage"]["prompt_cache_miss_tokens"] < 60 < hits(edited)


def test_a_request_that_must_wait_for_pages_evicts_nothing_meanwhile(serve):
    server = serve("-c", 16384, "--cache-tokens", 16384, "--cache-prefixes", 4, "--parallel", 2)
    kept = {"prompt": [4] * 100, "max_tokens": 1}
    server.ask(kept)
    running = server.send(ENDLESS | {"prompt": [5] * 1600, "max_tokens": 14000})
    wait_for(lambda: server.metric("generated_tokens_total") > 1, "the long reply")
    waiting = server.send({"prompt": [6] * 16300, "max_tokens": 1})
    server.await_metric("sequences_waiting", 1)
    steps = server.metric("steps_total")
    wait_for(lambda: server.metric("steps_total") > steps + 1, "further steps")
    waiting.close()
    server.await_metric("sequences_waiting", 0)
    assert hits(server.ask(kept)) == 99
    running.close()


def test_a_small_cache_forgets_and_stays_right(serve, server):
    small = serve("-c", 600, "--cache-tokens", 600, "--cache-prefixes", 2, "--parallel", 2)
    for start in (3, 4, 5, 3, 3):
        body = {"prompt": list(range(start, start + 550)), "max_tokens": 20, "n": 2}
        assert essence(answer := small.ask(body)) == essence(server.ask(body))
    assert hits(answer) == 549 and small.metric("cache_prefixes") <= 2


@pytest.mark.cases(quick=1)
@pytest.mark.parametrize("model", [TINY, TINY_V41], ids=["v4", "v41"])
def test_a_folder_is_restored_on_other_ranks(serve, tmp_path, model):
    flags = ["-m", model, "-c", 1024, "--cache-dir", tmp_path / "states"]
    random = np.random.default_rng(2)
    prompts = [
        [3 + n, *random.integers(3, 250, length - 1).tolist()] for n, length in enumerate(LENGTHS)
    ]
    first = serve(*flags, ranks=2)
    for prompt in prompts:
        first.ask({"prompt": prompt, "max_tokens": 1})
    first.stop()
    assert {path.stat().st_mode & 0o777 for path in (tmp_path / "states").iterdir()} == {0o600}

    cold = serve("-m", model, "-c", 1024)
    for ranks, more in [(5, [9, 8, 7]), (1, [])]:
        folder = shutil.copytree(tmp_path / "states", tmp_path / f"copy-{ranks}")
        warm = serve(*flags, "--cache-dir", folder, ranks=ranks)
        for prompt in prompts:
            body = {"prompt": prompt + more, "max_tokens": 9, "logprobs": 1}
            answer = warm.ask(body)
            assert hits(answer) == len(prompt) - (not more)
            assert essence(answer) == essence(cold.ask(body))


def test_scored_prompts_are_not_saved(serve, tmp_path):
    """A file has no log-probabilities, so it could only push out those of conversations."""
    server = serve("--cache-dir", tmp_path / "states")
    server.ask({"prompt": [5] * 300, "max_tokens": 0, "echo": True, "logprobs": 1})
    server.stop()
    assert not list((tmp_path / "states").iterdir())


def test_files_of_no_use_are_named_and_left(dsv4, serve, tmp_path):
    folder = tmp_path / "states"
    folder.mkdir()
    tokens = list(range(100, 160))
    prompt = ["--tokens", dsv4.token_file(tokens), "-n", 0, "--prompt-cache"]
    dsv4.generate(*prompt, folder / "damaged.h5")
    dsv4.generate(*prompt, folder / "other-model.h5", "-m", TINY)
    dsv4.generate(*prompt, folder / "other-bits.h5", "--precision", "f32")
    with h5py.File(folder / "damaged.h5", "r+") as file:
        file["layers/5/window"][3, 3] ^= 1
    server = serve("--cache-dir", folder, "--cache-dir-size", "1B", ranks=2)
    body = {"prompt": tokens, "max_tokens": 8, "logprobs": 1}
    answer = server.ask(body)
    assert hits(answer) == 0 and essence(answer) == essence(serve().ask(body))
    log = server.stop().stderr
    assert "damaged.h5 is damaged, in layers/5/window" in log
    assert "other-model.h5 is the state of another model" in log
    assert "other-bits.h5 has the arithmetic id" in log
    assert len(list(folder.iterdir())) == 3


def test_an_idle_server_saves_and_keeps_the_folder_within_its_size(serve, tmp_path):
    flags = ["--cache-dir", tmp_path / "states", "--cache-dir-size", "1.1MB"]
    server = serve(*flags)
    bodies = [{"prompt": [n] * 100, "max_tokens": 1} for n in range(10, 15)]
    for body in bodies:
        server.ask(body)
    server.await_metric("states_saved_total", 5)
    server.ask({"prompt": [9] * 9000, "max_tokens": 1})
    wait_for(lambda: "larger than --cache-dir-size" in server.log, "a warning")
    server.process.kill()
    server.wait()
    sizes = [path.stat().st_size for path in (tmp_path / "states").iterdir()]
    assert 1 < len(sizes) < 5 and sum(sizes) <= 1.1e6
    later = serve(*flags)
    assert [hits(later.ask(bodies[index])) for index in (0, 4)] == [0, 99]


def test_a_busy_server_saves_too(serve, tmp_path):
    server = serve("--cache-dir", tmp_path / "states", ranks=2)
    running = server.send(ENDLESS | {"prompt": [9] * 50, "n": 32})
    server.await_metric("states_saved_total", 1)
    assert server.metric("sequences_running") == 32
    running.close()


def test_a_reply_that_is_stopped_is_saved(serve, tmp_path):
    server = serve("--cache-dir", tmp_path / "states", ranks=2)
    connection = server.send(ENDLESS | {"prompt": [9] * 50})
    wait_for(lambda: server.metric("generated_tokens_total") > 30, "some tokens")
    server.stop()
    response = connection.getresponse()
    assert response.status == 503 and "stopping" in json.load(response)["error"]["message"]
    later = serve("--cache-dir", tmp_path / "states")
    assert hits(later.ask({"prompt": [9] * 50, "max_tokens": 1})) == 49


def test_metrics_count_the_experts_that_a_gpu_caches(emu):
    with serving(emu, "-m", TINY, "-c", 64, "--n-cpu-moe", 6, "--spec-type", "none") as server:
        server.ask({"prompt": [5], "max_tokens": 1})
        server.await_metric("steps_total", 1)
        misses = server.metric("expert_cache_misses_total")
        assert 6 < misses <= 6 * 3 and server.metric("expert_cache_hits_total") == 0
        server.ask({"prompt": [5], "max_tokens": 1})
        server.await_metric("expert_cache_hits_total", misses)
        assert server.metric("expert_cache_misses_total") == misses


@pytest.mark.cases(quick=1)
@pytest.mark.parametrize("api", ROUTES)
def test_an_edit_in_the_middle_costs_only_what_follows_it(serve, api):
    server = serve("--cache-prefixes", 32)

    def counts(messages):
        return counts_of(api, ask(server, api, body_for(api, messages, 1, thinking=False)))[:2]

    history, ends = [], [0]
    for turn in range(24):
        history += asking(f"Tell me a story about a fox, number {turn}. " * 3)["messages"]
        length, cached = counts(history)
        assert cached >= ends[-1]
        ends.append(length)
        history.append({"role": "assistant", "content": f"Story {turn}."})
    for other in range(60):
        server.ask({"prompt": [100 + other] * 12, "max_tokens": 1})
    for turn in 20, 12, 6:
        history[2 * turn] = {"role": "user", "content": "[cleared]"}
        assert counts(history[:-1])[1] >= ends[turn] - ends[-1] // 6


def test_a_history_that_came_whole_can_be_edited_too(serve):
    server = serve()
    history = [
        {"role": role, "content": f"Tell me a story about a fox, number {turn}. " * 6}
        for turn in range(30)
        for role in ("user", "assistant")
    ][:-1]
    length = server.ask({"messages": history, "max_tokens": 1})["usage"]["prompt_tokens"]
    history[30] = {"role": "user", "content": "[cleared]"}
    edited = {"messages": history, "max_tokens": 20}
    answer = server.ask(edited)
    assert hits(answer) > 0.4 * length
    assert essence(answer) == essence(server.ask(edited | {"cache_salt": "cold"}))
