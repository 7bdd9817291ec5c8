"""The manual's command for an image of packaging/dsv4.def, which DSV4_IMAGE names."""

import json
import os
import re
import shutil

import pytest
from harness import ROOT, finish

pytestmark = pytest.mark.release


def test_srun_starts_a_batch_in_the_image(slurm, dsv4, tmp_path):
    image, apptainer = os.environ.get("DSV4_IMAGE"), shutil.which("apptainer")
    if not (image and apptainer):
        pytest.skip("needs apptainer, and an image in DSV4_IMAGE")
    (line,) = re.findall(r".*\n +srun .*apptainer .*", (ROOT / "docs/install.md").read_text())
    line = line.replace(
        "apptainer exec", f"{apptainer} exec --userns"
    )  # as for a user without root
    (tmp_path / "dsv4.sif").symlink_to(image)
    # Its streams are too large for MPI to send them eagerly.
    request = {"messages": [{"role": "user", "content": "What is 12 + 30?" * 20}], "max_tokens": 20}
    (tmp_path / "in.jsonl").write_text(json.dumps(request) + "\n")
    job = slurm.launch("env", "-C", tmp_path, "sh", "-c", line)
    log = finish(job, timeout=300).succeeded().stderr
    assert "rank 1 on n1" in log and "rank 3 on n2" in log
    dsv4.run("batch", "-i", "in.jsonl", "-o", "native.jsonl", cwd=tmp_path).succeeded()
    assert (tmp_path / "out.jsonl").read_text() == (tmp_path / "native.jsonl").read_text()
