"""The real Claude Code and Codex edit a file, through a server whose replies are scripted."""

import importlib.metadata
import itertools
import json
import os
import re
import shutil
import subprocess

import pytest
from harness import ROOT, SANITIZER_SETTINGS
from servers import Server

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("dialect", ["v4", "v41"])]
CODEX_CONFIG = """\
model = "deepseek-v4"
model_provider = "dsv4"
model_context_window = 262144
check_for_update_on_startup = false

[model_providers.dsv4]
name = "dsv4"
base_url = "{url}"

[analytics]
enabled = false

[feedback]
enabled = false
"""


def program(package, name):
    files = importlib.metadata.files(package)
    return next(file.locate() for file in files if file.name == name)


def calling(dialect, name, **arguments):
    block, space = ("tool_calls", "") if dialect == "v4" else (" calls", " ")
    lines = [f'<｜DSML｜{block}>\n<｜DSML｜{space}invoke name="{name}">']
    tag = f"｜DSML｜{space}parameter"
    lines += [
        f'<{tag} name="{key}" string="true">{text}</{tag}>' for key, text in arguments.items()
    ]
    lines += [f"</｜DSML｜{space}invoke>\n</｜DSML｜{block}>"]
    return f"I will use {name}.</think>\n\n" + "\n".join(lines)


@pytest.fixture
def note(tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work" / "note.txt").write_text("teh end\n")
    return tmp_path / "work" / "note.txt"


@pytest.fixture
def scripted(build_dir, tmp_path, dialect):
    """Starts a server in a network namespace that has only loopback."""
    if not shutil.which("ip") or subprocess.run(["unshare", "-n", "true"]).returncode != 0:
        pytest.skip("cannot make a network namespace")
    tokenizer = json.loads((ROOT / "demo/model/tokenizer.json").read_text())
    added = tokenizer["added_tokens"]
    added.append(added[-1] | {"id": max(t["id"] for t in added) + 1, "content": "<｜System｜>"})
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    started = []

    def start(*calls):
        command = ["unshare", "-n", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        command += [build_dir / "tests/unit/scripted_server", tmp_path / "tokenizer.json", dialect]
        command += [*calls, "That is all.</think>It is fixed."]
        env = os.environ | SANITIZER_SETTINGS
        started.append(Server(subprocess.Popen(command, stderr=subprocess.PIPE, env=env)))
        started[0].await_url()
        return started[0]

    yield start
    started[0].stop()


def finish_task(server, note, command, **env):
    inside = ["nsenter", f"--net=/proc/{server.process.pid}/ns/net", *command, "Fix the typo."]
    env |= {"PATH": "/usr/bin:/bin", "HOME": str(note.parents[1])}
    done = subprocess.run(
        inside,
        cwd=note.parent,
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0 and "It is fixed." in done.stdout, (done, server.log)
    assert note.read_text() == "the end\n", (done, server.log)
    turns = re.findall(r"prompt (\d+) tokens, (\d+) of them cached", server.log)
    print(turns)
    assert len(turns) == 4 and "warning" not in server.log.replace("warning: tools of", ""), (
        server.log
    )
    for (earlier, _), (_, cached) in itertools.pairwise(turns):
        assert int(cached) >= 0.95 * int(earlier), turns


def test_claude_code(scripted, note, dialect):
    server = scripted(
        calling(dialect, "Read", file_path=note),
        calling(dialect, "Edit", file_path=note, old_string="teh", new_string="the"),
        calling(dialect, "Bash", command="cat note.txt"),
    )
    finish_task(
        server,
        note,
        [program("claude-agent-sdk", "claude"), "--permission-mode", "acceptEdits", "-p"],
        ANTHROPIC_BASE_URL=server.url.removesuffix("/v1"),
        ANTHROPIC_AUTH_TOKEN="none",
        ANTHROPIC_MODEL="deepseek-v4",
        CLAUDE_CODE_MAX_CONTEXT_TOKENS="262144",
        CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
        DISABLE_TELEMETRY="1",
        DISABLE_AUTOUPDATER="1",
        DISABLE_ERROR_REPORTING="1",
    )


def test_codex(scripted, note, dialect, tmp_path):
    commands = ["cat note.txt", "sed -i s/teh/the/ note.txt", "wc note.txt"]
    server = scripted(*(calling(dialect, "exec_command", cmd=command) for command in commands))
    (tmp_path / ".codex").mkdir()
    (tmp_path / ".codex" / "config.toml").write_text(CODEX_CONFIG.format(url=server.url))
    flags = ["exec", "--skip-git-repo-check", "--sandbox", "workspace-write"]
    finish_task(server, note, [program("openai-codex-cli-bin", "codex"), *flags])
