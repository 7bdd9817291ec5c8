"""dsv4 chat, through pipes and on a terminal."""

import fcntl
import http.server
import json
import os
import pty
import re
import select
import subprocess
import termios
import threading
from pathlib import Path

import pytest
from harness import finish, wait_for
from terminals import SAFE, UNSAFE, has_controls, on_terminal


@pytest.fixture
def chat(dsv4, build_dir):
    def chat(typed, *flags, **options):
        job = dsv4.launch([build_dir / "dsv4", "chat", *flags], stdin=subprocess.PIPE, **options)
        job.stdin.write(typed.encode())
        return finish(job)

    return chat


class Terminal:
    def __init__(self, dsv4, command):
        self.ours, theirs = pty.openpty()
        self.job = dsv4.launch(
            ["sh", "-c", 'exec "$@" 2>&1', "sh", *command],
            env={"TERM": "xterm", "NO_COLOR": ""},
            stdin=theirs,
            stdout=theirs,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(theirs)

    def read_until(self, part):
        seen = b""
        while part.encode() not in seen:
            assert select.select([self.ours], [], [], 120)[0], seen
            seen += os.read(self.ours, 1)
        return seen.decode()

    def type(self, keys):
        """At the next prompt, once the editor has the terminal."""
        self.read_until("> ")
        while termios.tcgetattr(self.ours)[3] & termios.ICANON:
            select.select([], [], [], 0.01)
        os.write(self.ours, keys.encode())


def prompt_lengths(server):
    return [int(n) for n in re.findall(r"prompt (\d+) tokens", server.log)]


def test_it_starts_a_server_and_ends_it(chat):
    outcome = chat("What is 47 + 38?\n", "-np", 2, "-t", 1, "--reasoning", "off").succeeded()
    assert outcome.stdout.endswith("So 47 + 38 = 85.\n") and "<think>" not in outcome.stdout
    assert "rank 1 on" in outcome.stderr


def test_utf16_is_refused(chat, serve):
    typed = "Hi\n".encode("utf-16-le").decode()
    assert "UTF-16" in chat(typed, "--url", serve().url).error()


def test_commands_shape_the_conversation(chat, serve):
    server = serve()
    lines = [
        "Hello",
        "",
        "Hello",
        "/undo",
        "/claer",
        "/think off",
        "Hello",
        "/clear",
        "Hel\\",
        "lo",
        "/exit",
        "x",
    ]
    outcome = chat(
        "\ufeff/clear\n" + "\r\n".join(lines),
        "--url",
        server.url + "/chat/completions/",
        "-sys",
        "Be brief.",
    ).succeeded()
    server.stop()
    first, second, third, fourth = prompt_lengths(server)
    assert first < fourth < second and third == second
    assert outcome.stdout.count("<think>") == 2


def test_tls_and_a_key(chat, serve, certificate):
    env = {"DSV4_API_KEY": "secret"}
    server = serve(*certificate, env=env)
    flags = ["--url", server.url, "--cacert", certificate[1]]
    assert "= 85." in chat("What is 47 + 38?", *flags, env=env).succeeded().stdout
    assert "DSV4_API_KEY" in chat("", *flags).error()
    assert "self-signed" in chat("", *flags[:2], env=env).error(status=1)
    other_name = ["--url", server.url.replace("127.0.0.1", "localhost"), *flags[2:]]
    assert "mismatch" in chat("", *other_name, env=env).error(status=1)


def test_failures(chat, serve):
    server = serve("-c", 64)
    assert "exceed the context" in chat("word " * 99, "--url", server.url).error()
    assert "-m is no flag" in chat("", "--url", server.url, "-m", "x").error()
    assert "no URL" in chat("", "--url", "ftp://localhost").error()
    server.stop()
    assert "is a server listening" in chat("", "--url", server.url).error(status=1)
    assert "missing" in chat("", "-m", "missing").error()


class UnsafeServer(http.server.BaseHTTPRequestHandler):
    """Sends UNSAFE a character at a time, and then again as an error."""

    def answer(self, body):
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.answer(b'{"data": [{"id": "model"}]}')

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        events = [{"choices": [{"delta": {"content": character}}]} for character in UNSAFE]
        events.append({"error": {"message": UNSAFE}})
        lines = [f"data: {json.dumps(event, ensure_ascii=False)}\n\n" for event in events]
        self.answer("".join(lines).encode())


def test_a_server_cannot_command_the_terminal(chat, dsv4, build_dir):
    with http.server.HTTPServer(("127.0.0.1", 0), UnsafeServer) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        flags = ["--url", f"http://127.0.0.1:{server.server_port}"]
        command = ["sh", "-c", 'echo Hi | "$@"', "sh", build_dir / "dsv4", "chat", *flags]
        shown, piped = on_terminal(dsv4.launch, *command, status=1), chat("Hi\n", *flags)
        server.shutdown()
    assert shown.startswith(f"{SAFE}\n\ndsv4: error: \\x1b]0;title") and not has_controls(shown)
    assert piped.stdout == UNSAFE + "\n"


def test_a_failed_write_ends_the_chat(dsv4, build_dir, serve):
    server = serve("--ignore-eos", "-n", 16000)
    line = 'printf "Hi\\nHi\\n" | "$@" >/dev/full'
    job = dsv4.launch(["sh", "-c", line, "sh", build_dir / "dsv4", "chat", "--url", server.url])
    assert "standard output: No space left" in finish(job, timeout=10).error(status=1)


def test_ctrl_c_drops_the_line_while_the_editor_is_writing(dsv4, build_dir, serve):
    terminal = Terminal(dsv4, [build_dir / "dsv4", "chat", "--url", serve().url])
    terminal.type("d")
    terminal.read_until("d")
    process = Path(f"/proc/{terminal.job.pid}")
    theirs = os.open(process / "fd/0", os.O_RDWR | os.O_NOCTTY)
    termios.tcflow(theirs, termios.TCOOFF)
    before = (process / "io").read_text()
    os.write(terminal.ours, b"r")
    wait_for(lambda: (process / "io").read_text() != before, "the editor to read the key")
    os.write(terminal.ours, b"\x03")
    assert select.select([theirs], [], [], 60)[0], "Ctrl-C was not kept for the editor"
    termios.tcflow(theirs, termios.TCOON)
    os.close(theirs)
    terminal.type("/exit\r")
    assert terminal.job.wait(timeout=60) == 0


def test_ctrl_c_in_a_history_search_does_not_end_the_chat(dsv4, build_dir, serve):
    terminal = Terminal(dsv4, [build_dir / "dsv4", "chat", "--url", serve().url])
    terminal.type("\x12")
    terminal.read_until("bck:")
    os.write(terminal.ours, b"\x03")
    terminal.type("What is 47 + 38?\r")
    terminal.read_until("= 85.")
    terminal.job.terminate()
    terminal.job.wait(timeout=60)


def test_editing_dimming_and_ctrl_c(dsv4, build_dir, serve):
    server = serve("--ignore-eos", "-n", 16000)
    terminal = Terminal(dsv4, [build_dir / "dsv4", "chat", "--url", server.url])
    terminal.type("dropped")
    terminal.read_until("dropped")
    os.write(terminal.ours, b"\x03")
    terminal.type("is 47 + 39\x7f8?\x01What \r")
    assert "\x1b[2m47 + 38. Ones" in (shown := terminal.read_until("= 85."))
    assert shown.index("\x1b[0m") > shown.index("= 8.")
    os.write(terminal.ours, b"\x03")
    terminal.read_until("cancelled")
    server.await_metric("sequences_running", 0)
    terminal.type("\x1b[A\r")
    terminal.read_until("= 85.")
    os.write(terminal.ours, b"\x03")
    terminal.read_until("cancelled")
    terminal.type("\x04")
    assert terminal.job.wait(timeout=60) == 0
