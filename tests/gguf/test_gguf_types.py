"""Each block format decodes as the `gguf` package has it, in matrices and in Engram's table."""

import math

import gguf
import numpy as np
import pytest
from checkpoints import E4M3, E8M0
from gguf_files import Gguf, Tensor, generate
from logit_checks import EXACT, assert_close

MXFP8, TABLE = 43, "per_layer_token_embd.weight"
NAMES = ["MXFP8", "IQ4_NL", "IQ1_S", "IQ1_M", "IQ4_XS", "Q3_K", "Q4_0", "Q5_0"]
NAMES += ["Q2_K", "Q4_K", "Q5_K", "Q6_K", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]


def blocks_of(tensor):
    values, size = (32, 33) if tensor.type == MXFP8 else gguf.GGML_QUANT_SIZES[tensor.type]
    count = math.prod(tensor.sides) // values
    return np.frombuffer(tensor.data, np.uint8, count * size).reshape(count, size)


def as_floats(tensor):
    blocks = blocks_of(tensor)
    if tensor.type == MXFP8:  # which the package lacks
        values = E8M0[blocks[:, :1]] * E4M3[blocks[:, 1:]]
    else:
        values = gguf.quants.dequantize(blocks, gguf.GGMLQuantizationType(tensor.type))
    return Tensor(tensor.sides, 0, values.astype("<f4").tobytes())


@pytest.mark.cases(quick=8)
@pytest.mark.parametrize("name", NAMES)
def test_a_type_gives_the_logits_of_its_values(dsv4, prompt, tmp_path, name):
    path = generate(tmp_path / "blocks.gguf", "--v41", "--type", name)
    model = Gguf.read(path)
    changed = [key for key in model.tensors if "_exps" in key or key == TABLE]
    assert len({model.tensors[key].type for key in changed}) == 1
    model.tensors |= {key: as_floats(model.tensors[key]) for key in changed}
    floats = model.write(tmp_path / "floats.gguf")
    flags = [*prompt, "--precision", "f32", *EXACT]
    wanted = dsv4.logits("-m", floats, *flags)
    assert 1 < wanted.std() < 4
    assert np.array_equal(dsv4.logits("-m", path, *flags), wanted)
    assert_close(dsv4.logits("-m", path, *flags, "--backend", "ref"), wanted)
    floats.unlink()


@pytest.mark.parametrize("name", [TABLE, "blk.3.ffn_up_exps.weight"])
def test_mxfp8_with_its_scales_last_is_refused(refusal, tmp_path, name):
    model = Gguf.read(generate(tmp_path / "blocks.gguf", "--v41", "--type", "MXFP8"))
    blocks = blocks_of(model.tensors[name]).reshape(-1, 8, 33)
    model.tensors[name].data = np.hstack(
        [blocks[:, :, 1:].reshape(-1, 256), blocks[:, :, 0]]
    ).tobytes()
    message = refusal(model)
    assert name in message and "in another program's layout" in message
