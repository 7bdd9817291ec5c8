"""Trains a small byte-level BPE tokenizer with the structure of DeepSeek's."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors
from tokenizers.pre_tokenizers import ByteLevel, Digits, Sequence, Split
from tokenizers.trainers import BpeTrainer

from chat_format import CONTROL_TOKENS, SPECIAL_TOKENS

SPLIT_PATTERNS = [
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+"""
    "|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
    "| ?[\\p{P}\\p{S}]+[\r\n]*"
    "|\\s*[\r\n]+"
    r"|\s+(?!\S)"
    r"|\s+",
]


def train_tokenizer(texts: Iterable[str], vocab_size: int) -> Tokenizer:
    """Ids in DeepSeek's order: BOS, EOS and padding, the bytes, the merges, the control tokens."""
    splits = [Split(Regex(pattern), "isolated") for pattern in SPLIT_PATTERNS]
    to_bytes = ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.Sequence([])
    tokenizer.post_processor = processors.ByteLevel(trim_offsets=False)
    tokenizer.decoder = decoders.ByteLevel()

    # Digits are split apart while learning, so no merge joins them and sums go digit by digit.
    tokenizer.pre_tokenizer = Sequence([*splits, Digits(individual_digits=True), to_bytes])
    added = re.compile("|".join(map(re.escape, SPECIAL_TOKENS + CONTROL_TOKENS)))
    trainer = BpeTrainer(
        vocab_size=vocab_size - len(CONTROL_TOKENS),
        special_tokens=SPECIAL_TOKENS,
        initial_alphabet=ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator((part for text in texts for part in added.split(text)), trainer)
    tokenizer.pre_tokenizer = Sequence([*splits, to_bytes])
    tokenizer.add_tokens([AddedToken(token) for token in CONTROL_TOKENS])
    if tokenizer.get_vocab_size() != vocab_size:
        raise ValueError(f"the text yields {tokenizer.get_vocab_size()} tokens, not {vocab_size}")
    return tokenizer


def save_tokenizer(tokenizer: Tokenizer, path: Path) -> None:
    """DeepSeek's file spells a merge as one string, where the library now writes a pair."""
    document = json.loads(tokenizer.to_str())
    document["model"]["merges"] = [" ".join(pair) for pair in document["model"]["merges"]]
    path.write_text(json.dumps(document, ensure_ascii=False, indent=1) + "\n", encoding="utf-8")
