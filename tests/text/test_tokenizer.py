"""Text to ids, against recorded cases and the `tokenizers` package."""

import functools
import operator
import random
import sys

import pytest
from text_support import BOS, BYTES, CHAT_TOKENS, EOS, USER, cases, native, small_tokenizer

TOKEN_CASES = cases("token-cases.json")
SURROGATES = range(0xD800, 0xE000)


def joined(lists, separator):
    return [id_ for ids in lists for id_ in [*ids, separator]]


def random_text(seed, runs):
    """Short runs from the sets that the splits tell apart, so that every two of them meet."""
    rng = random.Random(seed)
    pools = [
        " ",
        " \t\r\n\v\f\x85\xa0\u2003\u2028\u3000",
        "\r\n",
        "etaoinsTHE",
        ["the", " and", "tion", "中国", "привет", "://"],
        "0123456789²½٣Ⅻ",
        "!\"#'(),-./:<>_|~",
        "€±。—🙂・゛",
        "éжαあカー中龥龦\u4dff\u3040\u3100",
        "\u0301\u093f\u3099\ufe0f",
        "\x00\x1c\x7f\xad\u180e\u200b\ue000",
        [*CHAT_TOKENS, "<｜", "<think", "｜"],
        [chr(c) for c in rng.sample(range(0x20000), 4000) if c not in SURROGATES],
        [chr(c) for c in rng.sample(range(0x20000, sys.maxunicode + 1), 100)],
    ]
    return "a" + "".join(  # a leading U+FEFF would be dropped as a byte order mark
        "".join(rng.choices(rng.choice(pools), k=rng.choice([1, 1, 1, 2, 3, 7])))
        for _ in range(runs)
    )


def test_token_cases(v4, v41):
    """One run for all, since loading takes longer than encoding. EOS keeps the cases apart."""
    text = "".join(case["text"] + EOS for case in TOKEN_CASES)
    assert v4.raw(text) == joined([case["ids"] for case in TOKEN_CASES], 1)
    assert v41.raw(text) == joined([case.get("ids_v41", case["ids"]) for case in TOKEN_CASES], 1)


def test_token_cases_as_message_text(v4):
    messages = [{"role": "assistant", "content": case["text"]} for case in TOKEN_CASES]
    plain = [case.get("ids_plain", case["ids"]) for case in TOKEN_CASES]
    assert v4.ids("--messages", v4.file(native(messages, "chat"))) == [0, *joined(plain, 1)]


@pytest.mark.release
@pytest.mark.parametrize("runs", [50_000, pytest.param(1_000_000, marks=pytest.mark.slow)])
def test_random_text_with_deepseeks_vocabulary(v4, runs):
    text = random_text(seed=runs, runs=runs)
    assert v4.raw(text) == v4.reference().encode(text).ids


def test_random_text_with_every_pair_of_bytes_merging(small):
    """With such a vocabulary, a misplaced cut shows in the ids wherever it falls."""
    merges = [(left, right) for left in BYTES for right in BYTES]
    random.Random(1).shuffle(merges)
    dense = small.using(small_tokenizer(merges))
    text = random_text(seed=2, runs=30_000)
    assert dense.raw(text) == dense.reference().encode(text).ids


@pytest.mark.parametrize(
    "codes",
    [
        pytest.param(range(0, 0x20000, 7), id="sample"),
        pytest.param(range(sys.maxunicode + 1), id="all", marks=pytest.mark.release),
    ],
)
def test_class_of_code_points(small, codes):
    """A probe merges with the character after it only if both fall in one piece."""
    newline = "\u010a"  # as the vocabulary spells it
    merges = [(probe, byte) for probe in ["a", "1", "!", newline] for byte in BYTES]
    probing = small.using(small_tokenizer(merges, added=["||"]))
    reference = probing.reference()
    for start in range(0, len(codes), 0x10000):
        chars = [chr(c) for c in codes[start : start + 0x10000] if c not in SURROGATES]
        text = "".join(f"a{c}||1{c}||!{c}||\n{c}\n||" for c in chars)
        assert probing.raw(text) == reference.encode(text).ids


def test_added_tokens_match_leftmost_then_longest(small):
    overlapping = small.using(small_tokenizer(added=["ab", "abcd", "bcde", "cc"]))
    text = "abcde abc xbcde abccd ab"
    assert overlapping.raw(text) == overlapping.reference().encode(text).ids


def test_ten_megabytes_of_one_letter(small):
    """Quadratic merging would take hours here, against a timeout of two minutes."""
    doubling = small_tokenizer([("a" * 2**i, "a" * 2**i) for i in range(7)])
    longest = doubling["model"]["vocab"]["a" * 128]
    assert small.using(doubling).raw("a" * 10_000_000) == [longest] * (10_000_000 // 128)


@pytest.mark.parametrize("unit", [" ", " \n", "7", "=", "中", "\u0301", "\x01", "<｜", "<｜User｜"])
def test_long_runs_are_not_quadratic(small, unit):
    size = len(unit.encode())
    count = 1_000_000 // size
    done = small.run("--raw", "-f", small.file(unit * count))
    assert done.stdout.count(b" ") + 1 == count * size


def test_merges_as_strings_and_ids_with_gaps(small):
    tokenizer = small_tokenizer([("a", "b")])
    tokenizer["model"]["merges"] = ["a b"]
    tokenizer["model"]["vocab"]["ab"] = 70_000
    assert small.using(tokenizer).raw("abab" + BOS) == [70_000, 70_000, 0]


def test_missing_chat_token_matters_only_when_needed(small):
    bare = small.using(small_tokenizer(added=[BOS]))
    assert bare.text("--raw", "-p", "Hi") == "Hi"
    assert USER in bare.refusal("-p", "Hi")


@pytest.mark.parametrize(
    ("path", "value", "named"),
    [
        (["model"], None, "not a tokenizer.json"),
        (["model", "type"], "Unigram", "model.type"),
        (["model", "ignore_merges"], True, "model.ignore_merges"),
        (["model", "dropout"], 0.1, "model.dropout"),
        (["model", "vocab"], [], "model.vocab"),
        (["model", "vocab"], {}, "byte 0x00"),
        (["model", "vocab", "a"], -1, "'a' needs an id"),
        (["model", "vocab", "a"], 2**40, "'a' needs an id"),
        (["model", "vocab", "a"], 2**24 - 1, "'a' needs an id"),  # would take 600 MB
        (["model", "vocab", "a"], 20, "share the id 20"),
        (["model", "vocab", "中"], 999, "token 999"),
        (["model", "merges"], ["ab"], "model.merges[0]"),
        (["model", "merges"], [["a", "b"]], "merge 0, 'a b'"),
        (["normalizer"], {"type": "NFC"}, "normalizer"),
        (["decoder", "type"], "Metaspace", "decoder"),
        (["pre_tokenizer"], None, "pre_tokenizer"),
        (["pre_tokenizer", "pretokenizers", 0, "pattern", "Regex"], r"\p{N}", "Split"),
        (["pre_tokenizer", "pretokenizers", 3, "add_prefix_space"], True, "ByteLevel"),
        (["added_tokens", 1, "lstrip"], True, "added_tokens[1].lstrip"),
        (["added_tokens", 1], {"id": 999, "content": ""}, "added token 999"),
        (["added_tokens", 1], {"id": 999, "content": "a" * 1025}, "more than 1024 bytes"),
        (["added_tokens", 1], {"id": 999, "content": BOS}, "another id in model.vocab"),
        (
            ["added_tokens", slice(0, 0)],
            [{"id": i, "content": "<s>"} for i in (998, 999)],
            "two ids",
        ),
    ],
)
def test_other_tokenizers_are_refused_by_name(small, path, value, named):
    tokenizer = small_tokenizer(added=[BOS, "<think>"])
    functools.reduce(operator.getitem, path[:-1], tokenizer)[path[-1]] = value
    message = small.using(tokenizer).refusal("--raw", "-p", "x")
    assert "other.JSON" in message and named in message
