"""The README's commands and the manual's links. tests/cluster/ runs the command for Slurm."""

import json
import re
import signal
import subprocess

import pytest
import readme
from harness import OF_A_BUSY_MACHINE, ROOT, findings, finish
from servers import SUM, Server

# The start of each command, and a part of what it prints.
SIMPLE = {
    "dsv4 run -m": "12 + 30 = 42.",
    "dsv4 plan": "fits",
}
OTHERS = [
    "make  ",
    "dsv4 run check",
    "make install",
    "mpirun",
    "dsv4 submit",
    "dsv4 chat",
    "dsv4 sweep",
]
OTHERS += ["dsv4 run batch", "dsv4 run bench", "dsv4 run serve"]


@pytest.fixture
def start(dsv4, installed, tmp_path):
    env = readme.make_home(tmp_path, installed)
    return lambda *line, **options: dsv4.launch(
        readme.script(*line), env=env, cwd=tmp_path, **options
    )


def test_no_command_is_left_out():
    known = (*readme.PREPARING, *SIMPLE, *OTHERS)
    assert [line for line in readme.LINES if not line.startswith(known)] == []


def test_the_first_screen_shows_real_output(start, build_dir, tmp_path):
    (tmp_path / "build").symlink_to(build_dir)
    assert finish(start("mpirun")).succeeded().stdout == readme.DEMO_OUTPUT


@pytest.mark.parametrize("command", SIMPLE)
def test_a_command_that_prints(start, command):
    assert SIMPLE[command] in finish(start(command)).succeeded().stdout


def test_check(start):
    """Other tests keep the cores busy, which check rightly names. Nothing else may be wrong."""
    document, problems = findings(finish(start("dsv4 run check", "--json")))
    assert set(problems) <= OF_A_BUSY_MACHINE
    assert document["logits"]["same_as_one_rank"] is True
    assert all(rank["kernels_pass"] for rank in document["ranks"])


def test_batch(start, tmp_path):
    finish(start("dsv4 run batch")).succeeded()
    answer = json.loads((tmp_path / "out.jsonl").read_text())["response"]["body"]
    assert answer["choices"][0]["message"]["content"] == "12 + 30 = 42."


@pytest.mark.cases(quick=1)
@pytest.mark.parametrize(
    ("command", "page", "test"),
    [("dsv4 run bench", "report.html", "pp512"), ("dsv4 sweep", "sweep/report.html", "pp128")],
)
def test_a_command_that_writes_a_report(start, tmp_path, command, page, test):
    finish(start(command), timeout=600).succeeded()
    assert test in (tmp_path / page).read_text()


def test_serve(start):
    """The usual port may be taken."""
    server = Server(start("dsv4 run serve", "--port 0", stdout=subprocess.DEVNULL))
    try:
        server.await_url()
        assert server.ask(SUM)["choices"][0]["message"]["content"] == "47 + 38 = 85."
    finally:
        server.process.send_signal(signal.SIGINT)
    server.wait().succeeded()


def test_chat(start):
    chat = start("dsv4 chat", stdin=subprocess.PIPE)
    chat.stdin.write(b"What is 12 + 30?\n")
    assert "12 + 30 = 42." in finish(chat).succeeded().stdout


PAGES = [ROOT / "README.md", ROOT / "demo" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_page_is_listed_and_every_link_leads_somewhere():
    assert [page for page in PAGES[1:] if f"| [{page.relative_to(ROOT)}]" not in readme.TEXT] == []
    for page in [*PAGES, ROOT / "CHANGELOG.md", ROOT / "tests/data/README.md"]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page, path)
