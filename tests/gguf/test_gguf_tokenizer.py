"""The tokenizer inside a GGUF file."""

import json
import subprocess

import pytest
from gguf_files import I32, STRING, TOKENIZER, U32, Gguf
from harness import ROOT, TINY_V41

NORMAL, CONTROL, USER_DEFINED, UNUSED = 1, 3, 4, 5
TEXT = (
    "Once upon a time, 12 + 345678 = ?\n\n  <think>naïve 你好，世界 🙂</think>[PAD]"
    "<｜User｜>def f(x):\r\n\treturn x**2 ｜DSML｜<｜end▁of▁sentence｜>"
)


@pytest.fixture
def tokenize(build_dir):
    def run(path, *flags):
        command = [build_dir / "dsv4", "tokenize", "-m", path, *flags]
        return subprocess.run(command, capture_output=True, check=True, text=True).stdout.split()

    return run


def embedded(path, pre):
    """A tokenizer.json as llama.cpp's converter embeds it, padded with unused ids."""
    source = json.loads(path.read_bytes())
    by_id = {index: (text, NORMAL) for text, index in source["model"]["vocab"].items()}
    for token in source["added_tokens"]:
        by_id[token["id"]] = token["content"], CONTROL if token["special"] else USER_DEFINED
    tokens = [by_id.get(index, ("[PAD]", UNUSED)) for index in range(max(by_id) + 3)]
    merges = [m if isinstance(m, str) else " ".join(m) for m in source["model"]["merges"]]
    keys = {
        "model": (STRING, "gpt2"),
        "pre": (STRING, pre),
        "tokens": (STRING, [text for text, _ in tokens]),
        "token_type": (I32, [kind for _, kind in tokens]),
        "merges": (STRING, merges),
    }
    return Gguf({TOKENIZER + key: value for key, value in keys.items()})


@pytest.mark.parametrize("which, pre", [("toy", "deepseek-v3"), ("v4", "joyai-llm")])
def test_the_ids_are_those_of_tokenizer_json(request, tokenize, tmp_path, which, pre):
    source = ROOT / "demo" / "model" / "tokenizer.json"
    if which == "v4":
        source = request.getfixturevalue("external_data") / "tokenizers" / "v4" / "tokenizer.json"
    path = embedded(source, pre).write(tmp_path / "model.gguf")
    for flags in [
        ["--raw", "-p", TEXT],
        ["-p", TEXT],
        ["--raw", "-f", ROOT / "docs/chat-format.md"],
    ]:
        assert tokenize(path, *flags) == tokenize(source, *flags) != []


@pytest.mark.parametrize("architecture, dialect", [("deepseek4", "v4"), ("deepseek41", "v41")])
def test_the_architecture_picks_the_dialect(tokenize, tmp_path, architecture, dialect):
    source = tmp_path / "tokenizer.json"
    source.write_text(
        (TINY_V41 / "tokenizer.json").read_text().replace("place▁holder▁no▁0", "System")
    )
    model = embedded(source, "joyai-llm")
    model.keys["general.architecture"] = STRING, architecture
    path = model.write(tmp_path / "model.gguf")
    assert tokenize(path, "-p", "a") == tokenize(source, "-p", "a", "--chat-format", dialect)


def test_text_goes_in_and_comes_out(dsv4, tokenize, model, tmp_path):
    path = model.write_parts(tmp_path, 2)[1]
    ids = dsv4.token_file(tokenize(path, "--raw", "-p", "a test"))
    flags = ["-m", path, "-n", 4, "--temp", 0]
    from_text = dsv4.generate(*flags, "--raw", "-p", "a test", ranks=2)
    from_ids = dsv4.generate(*flags, "--tokens", ids)
    assert from_text["prompt_tokens"] == 5
    assert from_text["tokens"] == from_ids["tokens"] and from_text["text"] == from_ids["text"] != ""


def test_the_end_token_stops_a_reply(dsv4, model, generated, prompt, tmp_path):
    flags = [*prompt, "-n", 3, "--temp", 0]
    free = dsv4.generate("-m", generated("mixed"), *flags)
    model.keys[TOKENIZER + "eos_token_id"] = U32, free["tokens"][1]
    ended = dsv4.generate("-m", model.write(tmp_path / "model.gguf"), *flags)
    assert (free["finish_reason"], ended["finish_reason"]) == ("length", "stop")


@pytest.mark.parametrize(
    "key, value, cause",
    [
        ("tokens", None, "no tokenizer"),
        ("model", (STRING, "llama"), "'llama'"),
        ("pre", (STRING, "qwen2"), "'qwen2'"),
        ("token_type", (I32, [1]), "1 entries for 512 tokens"),
        ("merges", None, "merges is missing"),
        ("merges", (STRING, ["ab"]), "not a pair"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_tokenizer_matters_only_to_text(
    dsv4, model, prompt, tmp_path, key, value, cause
):
    if value:
        model.keys[TOKENIZER + key] = value
    else:
        del model.keys[TOKENIZER + key]
    flags = ["-m", model.write(tmp_path / "model.gguf"), "-n", 1, "--ignore-eos"]
    error = dsv4.run(*flags, "-p", "Hello").error()
    assert cause in error and "--tokens" in error
    assert len(dsv4.generate(*flags, *prompt)["tokens"]) == 1
