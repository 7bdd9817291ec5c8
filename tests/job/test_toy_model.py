"""The built-in model, through the ordinary loader and chat format."""

import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import ROOT

DEMO = ROOT / "demo"
HELD_OUT = [
    tuple(map(int, line.split())) for line in (DEMO / "held-out-sums.txt").read_text().splitlines()
]


def test_the_main_job(dsv4):
    outcome = dsv4.run(ranks=2).succeeded()
    assert outcome.stdout.endswith("</think>\n47 + 38 = 85.\n")
    assert "a toy" in outcome.stderr


def test_it_is_small_and_has_every_kind_of_layer():
    config = json.loads((DEMO / "model" / "config.json").read_text())
    assert sum(file.stat().st_size for file in (DEMO / "model").iterdir()) <= 6_000_000
    assert set(config["compress_ratios"]) == {0, 4, 128}
    assert 0 < config["num_hash_layers"] < config["num_hidden_layers"]


@pytest.mark.parametrize(
    ("reasoning", "count"),
    [
        ("on", 20),
        pytest.param("on", 200, marks=pytest.mark.slow),
        pytest.param("off", 200, marks=pytest.mark.slow),
    ],
)
def test_sums_that_it_was_not_trained_on(dsv4, reasoning, count):
    def is_right(pair):
        question = "What is {} + {}?".format(*pair)
        text = dsv4.generate("-p", question, "--reasoning", reasoning, "-n", 99, "-t", 1)["text"]
        return re.findall(r"\d+", text)[-1:] == [str(sum(pair))]

    with ThreadPoolExecutor(2) as pool:
        right = sum(pool.map(is_right, HELD_OUT[:count]))
    print(f"{right} of {count} right")
    assert right >= 0.95 * count


def test_the_calculator(dsv4):
    call = dsv4.generate("--messages", DEMO / "calculator.json")["text"]
    assert 'invoke name="calculator"' in call and ">47 + 38<" in call
    assert "85" in dsv4.generate("--messages", DEMO / "calculator-result.json")["text"]


@pytest.mark.parametrize("sums", [3, pytest.param(30, marks=pytest.mark.slow)])
def test_the_fast_path_picks_the_same_top_token_as_ref(dsv4, build_dir, sums):
    prompts = [f"What is {a} + {b}?" for a, b in HELD_OUT[:sums]] + ["Tell me a story about a fox."]
    agreed = []
    for prompt in prompts:
        ids = subprocess.check_output([build_dir / "dsv4", "tokenize", "-p", prompt]).split()
        reply = dsv4.generate("-p", prompt)["tokens"]
        text = ["--tokens", dsv4.token_file([*map(int, ids), *reply[:-1]])]
        fast, ref = (dsv4.logits(*text, "--backend", name).argmax(1) for name in ("cpu", "ref"))
        agreed.extend((fast == ref)[len(ids) - 1 :])
    print(f"{sum(agreed)} of {len(agreed)} positions agree")
    assert len(agreed) > 100 and sum(agreed) >= 0.99 * len(agreed)
