import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from gpuforge import errors
from gpuforge.base import console, files, locks, processes
from gpuforge_support.running import SIGNAL_WHILE_A_CHILD_STARTS, UNPRIVILEGED, is_running, python, wait_until


def test_a_daemon_that_keeps_the_pipe_is_not_waited_for():
    daemon = int(processes.run(["sh", "-c", "sleep 600 & echo $!"], step="starting").stdout)
    assert is_running(daemon)
    os.kill(daemon, signal.SIGKILL)


def test_input_and_output_may_both_outgrow_a_pipe():
    content = "é\n" * 300_000
    done = processes.run(["sh", "-c", "cat; head -c 300000 /dev/zero >&2"], step="copying", stdin=content)
    assert (done.stdout, done.stderr) == (content, "\0" * 300_000)


def test_a_child_that_closes_its_pipes_still_has_a_time_limit():
    with pytest.raises(errors.ChildError, match="did not finish"):
        processes.run(["sh", "-c", "exec sleep 600 >&- 2>&-"], step="sleeping", timeout=0.1)


def test_streamed_output_is_logged_and_masked_and_only_its_end_is_held(tmp_path, capfd):
    script = "head -c 100000 /dev/zero | tr '\\0' x; echo hunter2 >&2; exit 3"
    with (tmp_path / "log").open("wb") as log, pytest.raises(errors.ChildError, match="exit code 3") as failure:
        processes.stream(["sh", "-c", script], step="building", log=log, secrets=[b"hunter2"])
    assert (tmp_path / "log").read_text() == capfd.readouterr().err == "x" * 100_000 + "***\n"
    assert failure.value.output.endswith("x***")
    assert len(failure.value.output) < 10_000
    assert "hunter2" not in str(failure.value)


@pytest.mark.parametrize(("number", "code"), [(signal.SIGKILL, -9), (signal.SIGHUP, 129)])
def test_a_childs_own_group_has_ended_by_the_time_that_our_lock_is_free(tmp_path, number, code):
    script = """
from gpuforge.base import console, locks, processes
def main():
    with locks.held_folder("."):
        processes.stream(["sh", "-c", "(trap '' TERM; exec sleep 600) & echo $! > new; mv new pid; wait"], step="s")
exit(console.guard(main))
"""
    child = python(script, cwd=tmp_path, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL))
    wait_until((tmp_path / "pid").exists)
    grandchild = int((tmp_path / "pid").read_text())
    assert is_running(grandchild)
    child.send_signal(number)
    assert child.wait() == code
    with locks.held_folder(tmp_path):
        assert has_been_killed(grandchild)


def has_been_killed(pid):
    """A process that SIGKILL has reached runs no more of its own code, though it may not have gone yet."""
    try:
        status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    except (FileNotFoundError, ProcessLookupError):
        return True
    return bool(int(status["ShdPnd"], 16) >> signal.SIGKILL - 1 & 1) or not is_running(pid)


def test_a_failure_is_seen_though_our_parent_ignores_sigchld():
    script = """
from gpuforge.base import console, processes
exit(console.guard(lambda: processes.run(["sh", "-c", "exit 7"], step="compiling") and None))
"""
    child = python(script, preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN))
    assert "compiling failed (exit code 7)" in child.communicate()[1]
    assert child.returncode == 1


def test_a_signal_that_comes_while_a_child_starts_ends_that_child(tmp_path):
    script = """
from gpuforge.base import console, processes
def main():
    with processes.started(["sleep", "600"], grace=600):
        pass
exit(console.guard(main))
"""
    assert python(SIGNAL_WHILE_A_CHILD_STARTS + script, cwd=tmp_path).wait(60) == 143
    assert not is_running(int((tmp_path / "pid").read_text()))


def test_our_lock_and_that_of_filelock_exclude_each_other(tmp_path):
    """Release 0.1.0 locks with filelock, and may share a cache with this one."""
    import filelock

    with filelock.FileLock(tmp_path / "lock"), locks.attempt(tmp_path / "lock") as free:
        assert not free
    with locks.held(tmp_path / "lock", "it"), pytest.raises(filelock.Timeout):
        filelock.FileLock(tmp_path / "lock").acquire(timeout=0)


def test_a_read_only_tree_is_discarded_and_what_it_links_to_is_not(tmp_path):
    (tmp_path / "ours/pack").mkdir(parents=True)
    (tmp_path / "ours/pack/file").touch(0o444)
    (tmp_path / "users").mkdir()
    (tmp_path / "users/file").touch()
    (tmp_path / "ours/link").symlink_to(tmp_path / "users")
    (tmp_path / "ours/pack").chmod(0o500)
    code = f"from {files.__name__} import discard; discard('ours')"
    subprocess.run([*UNPRIVILEGED, sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["file", "users"]


def test_an_end_that_only_looks_like_a_secret_is_not_withheld():
    assert processes.stream(["printf", "a hunt"], step="printing", secrets=[b"hunter2"]) == "a hunt"


def test_a_child_that_keeps_our_locks_holds_them_after_we_are_killed(tmp_path):
    script = """
from gpuforge.base import locks, processes
with locks.held("lock", "it"):
    processes.run(["sh", "-c", "echo $$ > new; mv new pid; exec sleep 600"], step="s", keep_locks=True)
"""
    parent = python(script, cwd=tmp_path)
    wait_until((tmp_path / "pid").exists)
    parent.kill()
    parent.wait()
    with locks.attempt(tmp_path / "lock") as free:
        os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)
        assert not free


def test_a_repeated_ctrl_c_does_not_cut_the_clearing_up_short(capsys):
    def work():
        try:
            signal.raise_signal(signal.SIGINT)
        finally:
            signal.raise_signal(signal.SIGINT)
            print("cleared up")

    assert (console.guard(work), capsys.readouterr().out) == (130, "cleared up\n")


def test_a_signal_that_nohup_ignores_stays_ignored():
    script = """
import signal
from gpuforge.base import console
exit(console.guard(lambda: signal.raise_signal(signal.SIGHUP)))
"""
    assert python(script, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)).wait() == 0
