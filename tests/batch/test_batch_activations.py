"""Hidden states and experts in the HDF5 file."""

import json
import random
import signal

import h5py
import numpy as np
import pytest
from batch_support import Batch, wait_until
from checkpoints import encode, overwrite_rows, read_header
from harness import TINY, TINY_V41, finish

ALL = ["--h5-hidden", "all", "--h5-positions", "all", "--h5-experts"]
LAST = ["--h5-hidden", "0,3-5"]


def reference_of(expected):
    """Positions, the streams at those by layer, and each layer's experts."""
    if "probe_pos" in expected:
        return (
            expected["probe_pos"],
            expected["cache.stream"],
            dict(enumerate(expected["cache.experts"])),
        )
    experts = {layer: expected[f"cache.experts.{layer}"] for layer in (3, 4, 5)}
    return expected["hidden_positions"], expected["cache.hidden"], experts


def stored(batch, requests, *flags, **options):
    batch.h5.unlink(missing_ok=True)
    batch.write(requests).afresh("--h5", batch.h5, *flags, **options)
    return batch.h5.read_bytes()


@pytest.mark.cases(quick=2)
@pytest.mark.parametrize(
    ("model", "backend"),
    [
        (TINY, "cpu"),
        (TINY, "ref"),
        (TINY, "cuda"),
        (TINY_V41, "cuda"),
        (TINY_V41, "ref"),
        (TINY_V41, "cpu"),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_against_the_reference(request, model, backend):
    expected = request.getfixturevalue("expected" if model == TINY else "expected_v41")
    positions, streams, experts = reference_of(expected)
    ids = expected["input_ids"].tolist()[: None if backend == "cpu" else 40]
    batch = Batch(request.getfixturevalue("gpu" if backend == "cuda" else "dsv4"))
    flags = ["-m", model, "--backend", backend, "--precision", "f32", *ALL]
    stored(batch, [{"prompt": ids, "max_tokens": 1}], *flags, ranks=2, timeout=600)
    assert "will hold about" in batch.outcome.stderr
    reached = positions < len(ids)
    with h5py.File(batch.h5) as file:
        assert file["hidden/offsets"][:].tolist() == [0, len(ids)]
        for layer, wanted in enumerate(streams):
            hidden = file[f"hidden/{layer}"]
            assert (hidden.dtype, hidden.shape) == (np.float32, (len(ids), *wanted.shape[1:]))
            assert np.abs(hidden[:][positions[reached]] - wanted[reached]).max() < 1e-4
            totals = file[f"expert_weights/{layer}"][:].sum(axis=1)
            assert totals[0] > 0 and np.allclose(totals, totals[0], atol=1e-5)
        for layer, wanted in experts.items():
            assert (np.sort(file[f"experts/{layer}"]) == np.sort(wanted[: len(ids)])).all()


@pytest.mark.parametrize("backend", ["cpu", "ref", "cuda"])
def test_each_weight_is_next_to_its_expert(request, tiny_copy, backend):
    """With router rows of zero, a token's even experts have one weight, and odd ones others."""
    shards = json.loads((tiny_copy / "model.safetensors.index.json").read_text())["weight_map"]
    layers = 0, 4  # by hash and by score
    for name in (f"layers.{layer}.ffn.gate.weight" for layer in layers):
        entry = read_header(tiny_copy / shards[name])[0][name]
        zeros = encode(np.zeros((1, entry["shape"][1]), np.float32), entry["dtype"])
        for expert in range(0, entry["shape"][0], 2):
            overwrite_rows(tiny_copy / shards[name], name, expert, zeros)
    batch = Batch(request.getfixturevalue("gpu" if backend == "cuda" else "dsv4"))
    flags = ["-m", tiny_copy, "--backend", backend, "--h5-experts"]
    stored(batch, [{"prompt": list(range(20, 44)), "max_tokens": 0}], *flags, timeout=600)
    with h5py.File(batch.h5) as file:
        for layer in layers:
            experts, weights = file[f"experts/{layer}"][:], file[f"expert_weights/{layer}"][:]
            ids = np.where(experts % 2, experts, 0)
            alike = ids[:, :, None] == ids[:, None, :]
            assert (alike.sum(axis=(1, 2)) == 5).any()  # two even experts and an odd one
            assert ((weights[:, :, None] == weights[:, None, :]) == alike).all()


def mixed(count=20):
    chance = random.Random(1)
    start = chance.choices(range(20, 500), k=190)
    asks = [
        {"max_tokens": 0},
        {"max_tokens": 9, "n": 2},
        {"max_tokens": 0, "prompt_logprobs": 1},
        {"max_tokens": 40},
    ]
    return [
        {"prompt": [*start[: chance.choice([0, 40, 190])], 20 + i]}
        | (asks[i % 4] if i != 5 else {"n": 0})
        for i in range(count)
    ]


@pytest.mark.cases(quick=1)
@pytest.mark.parametrize("model", [TINY_V41, TINY], ids=["v41", "v4"])
def test_the_file_is_the_same_however_the_job_runs(batch, model):
    files = []
    for kind in ALL, LAST:
        common = ["-m", model, "-c", 256, *kind]
        wanted = stored(batch, mixed(), *common)
        for ranks, flags in (1, ["--parallel", 1, "-ub", 33]), (3, ["--cache-tokens", 256]):
            assert stored(batch, mixed(), *common, *flags, ranks=ranks) == wanted, flags
        with h5py.File(batch.h5) as file:
            files.append({name: data[:] for name, data in file["hidden"].items()})
    every, last = files
    assert sorted(last) == ["0", "3", "4", "5", "offsets"] and last["offsets"].tolist() == list(
        range(21)
    )
    answered = np.diff(every["offsets"]) > 0
    for layer in "0345":
        assert (last[layer][answered] == every[layer][every["offsets"][1:] - 1][answered]).all()
        assert np.isnan(last[layer][5]).all() and answered.sum() == 19


@pytest.mark.cases(quick=1)
@pytest.mark.parametrize("kind", [LAST, ALL], ids=["last", "all"])
def test_stops_and_kills_change_no_byte(batch, kind):
    requests = mixed(60)
    requests[9] |= {"max_tokens": 300, "ignore_eos": True}
    wanted, lines = stored(batch, requests, "-m", TINY, *kind), batch.output.read_bytes()
    batch.h5.unlink()
    batch.output.unlink()
    flags = ["-m", TINY, "--h5", batch.h5, "--parallel", 3, *kind]
    for count, stop in (3, signal.SIGKILL), (9, signal.SIGUSR1), (20, signal.SIGKILL):
        job = batch.start(*flags)
        wait_until(lambda count=count: batch.written() >= count, job)
        job.send_signal(stop)
        finish(job)
    journal = batch.h5.with_suffix(".h5.journal")
    if journal.exists():  # as if the last record's rows were torn
        journal.write_bytes(journal.read_bytes()[:-3000])
    batch.run(*flags, ranks=2).succeeded()
    assert batch.h5.read_bytes() == wanted and batch.output.read_bytes() == lines
    assert sorted(path.name for path in batch.h5.parent.glob("out.*")) == [
        "out.h5",
        "out.jsonl",
        "out.jsonl.resume",
    ]


def test_activations_can_be_added_to_a_finished_job(batch):
    wanted = stored(batch, mixed(8), "-m", TINY, *LAST)
    assert "other activations" in batch.run("-m", TINY, "--h5", batch.h5, *ALL).error()
    batch.h5.unlink()
    batch.run("-m", TINY, "--h5", batch.h5, *LAST).succeeded()
    assert batch.h5.read_bytes() == wanted
    batch.output.write_bytes(b"")
    batch.run("-m", TINY, "--h5", batch.h5, *LAST).succeeded()
    assert batch.h5.read_bytes() == wanted and batch.written() == 8


def test_bad_flags(batch):
    batch.write(mixed(1))
    for flags, message in [
        (["--h5-hidden", 0], "needs --h5 FILE"),
        (["--h5", batch.h5, "--h5-positions", "all"], "needs --h5-hidden"),
        (["--h5", batch.h5, "--h5-hidden", "2,6"], "--h5-hidden"),
    ]:
        assert message in batch.run("-m", TINY, *flags).error()
        assert not batch.h5.exists()
