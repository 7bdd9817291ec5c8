"""No command replaces a file that it did not write, and links are followed or named."""

import os

import pytest
from harness import STORED, TINY, finish

BENCH = ["bench", "-m", TINY, "-p", 2, "-n", 0, "-r", 1]
WRITERS = {
    "dsv4-logits": ["score", "-p", "Hi", "--logits"],
    "dsv4-bench": [*BENCH, "--h5"],
    "dsv4-trace": [*BENCH, "--trace"],
    "dsv4-check": ["check", "--save"],
}


@pytest.mark.parametrize("name", WRITERS)
def test_another_kind_of_file_is_not_replaced(dsv4, tmp_path, name):
    path = tmp_path / "mine"
    for content in (
        (TINY / "config.json").read_bytes(),
        (STORED / "batch-1" / "out.h5").read_bytes(),
        f'#!/bin/sh\n#SBATCH -J "{name}"\n'.encode(),
        f'{{"note": "run {name} again"}}'.encode(),
    ):
        path.write_bytes(content)
        assert f"is no {name} file" in dsv4.run(*WRITERS[name], path).error()
        assert path.read_bytes() == content


@pytest.mark.parametrize("name", ["dsv4-logits", "dsv4-bench", "dsv4-trace"])
def test_an_earlier_result_is_replaced_through_its_link(dsv4, tmp_path, name):
    (tmp_path / "link").symlink_to("result")
    dsv4.run(*WRITERS[name], tmp_path / "link").succeeded()
    os.utime(tmp_path / "result", (0, 0))
    dsv4.run(*WRITERS[name], tmp_path / "link").succeeded()
    assert (tmp_path / "link").is_symlink() and (tmp_path / "result").stat().st_mtime > 0


def test_a_report_replaces_only_a_report(dsv4, build_dir, tmp_path):
    dsv4.run(*WRITERS["dsv4-bench"], tmp_path / "b.h5").succeeded()

    def report(output):
        return finish(
            dsv4.launch([build_dir / "dsv4", "report", "b.h5", "-o", output], cwd=tmp_path)
        )

    assert [report("page").status, report("page").status] == [0, 0]
    for text in ("mine", "dsv4 report b.h5 -o page.html", "<!DOCTYPE html>\n<title>Mine</title>"):
        (tmp_path / "mine").write_text(text)
        assert "is no dsv4-report file" in report("mine").error()
        assert (tmp_path / "mine").read_text() == text
    assert "cannot create absent/page" in report("absent/page").error()


@pytest.mark.parametrize(
    "name", ["config.json", "model.safetensors.index.json", "model-00007-of-00009.safetensors"]
)
def test_a_broken_link_in_a_model(dsv4, tiny, tiny_copy, name):
    (tiny_copy / name).unlink()
    (tiny_copy / name).symlink_to("../blobs/1")
    error = dsv4.run("score", *tiny, "-m", tiny_copy).error()
    assert f"{name} is a link to ../blobs/1, which is missing" in error


@pytest.mark.parametrize("flags", [["-m"], ["-f"], ["batch", "-o", "out", "-i"]])
def test_a_broken_link_as_an_input(dsv4, tmp_path, flags):
    (tmp_path / "link").symlink_to("gone")
    assert "link is a link to gone" in dsv4.run(*flags, "link", cwd=tmp_path).error()
