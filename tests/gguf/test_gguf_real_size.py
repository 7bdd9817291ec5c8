"""V4.1-Flash's GGUF files as sparse files. This proves types, offsets and shapes, not quality."""

import sys
from dataclasses import replace

import numpy as np
import pytest
from harness import ROOT
from machine import require_holes, require_memory

sys.path.insert(0, str(ROOT / "bench"))
from synthetic.formats import MIXES
from synthetic.gguf import ALIGNMENT, encode_header
from synthetic.metadata import model_metadata, tokenizer_metadata
from synthetic.plan import Planner
from synthetic.shape import V41_FULL
from synthetic.values import tensor_chunks

TABLE, PLANTED_ROWS, TOKEN = "per_layer_token_embd.weight", 16, V41_FULL.vocab - 1


class SparseFile:
    """Each tensor has values in its last rows alone."""

    def __init__(self, path, mix):
        self.path, self.places = path, {}
        self.keys = model_metadata(V41_FULL) | tokenizer_metadata(V41_FULL.vocab, None)
        tensors = Planner(V41_FULL, MIXES[mix]).tensors
        header = encode_header(self.keys, tensors)
        path.write_bytes(header)
        offset = len(header)
        for tensor in tensors:
            offset += -offset % ALIGNMENT
            self.places[tensor.name] = tensor, offset
            offset += tensor.size
            rows = tensor.values // tensor.dims[0]
            self.plant(tensor.name, max(0, rows - PLANTED_ROWS), min(rows, PLANTED_ROWS))

    def plant(self, name, first, count):
        tensor, offset = self.places[name]
        rows = replace(tensor, dims=(tensor.dims[0], count))
        with self.path.open("r+b") as file:
            file.seek(offset + first * rows.size // count)
            file.writelines(tensor_chunks(rows, V41_FULL, seed=1))

    def last_engram_row(self):
        """That of the last Engram layer's last column, for TOKEN at the start of a text."""

        def key(name):
            return self.keys[f"deepseek41.{name}"]

        classes = [key("engram.token_map")[t] for t in [TOKEN, *[key("engram.pad_token_id")] * 3]]
        factors = key("ple.layer_multipliers")[-4:]
        hashed = np.bitwise_xor.reduce(
            [int(a) * int(b) for a, b in zip(classes, factors, strict=True)]
        )
        return int(key("ple.head_offsets")[-1]) + int(hashed) % int(key("ple.head_vocab_sizes")[-1])


@pytest.mark.cases(quick=0, full=1)
@pytest.mark.parametrize("mix", ["ud-iq1", "ud-q4", "q2-k"])
def test_tokens_come_and_a_far_engram_row_reaches_the_logits(dsv4, tmp_path, mix):
    require_holes(tmp_path)
    require_memory(16 * 10**9)
    model = SparseFile(tmp_path / "flash.gguf", mix)
    try:
        assert model.path.stat().st_size > 200 * 10**9
        flags = ["-m", model.path, "--tokens", dsv4.token_file([TOKEN]), "--no-repack"]
        row = model.last_engram_row()
        before = dsv4.logits(*flags, timeout=900)
        model.plant(TABLE, row + 1, 1)
        assert before.any() and np.array_equal(dsv4.logits(*flags, timeout=900), before)
        model.plant(TABLE, row, 1)
        after = dsv4.logits(*flags, timeout=900)
        assert not np.array_equal(after, before)
        reply = dsv4.generate(*flags, "-n", 2, "--temp", 0, "--ignore-eos", ranks=2, timeout=900)
        assert len(reply["tokens"]) == 2 and reply["tokens"][0] == after[0].argmax()
    finally:
        model.path.unlink()
