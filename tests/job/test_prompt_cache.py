"""generate --prompt-cache: the same reply from saved state, on any ranks."""

import random
import shutil

import h5py
import pytest
from harness import TINY, TINY_V41

TOKENS = [random.Random(n).randrange(3, 250) for n in range(700)]
REPLY = ["-n", 9, "--ignore-eos", "--logprobs", 1, "-t", 1]


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "state.h5"


@pytest.fixture
def cached(dsv4, cache):
    """How many tokens came from the file, once the reply has been found to be the cold one."""

    def cached(tokens, *flags, ranks=1):
        flags = ["--tokens", dsv4.token_file(tokens), *REPLY, *flags]
        reply = dsv4.generate(*flags, "--prompt-cache", cache, ranks=ranks)
        count = reply.pop("cached_tokens")
        assert reply == dsv4.generate(*(flag for flag in flags if flag != "--prompt-cache-ro"))
        return count

    return cached


def lengths(*quick):
    every = (1, 3, 4, 5, 127, 128, 129, 255, 256, 257, 513)
    return [pytest.param(n, marks=[] if n in quick else [pytest.mark.slow]) for n in every]


@pytest.mark.cases(quick=2, full=8)
@pytest.mark.parametrize("model", [TINY, TINY_V41], ids=["v4", "v41"])
@pytest.mark.parametrize("length", lengths(257))
def test_it_is_restored_on_other_ranks(cached, model, length):
    assert cached(TOKENS[:length], "-m", model, ranks=2) == 0
    assert cached(TOKENS[:length], "-m", model, ranks=5) == length - 1
    assert cached(TOKENS[: length + 131], "-m", model, ranks=3) == length
    assert cached(TOKENS[: length + 132], "-m", model) == length + 131


def test_a_prompt_may_part_from_it_shortly_before_its_end(dsv4, cached, cache):
    dsv4.generate("--tokens", dsv4.token_file(TOKENS[:140]), "-n", 0, "--prompt-cache", cache)
    before = cache.read_bytes()
    assert cached(TOKENS[:125]) == 124
    assert cached([*TOKENS[:124], 1, 2], "--prompt-cache-ro") == 124
    assert cache.read_bytes() == before
    assert cached([*TOKENS[:123], 1, 2]) == 0
    with h5py.File(cache) as file:
        assert (file.attrs["format"], file.attrs["format_version"]) == (b"dsv4-state", 2)
        assert file["tokens"][:].tolist() == [*TOKENS[:123], 1, 2]


def test_the_file_does_not_depend_on_the_ranks_and_keeps_the_drafter_right(dsv4, tmp_path):
    def run(name, *flags, **options):
        dsv4.generate("--prompt-cache", tmp_path / name, *flags, **options)
        with h5py.File(tmp_path / name) as file:
            names = []
            file["layers"].visit(names.append)
            return {name: file["layers"][name].attrs.get("sha256") for name in names}

    drafts = ["--spec-draft-n-min", 5]
    one = run("one.h5", *drafts)
    cold = dsv4.counts
    assert run("three.h5", "--spec-type", "none", ranks=3) == one and len(one) > 20
    run("one.h5", *drafts)
    assert dsv4.counts == cold and cold["accepted"] > 30
    run("three.h5", *drafts)


def test_a_file_of_another_arithmetic_is_computed_again(dsv4, cache):
    dsv4.generate("--prompt-cache", cache, "-n", 1)
    before = cache.read_bytes()
    flags = ["generate", "--json", "--precision", "f32", "--prompt-cache", cache]
    cold = dsv4.run(*flags[:-2]).json()
    for only_read in (["--prompt-cache-ro"], []):
        assert cache.read_bytes() == before
        outcome = dsv4.run(*flags, *only_read).succeeded()
        assert "arithmetic id" in outcome.stderr and "computed again" in outcome.stderr
        assert (outcome.json()["cached_tokens"], outcome.json()["tokens"]) == (0, cold["tokens"])
    warm = dsv4.run(*flags).json()
    assert warm["cached_tokens"] > 0 and warm["tokens"] == cold["tokens"]


def test_a_file_of_no_use_is_refused_and_left(dsv4, cache):
    def refusal(*flags):
        before = cache.read_bytes()
        error = dsv4.run("generate", "--prompt-cache", cache, *flags).error()
        assert cache.read_bytes() == before and str(cache) in error
        return error

    dsv4.generate("--prompt-cache", cache, "-n", 1)
    whole = shutil.copy(cache, cache.with_name("whole.h5"))
    assert "another model" in refusal("-m", TINY, "--tokens", dsv4.token_file([5]))
    for name, part in [("tokens", "its tokens"), ("layers/2/entries", "layers/2/entries")]:
        shutil.copy(whole, cache)
        with h5py.File(cache, "r+") as file:
            file[name][1] ^= 1
        assert f"damaged, in {part}" in refusal()
    with h5py.File(cache, "r+") as file:
        file.attrs["format_version"] = 3
    assert "version 3" in refusal()
    for content in (whole.read_bytes()[:-9], b"my notes", b""):
        cache.write_bytes(content)
        assert "damaged" in refusal()


@pytest.mark.slow
@pytest.mark.parametrize("model", [TINY, TINY_V41], ids=["v4", "v41"])
def test_on_gpus(gpu, cache, model):
    flags = ["-m", model, "--tokens", gpu.token_file(TOKENS[:21]), "-n", 3, "--logprobs", 1]
    cold = gpu.generate(*flags, "--prompt-cache", cache, ranks=2, timeout=600)
    warm = gpu.generate(*flags, "--prompt-cache", cache, ranks=3, timeout=600)
    assert warm == cold | {"cached_tokens": 20}
