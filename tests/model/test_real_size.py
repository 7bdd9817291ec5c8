"""The Flash releases as sparse files. This proves offsets, shapes and memory use, not quality."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from checkpoints import Tensor, read_header
from harness import Ranks
from logit_checks import FLOAT32_PATHS, assert_close
from machine import require_holes, require_memory
from processes import finish_and_measure
from sparse_flash import V4, V41, SparseFlash

GB = 10**9
TIMEOUT = 3600
QUESTION = "Hello there"
WORDS = ["river", "stone", "cloud", "apple", "water", "glass", "music", "paper"]
LAST_TOKEN = 129279

PUBLISHED = {V4: (72_317, 166_878_536_440), V41: (96_085, 510_286_023_000)}  # tensors, bytes
MEMORY = {V4: 14 * GB, V41: 16 * GB}  # a token reads 11.2 or 13.0 GB of weights
SPLIT = {V4: [], V41: ["--split", "10,30"]}  # an Engram table on each rank
ENGRAM_PARTS = ("embed.weight", "embed.scale", "wkv.weight", "wkv.scale", "q_weight", "k_weight")


def regions(release):
    return [
        "embed.weight",
        *(f"layers.{i}.engram.{part}" for i in release.engram_layers for part in ENGRAM_PARTS),
        release.last_layer + "ffn_norm.weight",
        release.last_layer + "ffn.gate.weight",
        release.last_layer + "ffn.gate.bias",
        *(f"{release.last_expert}w{i}.{part}" for i in (1, 2, 3) for part in ("weight", "scale")),
        "norm.weight",
        "head.weight",
    ]


@pytest.fixture(
    scope="module", params=[V4, pytest.param(V41, marks=pytest.mark.slow)], ids=["v4", "v41"]
)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def tokenizer(external_data, release):
    return release.tokenizer(external_data)


@pytest.fixture(scope="module")
def question(build_dir, tokenizer):
    command = [build_dir / "dsv4", "tokenize", "-m", tokenizer, "-p", QUESTION]
    return [int(token) for token in subprocess.check_output(command).split()]


@pytest.fixture(scope="module")
def words(tokenizer):
    vocabulary = json.loads(tokenizer.read_text(encoding="utf-8"))["model"]["vocab"]
    return {vocabulary[word]: word for word in WORDS}


@pytest.fixture(scope="module")
def flash(external_data, release, question, words, tmp_path_factory):
    folder = tmp_path_factory.mktemp("flash")
    require_holes(folder)
    require_memory(MEMORY[release])
    try:
        flash = SparseFlash(release, folder, external_data)
        flash.plant_path({*question, *words, LAST_TOKEN}, {*words, LAST_TOKEN}, seed=1)
        flash.plant_ngrams([LAST_TOKEN])
        yield flash
    finally:
        shutil.rmtree(folder)


def test_every_tensor_is_there(flash, release):
    shards = list(flash.folder.glob("*.safetensors"))
    headers = [read_header(shard) for shard in shards]
    payload = sum(shard.stat().st_size for shard in shards) - sum(start for _, start in headers)
    assert (sum(len(header) for header, _ in headers), payload) == PUBLISHED[release]
    assert sum(512 * shard.stat().st_blocks for shard in shards) < GB / 10
    assert sorted(flash.planted) == sorted(regions(release))
    far = [name for name in flash.planted if ".experts." in name or "engram.embed.weight" in name]
    assert all(flash.offsets[name] > 2**32 for name in far)


@pytest.mark.cases(quick=0, full=1)
@pytest.mark.parametrize(
    ("flags", "most_private"),
    [
        pytest.param(["--no-repack"], 1 * GB, id="mapped"),
        # Where they fit, the 8 or 9 GB that every token reads are repacked; the experts never fit.
        pytest.param([], 10 * GB, id="default"),
    ],
)
def test_generates_on_two_ranks(dsv4, flash, release, question, words, flags, most_private):
    wanted = []
    for _ in range(3):
        flash.plant_ngrams(question + wanted)
        wanted.append(int(flash.logits(question + wanted)[-1].argmax()))

    request = ["-m", flash.folder, "-p", QUESTION, "-n", 3, "--temp", 0, "--json"]
    request += ["--reasoning-reserve", 0]
    job = dsv4.start("generate", *request, "--backend", "cpu", *flags, ranks=2)
    outcome, peaks = finish_and_measure(job, TIMEOUT)
    print(outcome.stderr, peaks)
    reply = outcome.json()
    assert reply["prompt_tokens"] == len(question)
    assert reply["tokens"] == wanted
    assert reply["reasoning"] + reply["text"] == "".join(words[token] for token in wanted)
    assert 0 < peaks.private < most_private
    assert peaks.resident < MEMORY[release]


@pytest.mark.slow
@pytest.mark.parametrize("release", [V4], ids=["v4"], indirect=True)
def test_the_cache_grows_by_three_and_a_half_kilobytes_a_token(dsv4, flash):
    flags = ["-m", flash.folder, "--no-repack", "-p", 1, "-n", 0, "-r", 1, "--no-warmup"]
    (record,) = dsv4.run("bench", *flags, "-o", "json", timeout=TIMEOUT).json()
    assert 3500 < record["cache_bytes_per_token"] < 3550


def logits_of(dsv4, flash, tokens, *flags):
    model = ["-m", flash.folder, "--backend", "cpu", "--no-repack", *SPLIT[flash.release]]
    return dsv4.logits(
        *model, "--tokens", dsv4.token_file(tokens), *flags, ranks=2, timeout=TIMEOUT
    )


@pytest.mark.slow
def test_logits_are_those_of_the_planted_path(dsv4, flash, question):
    tokens = [*question[:3], LAST_TOKEN]
    flash.plant_ngrams(tokens)
    assert_close(logits_of(dsv4, flash, tokens, *FLOAT32_PATHS["cpu"]), flash.logits(tokens))


@pytest.fixture(scope="module")
def unchanged_logits(build_dir, flash, tmp_path_factory):
    dsv4 = Ranks(build_dir, tmp_path_factory.mktemp("unchanged"))
    first, again = (logits_of(dsv4, flash, [LAST_TOKEN]) for _ in range(2))
    assert np.array_equal(first, again), "a change would prove nothing"
    return first


@pytest.mark.cases(quick=0, full=1)
@pytest.mark.parametrize(
    ("release", "name"),
    [pytest.param(r, name, id=f"{r.family}-{name}") for r in (V4, V41) for name in regions(r)],
    indirect=["release"],
)
def test_changing_a_region_changes_the_logits(dsv4, flash, unchanged_logits, name):
    """Only the tensor's end changes, which a wrong offset or size would miss.

    It is 32 rows, since the fast path rounds a unit that is small among its 32 to zero.
    Of an Engram table it is the furthest row that the token reads.
    """
    if ".engram.embed." in name:
        first_row = int(flash.engram_rows(int(name.split(".")[1]), [LAST_TOKEN]).max())
        assert first_row * flash.config["engram_head_dim"] > 2**32
    else:
        first_row = max(flash.planted[name])
        end = first_row + flash.planted[name][first_row].shape[0]
        assert end == flash.model.tensors[name].shape[0]
    rows = flash.planted[name][first_row]
    changed = Tensor(rows.dtype, rows.raw.copy())
    if rows.dtype == "F32":
        changed.raw[-32:] *= -1
    elif rows.dtype == "F8_E8M0":
        changed.raw[-32:] += 2
    else:  # the signs
        changed.raw[-32:] ^= {"BF16": 0x8000, "I8": 0x88, "F8_E4M3": 0x80}[rows.dtype]

    flash.write(name, first_row, changed)
    try:
        logits = logits_of(dsv4, flash, [LAST_TOKEN])
    finally:
        flash.write(name, first_row, rows)
    assert np.isfinite(logits).all() and not np.array_equal(logits, unchanged_logits)
