"""A GGUF model or drafter that was edited, overwritten in use or badly downloaded."""

import os

import pytest
from checkpoints import write_zeros_at_end
from gguf_files import Tensor
from harness import TINY, finish, wait_for_output
from test_gguf_drafters import as_gguf

EXPERTS = "blk.2.ffn_down_exps.weight"


@pytest.fixture(scope="module")
def mtp():
    return as_gguf(TINY, "antirez")


def flip_bit(path, data):
    """In the middle of the one place where the file has `data`."""
    with path.open("r+b") as file:
        at = file.read(64 << 20).index(data) + len(data) // 2
        os.pwrite(file.fileno(), bytes([data[len(data) // 2] ^ 1]), at)


@pytest.mark.slow
def test_an_edit_to_one_expert_of_a_large_model_is_noticed(dsv4, model, prompt, tmp_path):
    """Its last 64 GiB are a hole that nothing uses, so evenly spread samples lie far apart."""
    model.tensors["ballast"] = Tensor((1 << 17, 1 << 17), 0, b"")
    path = model.write(tmp_path / "model.gguf")
    os.truncate(path, path.stat().st_size + (1 << 36))
    flags = ["-m", path, *prompt, "-n", 0, "--prompt-cache", tmp_path / "state.h5"]
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), b"\1", path.stat().st_size - 1)
    dsv4.run(*flags).succeeded()
    stack = model.tensors[EXPERTS]
    each = len(stack.data) // stack.sides[2]
    flip_bit(path, stack.data[3 * each : 4 * each])
    assert f"another model ({path} differs)" in dsv4.run(*flags).error()


def test_a_tail_of_zeros_is_refused_but_not_one_expert(model, digest, refusal, tmp_path):
    stack = model.tensors[EXPERTS] = model.tensors.pop(EXPERTS)
    each = len(stack.data) // stack.sides[2]
    first, last = model.write_parts(tmp_path, 2, first_is_bare=True)
    sound = last.read_bytes()
    for count in each // 3, 2 * each, len(sound) // 2:
        last.write_bytes(sound[:-count] + bytes(count))
        assert f"{last} is damaged" in refusal(first)
    last.write_bytes(sound[:-each] + bytes(each))
    assert digest(first)


def test_a_drafter_with_a_tail_of_zeros_is_refused(dsv4, mtp, prompt, tmp_path):
    path = mtp.write(tmp_path / "drafter.gguf")
    write_zeros_at_end(path, path.stat().st_size // 3)
    assert f"{path} is damaged" in dsv4.run("-m", TINY, "-md", path, *prompt, "-n", 2).error()


@pytest.mark.parametrize("part", ["model", "drafter"])
@pytest.mark.parametrize("change", ["was modified", "shrank"])
def test_a_file_that_changes_in_use_ends_the_job(dsv4, model, mtp, prompt, tmp_path, part, change):
    path = (model if part == "model" else mtp).write(tmp_path / "changing.gguf")
    files = ["-m", path] if part == "model" else ["-m", TINY, "-md", path]
    job = dsv4.start(*files, *prompt, "-n", 2000, "--ignore-eos", "--no-repack")
    wait_for_output(job)
    if change == "shrank":
        os.truncate(path, 0)
    else:
        write_zeros_at_end(path, 1000)
    assert f"{path} {change}" in finish(job).error(status=1)
