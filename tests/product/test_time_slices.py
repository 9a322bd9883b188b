"""The benchmarks' way of timing commands in turns. Nothing here depends on the machine's speed."""

import subprocess
import sys

import pytest

from gpuforge.base import locations

# It works until it has been continued ten times, and notes each turn.
WORKER = """
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCONT])
with open("turns", "ab", buffering=0) as log:
    for _ in range(10):
        signal.sigwait([signal.SIGCONT])
        log.write(sys.argv[1].encode())
"""
IN_A_SESSION = "import subprocess, sys; subprocess.run([sys.executable, *sys.argv[1:]], start_new_session=True)"


def sliced(folder, **commands):
    commands = {name: [sys.executable, "-c", *words] for name, words in commands.items()}
    script = f"from benchmarks import time_slices; print(*time_slices.seconds({commands!r}))"
    path = f"import sys; sys.path[:0] = {[str(locations.PROJECT), str(locations.PACKAGES)]!r}; "
    return subprocess.run([sys.executable, "-c", path + script], cwd=folder, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize("through", [[], [IN_A_SESSION, "-c"]], ids=["itself", "a helper in another session"])
def test_commands_take_turns(tmp_path, through):
    done = sliced(tmp_path, a=[WORKER, "a"], b=[*through, WORKER, "b"])
    assert done.stdout == "a b\n", done.stderr
    turns = (tmp_path / "turns").read_text()
    assert sorted(turns) == sorted("ab" * 10) and "abab" in turns


def test_a_failure_shows_its_output_and_ends_the_others(tmp_path):
    done = sliced(tmp_path, endless=["while True: pass"], broken=["raise SystemExit('its own words')"])
    assert done.returncode and "broken failed (exit code 1)" in done.stderr and "\nits own words" in done.stderr
