"""Commands whose output goes to a terminal, and a reply that would command one."""

import contextlib
import os
import pty
import select
import termios

from harness import finish

# The toy's tokenizer cuts the two bytes of a C1 control apart.
UNSAFE = "\x1b]0;title\x07\x1b[2J\r\x08\x7f\x9b31m é€\t."
SAFE = "]0;title[2J31m é€\t."
SAYING_UNSAFE = ["-t", 1, "-n", 50, "--reasoning-budget", 2, "--reasoning-budget-message", UNSAFE]
# The shell leads a session, so the first terminal that it opens becomes its own.
ON_TERMINAL = 'terminal=$1; shift; exec "$@" <>"$terminal" >&0 2>&0'


def on_terminal(launch, *command, status=0):
    """What the terminal gets. `launch` starts a list of words."""
    ours, theirs = pty.openpty()
    settings = termios.tcgetattr(theirs)
    settings[1] &= ~termios.OPOST
    termios.tcsetattr(theirs, termios.TCSANOW, settings)
    job = launch(["sh", "-c", ON_TERMINAL, "sh", os.ttyname(theirs), *command])
    shown = b""
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(os.close, ours)
        cleanup.callback(os.close, theirs)
        for _ in range(6000):
            has_ended = job.poll() is not None
            if select.select([ours], [], [], 0.02)[0]:
                shown += os.read(ours, 1 << 16)
            elif has_ended:
                break
    assert finish(job, timeout=10).status == status, shown
    return shown.decode()


def has_controls(text):
    return any((c < " " and c not in "\n\t") or "\x7f" <= c <= "\x9f" for c in text)
