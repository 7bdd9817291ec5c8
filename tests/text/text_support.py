"""A small tokenizer with DeepSeek's structure, and a way to run `dsv4 tokenize`."""

import json
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tokenizers import Tokenizer
from tokenizers.pre_tokenizers import ByteLevel

BOS, EOS = "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"
USER, ASSISTANT, DSML = "<｜User｜>", "<｜Assistant｜>", "｜DSML｜"
CHAT_TOKENS = [BOS, EOS, USER, ASSISTANT, DSML, "<think>", "</think>", "<｜latest_reminder｜>"] + [
    f"<｜{task}｜>" for task in ["action", "query", "authority", "domain", "title", "read_url"]
]
SYSTEM, IMAGE = "<｜System｜>", "<｜deepseek_image｜>"
V41_TOKENS = [*CHAT_TOKENS, SYSTEM, IMAGE]
HELLO = [{"role": "user", "content": "Hello"}]
LEFT_OUT = rb'dsv4: warning: tools of the type "\w+" are left out\n'
BYTES = sorted(ByteLevel.alphabet())
SPLITS = [
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+"""
    "|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*"
    "|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
]


def cases(name):
    return json.loads((Path(__file__).parents[1] / "data" / "chat" / name).read_bytes())


def native(messages, mode="thinking", **options):
    """The layout of DeepSeek's encoder, which the recorded cases pin down."""
    return {"thinking_mode": mode, "messages": messages, **options}


def small_tokenizer(merges=(), added=CHAT_TOKENS):
    """The content of a tokenizer.json. Unlike DeepSeek's, it gives the bytes the last ids."""
    spellings = dict.fromkeys([*(left + right for left, right in merges), *BYTES])
    splits = [
        {"type": "Split", "pattern": {"Regex": regex}, "behavior": "Isolated", "invert": False}
        for regex in SPLITS
    ]
    byte_level = {"type": "ByteLevel"} | dict.fromkeys(
        ["add_prefix_space", "trim_offsets", "use_regex"], False
    )
    plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    return {
        "added_tokens": [{"id": i, "content": text} | plain for i, text in enumerate(added)],
        "normalizer": None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*splits, byte_level]},
        "decoder": dict(byte_level),
        "model": {
            "type": "BPE",
            "vocab": {text: i for i, text in enumerate([*added, *spellings])},
            "merges": [list(pair) for pair in merges],
        },
    }


@dataclass
class Tokenize:
    """`dsv4 tokenize -m model`, run in a scratch folder."""

    program: Path
    model: Path
    folder: Path

    def using(self, tokenizer):
        """The same with another tokenizer: a path, or a file's content."""
        if not isinstance(tokenizer, Path):
            tokenizer = self.file(tokenizer, "other.JSON")
        return Tokenize(self.program, tokenizer, self.folder)

    def file(self, content, name="input"):
        """Writes bytes and text as they are, and anything else as JSON."""
        if not isinstance(content, bytes | str):
            content = json.dumps(content)
        path = self.folder / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def run(self, *flags, stdin=b""):
        command = [self.program, "tokenize", "-m", self.model, *flags]
        return subprocess.run(command, input=stdin, capture_output=True, timeout=120)

    def ids(self, *flags, stdin=b""):
        done = self.run(*flags, stdin=stdin)
        assert (done.returncode, re.sub(LEFT_OUT, b"", done.stderr)) == (0, b"")
        return [int(word) for word in done.stdout.split()]

    def raw(self, text):
        return self.ids("--raw", "-f", self.file(text))

    def text(self, *flags, stdin=b""):
        """The prompt, as the reference decodes it."""
        return self.reference().decode(self.ids(*flags, stdin=stdin), skip_special_tokens=False)

    def render(self, conversation, *flags):
        return self.text("--messages", self.file(conversation), *flags)

    def refusal(self, *flags):
        done = self.run(*flags)
        assert (done.returncode, done.stdout) == (2, b"")
        assert done.stderr.count(b"\n") == 1
        return done.stderr.decode()

    def reference(self):
        path = self.model / "tokenizer.json" if self.model.is_dir() else self.model
        return Tokenizer.from_file(str(path))
