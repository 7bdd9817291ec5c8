"""-m ORG/NAME: models in Hugging Face's cache."""

import shutil

import pytest
from harness import ROOT, TINY, TINY_V41, finish
from hub import NO_CACHE, download, files_of

TOY = files_of(ROOT / "demo" / "model")
NAME = "some-org/Model.v4"


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "hub"


@pytest.fixture
def launcher(dsv4, build_dir, cache):
    def launcher(*args, env=None):
        env = NO_CACHE | (env or {"HF_HUB_CACHE": str(cache)})
        return finish(dsv4.launch([build_dir / "dsv4", *args], env=env, cwd=dsv4.scratch))

    return launcher


def tokenize(launcher, name=NAME, **options):
    return launcher("tokenize", "-m", name, "--raw", "-p", "Hello", **options)


def test_every_rank_finds_it(launcher, dsv4, cache):
    download(cache, NAME, TOY)
    flags = ["-p", "What is 12 + 30?", "--json"]
    outcome = launcher("run", "-np", 2, "-m", NAME, *flags)
    assert outcome.reply() == dsv4.run(*flags).reply() and "built-in" not in outcome.stderr


PLACES = [
    ("HF_HUB_CACHE", ""),
    ("HUGGINGFACE_HUB_CACHE", ""),
    ("HF_HOME", "hub"),
    ("XDG_CACHE_HOME", "huggingface/hub"),
    ("HOME", ".cache/huggingface/hub"),
]


@pytest.mark.parametrize("first", range(len(PLACES)))
def test_the_first_variable_that_is_set_decides(launcher, tmp_path, first):
    env = {variable: str(tmp_path / variable) for variable, _ in PLACES[first:]}
    for variable, below in PLACES[first + 1 :]:
        download(tmp_path / variable / below, NAME, TOY)
    cache = tmp_path.joinpath(*PLACES[first])
    error = tokenize(launcher, env=env).error()
    assert f"cache, {cache}," in error and error.endswith(f"hf download {NAME}")
    download(cache, NAME, TOY)
    tokenize(launcher, env=env).succeeded()


def test_a_tilde_is_the_home_folder(launcher, tmp_path):
    download(tmp_path / "hf" / "hub", NAME, TOY)
    tokenize(launcher, env={"HF_HOME": "~/hf", "HOME": str(tmp_path)}).succeeded()


def test_the_main_branch_comes_first_and_no_revision_is_guessed(launcher, cache):
    other = files_of(TINY_V41)
    download(cache, NAME, other, "a" * 40, branch=None)
    others_ids = tokenize(launcher).succeeded().stdout
    download(cache, NAME, other, "f" * 40, branch="dev")
    assert "several revisions" in tokenize(launcher).error()
    download(cache, NAME, TOY, "b" * 40)
    assert (
        tokenize(launcher).stdout
        == tokenize(launcher, ROOT / "demo" / "model").stdout
        != others_ids
    )


def test_a_path_comes_first_and_a_mistyped_one_brings_no_download(launcher, cache, tmp_path):
    download(cache, NAME, TOY)
    cached = tokenize(launcher).succeeded().stdout
    shutil.copytree(TINY_V41, tmp_path / NAME)
    assert tokenize(launcher).succeeded().stdout != cached
    for path in ("some-org/typo", "./a/b", "/a/b", "a b/c", "model"):
        assert tokenize(launcher, path).error().endswith(f"{path}: No such file or directory")


def test_a_file_in_the_repository(launcher, cache):
    download(cache, NAME, {"config.json": TINY / "config.json", "t.json": TOY["tokenizer.json"]})
    tokenize(launcher, f"{NAME}/t.json").succeeded()
    for name in (NAME, f"{NAME}/config.json"):
        assert "rank" in launcher("plan", "-m", name, "--gpus", "2x80G").succeeded().stdout.lower()
    error = tokenize(launcher, f"{NAME}/Q4_K").error()
    assert error.endswith(f"hf download {NAME} --include 'Q4_K*'")


def test_a_plan_says_that_it_needs_no_weights(launcher):
    error = launcher("plan", "-m", NAME, "--gpus", "2x80G").error()
    assert f"hf download {NAME}; for a plan, its config.json" in error


def test_a_download_that_is_not_whole_names_the_command(launcher, cache):
    shard = "model-00003-of-00009.safetensors"
    for name, missing in [("a/one", [shard]), ("a/all", [f for f in TOY if f != "config.json"])]:
        download(cache, name, {path: file for path, file in TOY.items() if path not in missing})
        assert f"hf download {name}" in launcher("run", "-m", name, "-p", "Hello").error()
