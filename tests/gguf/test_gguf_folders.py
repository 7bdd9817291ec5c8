"""Repositories that keep each quantization in a folder of its own."""

import pytest
from conversion import v41_drafter, v41_model
from gguf_files import STRING, Gguf
from hub import download


def test_one_is_found_and_several_are_listed(dsv4, generated, tmp_path):
    env = {"HF_HUB_CACHE": str(tmp_path / "hub")}
    text = ["--tokens", dsv4.token_file([5, 6, 7])]
    files = {"Q4/a.gguf": generated("mixed"), "Q2/b.gguf": generated("mixed", 2)}
    download(tmp_path / "hub", "org/one", {"Q4/a.gguf": files["Q4/a.gguf"]})
    download(tmp_path / "hub", "org/two", files)

    first, second = (dsv4.score("-m", path, *text) for path in files.values())
    assert dsv4.score("-m", "org/one", *text, env=env) == first != second
    assert dsv4.score("-m", "org/two/Q2", *text, env=env) == second
    assert "Q2/b.gguf, Q4/a.gguf" in dsv4.run("score", "-m", "org/two", *text, env=env).error()


@pytest.mark.parametrize("place", ["model.gguf", "Q4/model.gguf"])
@pytest.mark.parametrize("drafter", ["dspark-model-Q8_0.gguf", "helper.gguf"])
def test_a_repository_has_its_model_and_its_drafter(
    dsv4, v41_checkpoint, v41_reference, tmp_path, place, drafter
):
    folder = tmp_path / "repository"
    (folder / "Q4").mkdir(parents=True)
    model = v41_model(v41_checkpoint, v41_reference).write(folder / place)
    v41_drafter(v41_checkpoint).write(folder / drafter)
    (folder / "mmproj-BF16.gguf").write_text("")
    Gguf({"general.type": (STRING, "imatrix")}).write(folder / "importance.gguf")
    flags = ["--tokens", dsv4.token_file([5, 6, 7]), "-n", 9, "--spec-draft-n-min", 2]
    wanted = dsv4.generate("-m", model, *flags)["tokens"]
    assert not dsv4.counts.get("drafted")
    assert dsv4.generate("-m", folder, *flags, ranks=2)["tokens"] == wanted
    assert dsv4.counts["drafted"] > 0
    assert dsv4.generate("-m", model.parent, *flags)["tokens"] == wanted
    assert dsv4.counts["drafted"] > 0
