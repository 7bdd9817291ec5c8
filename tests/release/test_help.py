"""--help, and the man pages and the completion that are made from it."""

import re
import shlex
import subprocess

import pytest
from harness import ROOT, finish

COMMANDS = ["run", "submit", "chat", "report", "sweep", "tokenize", "parse", "plan"]
MODES = ["generate", "batch", "serve", "score", "bench", "check"]
PAGES = [("dsv4", name) for name in COMMANDS] + [("dsv4-rank", name) for name in MODES]


def test_help_and_bad_flags_need_no_mpi(dsv4):
    broken = {"OMPI_MCA_pml": "none-such"}
    assert dsv4.run(env=broken).status != 0
    assert "--logits" in dsv4.run("score", "--help", env=broken).succeeded().stdout
    assert "did you mean --logits" in dsv4.run("score", "--logit", env=broken).error()
    assert dsv4.generate("--raw", "-p", "--help", "-n", 1)["tokens"]


@pytest.mark.parametrize(
    ("typed", "usage"),
    [
        ("help", "dsv4 COMMAND"),
        ("help plan", "dsv4 plan"),
        ("help batch", "dsv4 run batch"),
        ("help submit batch", "dsv4 run batch"),
        ("run serve --help", "dsv4 run serve"),
        ("run -np 64 score -h", "dsv4 run score"),
    ],
)
def test_help_shows_the_command_that_was_typed(dsv4, build_dir, typed, usage):
    job = dsv4.launch([build_dir / "dsv4", *typed.split()], env={"PATH": "/nowhere"})
    assert finish(job).succeeded().stdout.startswith(f"Usage: {usage} ")


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("run-batch -i in.jsonl", "`dsv4 run batch`"),
        ("run serve deepseek-ai/DeepSeek-V4-Flash", "given with -m"),
        ("submit serve deepseek-ai/DeepSeek-V4-Flash", "given with -m"),
        ("submit serve --api-key k", "can read a command line"),
        ("run batch --served-model-name x", "only serve and chat"),
        ("plan --enforce-eager", "`dsv4 run --no-cuda-graphs`"),
        ("run -hf a/b:Q4_K", "-m ORG/NAME/PATH"),
        ("run -p hi generate", "a mode comes before"),
        ("run -p hi -np 2", "--ranks N"),
        ("submit -np 2 generate", "--ranks N"),
        ("run --max-tokens 3", "-n sets"),
    ],
)
def test_a_habit_gets_a_hint(dsv4, build_dir, typed, hint):
    assert hint in finish(dsv4.launch([build_dir / "dsv4", *typed.split()])).error()


def test_other_engines_flags_work_or_get_a_hint(dsv4):
    """As the manual's table has them."""
    page = (ROOT / "docs" / "quick-start.md").read_text().split("## Flags of vLLM and llama.cpp")[1]
    helps = "".join(dsv4.run(mode, "--help").stdout for mode in MODES)
    ours = set(re.findall(r"(?:^  |, )(-[-\w]+)", helps, re.M))
    rows = re.findall(r"^\|(.*?\|.*?)\|", page.split("\n## ")[0], re.M)
    theirs = set(re.findall(r"`(-[-\w]+)", "".join(rows)))
    assert {"--max-model-len", "--served-model-name"} <= theirs & ours and {"-ngl", "-hf"} <= theirs
    for flag in theirs - ours:
        message = dsv4.run("serve", flag, 1, "--help").error()
        assert "--help lists" not in message and "did you mean" not in message, message


@pytest.mark.parametrize(("program", "name"), PAGES)
def test_a_man_page_has_every_flag_and_its_help(dsv4, installed, program, name):
    text = finish(dsv4.launch([installed / "bin" / program, name, "--help"])).succeeded().stdout
    page = installed / f"share/man/man1/{program}-{name}.1"
    groff = ["groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=300n", page]
    shown = subprocess.run(groff, capture_output=True, text=True, check=True)
    assert shown.stderr == ""
    flags = re.findall(r"^  (-.*?)(?:  +|\n +)(.*)", text, re.MULTILINE)
    assert len(flags) == text.count("\n  -") > 0
    for flag, meaning in flags:
        assert re.search(rf"^ +{re.escape(flag)}\s+{re.escape(meaning)}$", shown.stdout, re.M)


def test_the_page_of_commands_has_them_all(dsv4, build_dir):
    manual = (ROOT / "docs" / "quick-start.md").read_text()
    listed = dsv4.run("--help").stdout + finish(dsv4.launch([build_dir / "dsv4", "-h"])).stdout
    names = re.findall(r"^  ([a-z]+)  ", listed, re.MULTILINE)
    assert sorted(names) == sorted([*COMMANDS, *MODES, "node"])
    assert [name for name in names if not re.search(rf"^\| `(dsv4 )?{name}`", manual, re.M)] == []


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("dsv4 s", "submit sweep"),
        ("dsv4 run b", "batch bench"),
        ("dsv4 run --hostf", "--hostfile"),
        ("dsv4 run --top-", "--top-k --top-n-sigma --top-nsigma --top-p"),
        ("dsv4 run batch --dead", "--deadline"),
        ("dsv4 run score --dead", ""),
        ("dsv4 submit -N 2 se", "serve"),
        ("dsv4 submit -N 2 serve --po", "--port"),
        ("dsv4 sweep --repe", "--repetitions"),
        ("dsv4 chat -rea o", "off on"),
        ("dsv4-rank sc", "score"),
        ("dsv4-rank --backend c", "cpu cuda"),
        ("dsv4-rank --backend = c", "cpu cuda"),  # as bash splits --backend=c
        ("dsv4-rank -m b", ""),
        ("dsv4-rank --json --no-cu", "--no-cuda-graphs"),
    ],
)
def test_completion(dsv4, installed, typed, offered):
    words = typed.split()
    source = installed / "share/bash-completion/completions" / words[0]
    script = f"""PATH={shlex.quote(str(installed / "bin"))}:$PATH
        source {shlex.quote(str(source))}
        COMP_WORDS=({typed}) COMP_CWORD={len(words) - 1}
        _dsv4
        echo "${{COMPREPLY[@]}}"
    """
    outcome = finish(dsv4.launch(["bash", "-c", script])).succeeded()
    assert (sorted(outcome.stdout.split()), outcome.stderr) == (offered.split(), "")


def test_the_ranks_have_every_flag_that_the_launcher_knows_of(dsv4):
    table = (ROOT / "launcher" / "rank_flags.c").read_text()
    known = " ".join(re.findall(r'\{"(-.*?)"', table)).split()
    helps = "".join(dsv4.run(mode, "--help").succeeded().stdout for mode in MODES)
    assert len(known) > 30 and set(known) <= set(re.findall(r"(?:^  |, )(-[-\w]+)", helps, re.M))
