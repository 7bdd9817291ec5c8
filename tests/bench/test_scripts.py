"""The scripts in bench/: the models that they write, and the comparisons that they print."""

import hashlib
import json
import sys

import numpy as np
import pytest
from harness import ROOT, finish

TOY = ROOT / "demo" / "model"

# Stands in for a llama-bench that logs on stdout, or for dsv4-rank. It notes its arguments in the
# file `calls`, and gives the rates that `rates` works out from them.
STAND_IN = """#!{python}
import json, pathlib, sys
me = pathlib.Path(sys.argv[0])
flags = dict(zip(sys.argv[1:], sys.argv[2:]))
with (me.parent / "calls").open("a+") as calls:
    print(me.name, *sys.argv[1:], file=calls, flush=True)
    calls.seek(0)
    call = sum(line.startswith(me.name) for line in calls)
print("[\\n== repacked {{3}} tensors")
for d in map(int, flags.get("-d", "0").split(",")):
    for p, n in (int(flags["-p"]), 0), (0, int(flags["-n"])):
        test = {{"n_prompt": p, "n_gen": n, "samples_ts": {rates}}}
        print(json.dumps(test | ({{"n_depth": d}} if d else {{}}), indent=2), end="noise,\\n")
print("]")
"""


@pytest.fixture
def script(dsv4):
    def run(name, *args):
        return finish(dsv4.launch([sys.executable, ROOT / "bench" / name, *args]))

    return run


@pytest.fixture
def stand_in(tmp_path):
    def write(name, rates):
        path = tmp_path / name
        path.write_text(STAND_IN.format(python=sys.executable, rates=rates))
        path.chmod(0o755)
        return path

    return write


def table(outcome):
    lines = [line for line in outcome.succeeded().stdout.splitlines() if line.startswith("|")]
    rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines[2:])
    return {title: figures for title, *figures in rows}


def test_the_same_options_give_the_same_gguf(script, tmp_path):
    path = tmp_path / "model.gguf"
    script("make_model.py", "--tiny", "--mix", "mixed-wide", "--seed", 2, path).succeeded()
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    assert digest == "8ddc5f68713a9b2c3ffc44a4e9b2c4cb399290c3d1afce43495fc9ecf82bf93b"


def test_the_official_layout_runs_and_has_realistic_values(script, dsv4, tmp_path):
    model = tmp_path / "official"
    script("make_model.py", "--tiny", "--format", "safetensors", model).succeeded()
    assert 1 < dsv4.logits("-m", model, "--tokens", dsv4.token_file(range(8))).std() < 4

    data = (model / "model-00002-of-00006.safetensors").read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    first, end = json.loads(data[8:start])["layers.0.attn.wq_b.weight"]["data_offsets"]
    magnitudes = np.frombuffer(data[start + first : start + end], np.uint8) & 0x7F
    assert magnitudes.max() < 0x7F and (magnitudes < 8).mean() < 1e-3


def test_engines_take_turns_and_medians_are_compared(script, stand_in, tmp_path):
    us = stand_in("us", "[120 if p else 30]")
    peer = stand_in("peer", "[1, (p + n) * [5, 1, 2, 30, 3][call - 1], 999]")
    flags = ["-m", "m.gguf", "-t", 2, "-p", 20, "-n", 10, "-r", 3]
    rows = table(script("compare.py", "--dsv4", us, *flags, f"other={peer} -rtr 1"))
    assert rows == {
        "pp20 against other, t/s": ["120.00", "60.00", "2.00", "0.20 to 6.00"],
        "tg10 against other, t/s": ["30.00", "30.00", "1.00", "0.10 to 3.00"],
    }
    shared = " ".join(map(str, flags)) + " -o json"
    a, b = f"us bench {shared}", f"peer -rtr 1 {shared}"
    assert (tmp_path / "calls").read_text().splitlines() == [a, b, b, a, a, b, b, a, a, b]


def test_a_race_on_the_toy_model(script, stand_in, dsv4):
    flags = ["--dsv4", dsv4.program, "-m", TOY, "-t", 1, "-p", 4, "-n", 2, "--rounds", 1]
    outcome = script("compare.py", *flags, f"other={stand_in('peer', '[7]')}")
    assert [row[1] for row in table(outcome).values()] == ["7.00", "7.00"]
    assert "Fewer than 5 rounds" in outcome.stdout


@pytest.mark.parametrize(
    ("peer", "message"),
    [
        ("nameless", "is not NAME=PATH"),
        ("dsv4=true", "a name of its own"),
        ("other=./missing", "cannot run other"),
        ("other=false", "other failed with status 1"),
        ("other=true", "other reported no test"),
    ],
)
def test_a_peer_at_fault_is_named(script, stand_in, peer, message):
    outcome = script("compare.py", "--dsv4", stand_in("us", "[1]"), "-m", TOY, peer)
    assert outcome.status != 0 and message in outcome.stderr and not outcome.stdout


def test_rows_against_ourselves_take_the_right_figures(script, stand_in, tmp_path):
    rates = "[(300 if p else 100) / (2 if d else 1) / (4 if flags['-m'] == 'fp8' else 1)]"
    flags = ["--dsv4", stand_in("us", rates), "-m", TOY, "--official", "fp8", "--rounds", 1]
    rows = table(script("compare_self.py", *flags, "official", "depth", "step"))
    assert [row[2] for row in rows.values()] == ["0.25", "0.25", "0.50", "0.50", "2.00"]
    assert len((tmp_path / "calls").read_text().splitlines()) == 3


@pytest.mark.slow
def test_every_row_runs_on_the_toy_model(script, dsv4):
    lengths = ["-p", 4, "-n", 2, "--depth", 8, "--long-prompt", 16, "--step-depth", 4]
    flags = ["--dsv4", dsv4.program, "-m", TOY, "--official", TOY, "-t", 1, "--rounds", 1]
    rows = table(script("compare_self.py", *flags, *lengths, "--split", "3,3", "-ub", 4))
    assert len(rows) == 9
    assert all(float(figure) > 0 for row in rows.values() for figure in row[:2])
    shards = [shard.read_bytes() for shard in TOY.glob("*.safetensors")]
    size = sum(len(shard) - 8 - int.from_bytes(shard[:8], "little") for shard in shards)
    assert rows["peak memory of 2 ranks against the weights, MB"][1] == f"{size / 1e6:.2f}"


def test_scripted_drafts_are_compared_on_the_toy_model(script, dsv4):
    flags = ["--dsv4", dsv4.program, "-m", TOY, "-t", 1, "-p", 4, "-n", 12, "--rounds", 1]
    rows = table(script("compare_drafts.py", *flags, "--right", 1, 0))
    assert list(rows) == ["tg12, scripted, 100% right, t/s", "tg12, scripted, 0% right, t/s"]
    assert all(float(figure) > 0 for row in rows.values() for figure in row[:2])


def test_batches_are_compared_on_the_toy_model(script, dsv4, tmp_path):
    peer = tmp_path / "peer"
    row = "|     1 |   12 |    2 |  26 | 0.1 | 7.5 | 0.2 | 41.25 | 0.3 | 9.5 |"
    peer.write_text(f"#!/bin/sh\necho '| PP | TG | B |'; echo '{row}' >&2")
    peer.chmod(0o755)
    flags = ["--dsv4", dsv4.program, "-m", TOY, "-t", 1, "-n", 12, "--rounds", 1, "--sequences", 2]
    rows = table(script("compare_batch.py", *flags, "--alike", "p", f"p={peer}"))
    assert len(rows) == 4 and all(float(row[2]) > 0 for row in rows.values())
    assert rows["2 equal sequences against p, t/s"][1] == "41.25"


@pytest.mark.slow
def test_grids_are_compared_on_the_toy_model(script, dsv4):
    flags = ["--dsv4", dsv4.program, "-m", TOY, "-p", 4, "-n", 4, "--rounds", 1, "--requests", 2]
    rows = table(script("compare_grid.py", *flags))
    assert len(rows) == 3 and all(float(row[2]) > 0 for row in rows.values())


@pytest.mark.release
def test_one_script_makes_every_table(script, build_dir, tmp_path):
    flags = [tmp_path / "models", "--build", build_dir, "--tiny", "--rounds", 1]
    outcome = script("speeds.py", *flags)
    parts = dict(part.split("\n", 1) for part in outcome.stdout.split("\n## ")[1:])
    assert len(parts) == 8 and all("\n| " in text for text in parts.values()), outcome.stderr
    assert "IQ1_S against IQ2_XXS" in parts["types"] and "Q3_K against Q4_K" in parts["types"]

    late = script("speeds.py", *flags, "--minutes", 0)
    assert late.status == 1 and "out of time: itself, batches" in late.stderr
    assert "-p 64 " in late.stdout and "\n| " not in late.stdout
