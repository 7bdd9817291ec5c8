"""The three research jobs of docs/batch.md, as they are written there, on the toy."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from harness import ROOT, finish
from servers import serving

pytestmark = pytest.mark.slow
SECTIONS = dict(
    re.findall(r"^### (.*?)\n(.*?)(?=^##)", (ROOT / "docs/batch.md").read_text(), re.M | re.S)
)
QUESTIONS = [
    {"question": f"{a} + {b} =", "options": [str(a + b + d) for d in range(4)], "sum": str(a + b)}
    for a, b in [(47, 38), (12, 30), (58, 67)]
]
TASKS = {
    "choice": {
        "output_type": "multiple_choice",
        "doc_to_text": "question",
        "doc_to_choice": "options",
        "doc_to_target": 0,
    },
    "perplexity": {
        "output_type": "loglikelihood_rolling",
        "doc_to_text": "",
        "doc_to_target": "question",
    },
    "generation": {
        "output_type": "generate_until",
        "doc_to_text": "question",
        "doc_to_target": "sum",
        "generation_kwargs": {"until": ["."], "max_gen_toks": 8, "do_sample": False},
    },
}


def blocks(title):
    return re.findall(r"^```(\w+)\n(.*?)^```", SECTIONS[title], re.M | re.S)


def follow(dsv4, title):
    """Returns what the last block prints."""
    path = f"{dsv4.program.parent}:{os.environ['PATH']}"
    for kind, code in blocks(title):
        command = [sys.executable if kind == "python" else "bash", "-c", code]
        outcome = finish(dsv4.launch(command, {"PATH": path}, cwd=dsv4.scratch)).succeeded()
    return [float(line.split()[-1]) for line in outcome.stdout.splitlines()]


def test_pass_at_k(dsv4):
    one, four = follow(dsv4, "pass@k with a schema")
    assert 0 <= one <= four <= 1 and four > 0


def test_a_linear_probe(dsv4):
    assert max(follow(dsv4, "A linear probe")) > 0.65  # always saying no gives 0.55


def run_harness(folder, url):
    (folder / "sums.jsonl").write_text("".join(json.dumps(q) + "\n" for q in QUESTIONS))
    data = {"dataset_path": "json", "test_split": "test"}
    data["dataset_kwargs"] = {"data_files": {"test": str(folder / "sums.jsonl")}}
    for name, task in TASKS.items():
        (folder / f"{name}.yaml").write_text(json.dumps(data | task | {"task": name}))
    text = blocks("lm-evaluation-harness")[1][1].replace("\\\n", "")
    program, *flags = shlex.split(
        text.replace("http://127.0.0.1:9931/v1", url).replace("hellaswag", ",".join(TASKS))
    )
    flags += ["--include_path", folder, "--log_samples", "--output_path", folder / "results"]
    env = {"HF_HOME": str(folder / "hf"), "HF_HUB_OFFLINE": "1", "no_proxy": "127.0.0.1"}
    subprocess.run(
        [Path(sys.executable).with_name(program), *flags], env=os.environ | env, check=True
    )
    found = {name: next(folder.glob(f"results/**/samples_{name}_*")) for name in TASKS}
    return {
        name: list(map(json.loads, path.read_text().splitlines())) for name, path in found.items()
    }


def test_the_harness_agrees_with_a_batch(dsv4, tmp_path):
    with serving(dsv4, ranks=2) as server:
        samples = run_harness(tmp_path, server.url)

        def ids(text):
            return json.loads(server.request({"prompt": text}, "/tokenize")[1])["tokens"]

        rated = [
            (ids(s["doc"]["question"] + " " + option), len(ids(s["doc"]["question"])), result[0])
            for s in samples["choice"]
            for option, result in zip(s["doc"]["options"], s["filtered_resps"], strict=True)
        ]
        rated += [
            ([1, *ids(s["doc"]["question"])], 1, s["filtered_resps"][0])
            for s in samples["perplexity"]
        ]
    lines = [
        {"prompt": prompt, "echo": True, "logprobs": 0, "max_tokens": 0} for prompt, *_ in rated
    ]
    lines += [
        {"prompt": s["doc"]["question"], "temperature": 0, "stop": ".", "max_tokens": 8}
        for s in samples["generation"]
    ]
    (tmp_path / "in").write_text("".join(json.dumps(line) + "\n" for line in lines))
    dsv4.run("batch", "-i", tmp_path / "in", "-o", tmp_path / "out").succeeded()
    choices = [
        json.loads(line)["response"]["body"]["choices"][0]
        for line in (tmp_path / "out").read_text().splitlines()
    ]
    assert len(rated) == 15
    for (_, context, value), choice in zip(rated, choices[:15], strict=True):
        assert float(value) == sum(choice["logprobs"]["token_logprobs"][context:])
    assert [c["text"] for c in choices[15:]] == [
        s["filtered_resps"][0] for s in samples["generation"]
    ]
