"""The log-probabilities of prompts, and what a shared start costs."""

import json
import random

import h5py
import numpy as np
import pytest
from batch_support import body_of, chat, count_in_log, error_of, wrapped
from harness import TINY, TINY_V41
from logit_checks import FLOAT32_PATHS

F32 = FLOAT32_PATHS[next(path for path in FLOAT32_PATHS if path != "ref")]


def scored(prompt, **fields):
    return {"prompt": prompt, "echo": True, "logprobs": 1, "max_tokens": 0} | fields


def logprobs_of(line):
    return body_of(line)["choices"][0]["logprobs"]["token_logprobs"]


def tokens(seed, count):
    return random.Random(seed).choices(range(20, 500), k=count)


@pytest.mark.parametrize(
    ("model", "name"), [(TINY, "expected"), (TINY_V41, "expected_v41")], ids=["v4", "v41"]
)
def test_against_the_reference(batch, request, model, name):
    expected = request.getfixturevalue(name)
    ids, logits = expected["input_ids"].tolist(), expected["cache.logits"].astype(float)
    wanted = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    own = wanted[np.arange(len(ids) - 1), ids[1:]]
    requests = [scored(ids, max_tokens=1), {"prompt": ids, "prompt_logprobs": 3, "max_tokens": 0}]
    echo, listed = batch.answers(requests, "-m", model, *F32, "--h5", batch.h5, ranks=2)
    first, *rest, _ = logprobs_of(echo)
    assert first is None and np.abs(np.array(rest) - own).max() < 2e-4
    first, *items = body_of(listed)["choices"][0]["prompt_logprobs"]
    assert first is None and [int(next(iter(item))) for item in items] == ids[1:]
    for row, item in zip(wanted[:-1], items, strict=True):
        assert {1, 2, 3} <= {entry["rank"] for entry in item.values()}
        for token, entry in item.items():
            value = row[int(token)]
            assert abs(entry["logprob"] - value) < 2e-4
            assert (row > value + 2e-4).sum() < entry["rank"] <= (row > value - 2e-4).sum()
    with h5py.File(batch.h5) as file:
        assert file["requests/prompt_logprob_offsets"][:].tolist() == [0, len(ids), 2 * len(ids)]
        stored = file["requests/prompt_logprobs"][:].reshape(2, -1)
    assert np.isnan(stored[:, 0]).all() and stored[:, 1:].tolist() == [rest, rest]


def test_a_chat_is_scored_as_its_tokens_are(batch):
    talk = chat("What is 2 + 2?", max_tokens=0, add_generation_prompt=False)
    talk["messages"].append({"role": "assistant", "content": "4"})
    requests = [
        talk | {"prompt_logprobs": 0},
        talk | {"echo": True, "logprobs": True},
        chat("Hi", prompt_logprobs=21),
    ]
    asked, echoed, bad = batch.answers(requests, "--h5", batch.h5)
    items = body_of(asked)["prompt_logprobs"]
    assert items == body_of(echoed)["prompt_logprobs"] and "0 to 20" in error_of(bad)["message"]
    with h5py.File(batch.h5) as file:
        ids = file["requests/prompt"][: len(items)].tolist()
    (line,) = batch.answers([scored(ids)])
    assert logprobs_of(line)[1:] == [
        item[str(i)]["logprob"] for item, i in zip(items[1:], ids[1:], strict=True)
    ]


def mixed():
    """Starts are shared between requests that ask for different things."""
    choose = random.Random(1).choice
    asks = [
        {},
        {},
        {"logprobs": 3},
        {"max_tokens": 4},
        {"echo": False, "max_tokens": 2},
        {"n": 2, "max_tokens": 1},
    ]
    return [
        scored(tokens(i % 3, choose([1, 70, 150, 151])) + tokens(i, choose([0, 1, 2, 40])), seed=i)
        | choose(asks)
        for i in range(30)
    ]


def bodies(lines):
    return [{key: body_of(line)[key] for key in ("choices", "usage")} for line in lines]


@pytest.mark.cases(quick=1)
@pytest.mark.parametrize("model", [TINY_V41, TINY], ids=["v41", "v4"])
def test_a_shared_start_has_the_bits_of_a_cold_one(batch, model):
    cold = bodies(
        batch.answers([r | {"cache_salt": str(i)} for i, r in enumerate(mixed())], "-m", model)
    )
    for ranks, flags in [
        (1, ["--parallel", 1, "-ub", 33]),
        (2, ["--sample-on", "all", "--cache-prefixes", 2]),
        (3, ["--cache-tokens", 256, "-c", 256]),
    ]:
        assert bodies(batch.answers(mixed(), "-m", model, *flags, ranks=ranks)) == cold, flags
        assert count_in_log(batch.outcome.stderr, "shared") > 0


def test_a_question_costs_its_context_once(batch):
    batch.answers(
        [scored(tokens(q, 400) + [600 + o] * 30, max_tokens=1) for q in range(5) for o in range(4)],
        ranks=2,
    )
    assert count_in_log(batch.outcome.stderr, "tokens computed") <= 5 * (400 + 4 * 31)


def test_preambles_are_shared_in_any_order(batch):
    subjects, each = 40, 6
    requests = [
        scored(tokens(s, 150) + [600 + q] * 6) for s in range(subjects) for q in range(each)
    ]
    for order in requests, random.Random(1).sample(requests, len(requests)):
        batch.answers(order, "--parallel", 4, "-m", TINY.parents[2] / "demo/model")
        assert count_in_log(batch.outcome.stderr, "tokens computed") <= subjects * (150 + each * 7)


def test_a_data_frames_columns_come_back(batch):
    spoof = {"a": 1, "response": {"status_code": 200, "b": float("nan")}}
    requests = [
        wrapped(7, chat("Hi", max_tokens=1)) | {"metadata": {"label": "é"}},
        chat("Hi", max_tokens=1, custom_id=2**64, metadata=[1]),
        chat("Hi", max_tokens=-5, custom_id=8.0, metadata=spoof),
        chat("Hi", custom_id="7"),
        chat("Hi", custom_id=1.5),
    ]
    lines = batch.answers(requests, "--h5", batch.h5)
    assert [line["custom_id"] for line in lines] == [7, 2**64, 8, "7", None]
    assert [line.get("metadata") for line in lines[:2]] == [{"label": "é"}, [1]]
    assert lines[2]["metadata"] == json.loads(json.dumps(spoof).replace("NaN", "null"))
    assert [error_of(line)["code"] for line in lines[3:]] == [
        "duplicate_custom_id",
        "invalid_request",
    ]
    with h5py.File(batch.h5) as file:
        assert file["requests/custom_id"][:].tobytes() == b"7%d87" % 2**64
    before = batch.output.read_bytes()
    assert "3 with errors" in batch.run().succeeded().stderr and batch.output.read_bytes() == before
