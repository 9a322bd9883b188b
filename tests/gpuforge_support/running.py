"""Child processes for tests, and ways to watch them."""

import os
import subprocess
import sys
import time
from pathlib import Path

# The same file, as different people and editors save it.
SAVINGS = {
    "clean": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "blank lines": lambda text: "\n\n" + text + "\n \n",
}
# What starts a program that file modes apply to, which they do not for root.
UNPRIVILEGED = ["unshare", "--map-user=54321"] if os.getuid() == 0 else []
# The start of a script that is sent SIGTERM just as its child exists, before `Popen` returns. It notes the child's pid.
SIGNAL_WHILE_A_CHILD_STARTS = """
import os, pathlib, signal, subprocess
class Popen(subprocess.Popen):
    def __init__(self, argv, **options):
        super().__init__(argv, **options)
        if argv[0] == "sleep":
            pathlib.Path("pid").write_text(str(self.pid))
            os.kill(os.getpid(), signal.SIGTERM)
subprocess.Popen = Popen
"""


def python(code, *arguments, **options):
    """Start a script that talks to the test through its stdin and stdout."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-c", code, *map(str, arguments)], text=True, **pipes | options)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def tree(folder):
    """Every file's bytes, by its name in the folder."""
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
