"""Running a command so that it behaves as it does alone: the same signals, dispositions, descriptors and ending.

A wrapper with nothing left to do `become`s the command. One that must outlive it uses `call`.
"""

import ctypes
import os
import select
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Callable, Dict, Iterator, List, Mapping, Optional, Sequence

from gpuforge.base.system import interrupts
from gpuforge.errors import MissingError

Watch = Callable[[int], object]

# These cannot be caught, or report a fault of this process itself.
_OWN_SIGNALS = ("SIGKILL", "SIGSTOP", "SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL", "SIGTRAP", "SIGSYS")
_REAL_TIME = range(signal.SIGRTMIN, signal.SIGRTMAX + 1) if hasattr(signal, "SIGRTMIN") else ()
_CATCHABLE = {int(each) for each in signal.Signals if each.name not in _OWN_SIGNALS}.union(_REAL_TIME)
_PR_SET_PDEATHSIG = 1
_WATCH_SECONDS = 0.05
# A signal does not say whether it was sent to one process or to its whole group. The witness is a third member of the
# group that blocks every signal, and says whether it got one too. It waits a little, for senders such as systemd and
# pkill that signal one process after another.
_WITNESS = """
import os, signal, time
for (number,) in iter(lambda: os.read(0, 1), b""):
    time.sleep(0.02)
    os.write(1, b"y" if number in signal.sigpending() and signal.sigwait([number]) else b"n")
"""


def environment() -> Dict[str, str]:
    """Our environment, without the LC_CTYPE that Python sets when it starts in the C locale."""
    variables = dict(os.environ)
    if variables.get("LC_CTYPE") in ("C.UTF-8", "C.utf8", "UTF-8"):
        with suppress(OSError), open("/proc/self/environ", "rb") as file:
            given = [each[9:] for each in os.fsdecode(file.read()).split("\0") if each.startswith("LC_CTYPE=")]
            del variables["LC_CTYPE"]
            variables.update(("LC_CTYPE", value) for value in given)
    return variables


def become(argv: Sequence[str], env: Optional[Mapping[str, str]] = None) -> int:
    """Replace this process with the command. Windows cannot, so there this returns the command's exit code."""
    if sys.platform != "win32":
        sys.stdout.flush()
        sys.stderr.flush()
        _restore_inheritance(_ignored_signals())
        with _starting(argv):
            os.execvpe(argv[0], list(argv), environment() if env is None else env)
    return call(argv, env=env)


def call(
    argv: Sequence[str],
    *,
    cwd: Optional[str] = None,
    env: Optional[Mapping[str, str]] = None,
    stdout: Optional[int] = None,
    watch: Optional[Watch] = None,
) -> int:
    """Run the command to its end, and return its exit code, or minus the signal that ended it.

    While it runs, `watch` is called with its pid many times a second. `stdout` is a descriptor to use in place of ours.
    """
    options: Dict[str, Any] = {"cwd": cwd, "env": environment() if env is None else env, "stdout": stdout}
    if sys.platform == "win32" or threading.current_thread() is not threading.main_thread():
        with _starting(argv):
            return subprocess.call(argv, close_fds=False, **options)
    ignored, mask = _ignored_signals(), signal.pthread_sigmask(signal.SIG_BLOCK, [])
    prctl = getattr(ctypes.CDLL(None), "prctl", None)

    def prepare() -> None:
        if prctl:  # SIGKILL cannot be passed on, so the system is asked to do that.
            prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        _restore_inheritance(ignored)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    with ExitStack() as stack:
        stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        signal.pthread_sigmask(signal.SIG_BLOCK, _CATCHABLE)
        arrivals = _catch_all(until=stack)
        with _starting(argv):
            child = subprocess.Popen(argv, close_fds=False, preexec_fn=prepare, **options)
        stack.callback(child.kill)
        # With the command's words as its arguments, the witness is also hit by `pkill -f` when the command is.
        script = [sys.executable, "-I", "-S", "-c", _WITNESS, *argv]
        witness = subprocess.Popen(script, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        stack.enter_context(witness)
        stack.callback(witness.kill)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        child.returncode = _relay(child.pid, arrivals, witness, watch)
        return child.returncode


def end_like(code: int) -> int:
    """End this process by the signal that ended the command, if one did: only then does a shell's loop stop."""
    if code < 0 and sys.platform != "win32":
        import resource

        sys.stdout.flush()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Our core would replace the command's.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-code])
        _raise_with_default_action(-code)
    return interrupts.exit_code(code)


def _relay(pid: int, arrivals: int, witness: "subprocess.Popen[bytes]", watch: Optional[Watch]) -> int:
    """Pass on each signal that the command did not get itself, and stop when it stops."""
    pending: List[int] = []
    is_stopping = False
    while True:
        changed, status = os.waitpid(pid, os.WNOHANG | os.WUNTRACED)
        if changed and not os.WIFSTOPPED(status):
            return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        pending += _arrived(arrivals)
        is_stopping |= signal.SIGTSTP in pending
        # Whoever sends SIGSTOP to the command alone will also continue it alone, and would leave us stopped.
        if changed and (is_stopping or os.WSTOPSIG(status) != signal.SIGSTOP):
            _raise_with_default_action(os.WSTOPSIG(status))
            is_stopping = False
            pending = [other for other in pending + _arrived(arrivals) if other != os.WSTOPSIG(status)]
        if watch:
            watch(pid)
        if not pending:
            select.select([arrivals], [], [], _WATCH_SECONDS if watch else None)
            continue
        number = pending.pop(0)
        if number == signal.SIGCONT:
            witness.send_signal(number)
            os.kill(pid, number)
        elif number != signal.SIGCHLD:
            if _was_seen_by(witness, number) and os.getpgid(pid) == os.getpgrp():
                # The witness merges repeats of a signal, so those that have come meanwhile were the group's too.
                pending = [other for other in pending + _arrived(arrivals) if other != number]
            else:
                os.kill(pid, number)


def _arrived(arrivals: int) -> List[int]:
    """Handlers of signals that come together run in reverse, so this restores the system's order."""
    return sorted(os.read(arrivals, 256)) if select.select([arrivals], [], [], 0)[0] else []


def _was_seen_by(witness: "subprocess.Popen[bytes]", number: int) -> bool:
    assert witness.stdin and witness.stdout
    return witness.poll() is None and bool(witness.stdin.write(bytes([number]))) and witness.stdout.read(1) == b"y"


def _catch_all(until: ExitStack) -> int:
    """A descriptor that gives the number of each signal that arrives, whichever thread receives it."""
    reader, writer = os.pipe()
    until.callback(os.close, reader)
    until.callback(os.close, writer)
    os.set_blocking(writer, False)
    until.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer))
    for number in _CATCHABLE:
        until.callback(signal.signal, number, signal.signal(number, lambda *_: None) or signal.SIG_DFL)
    return reader


def _raise_with_default_action(number: int) -> None:
    handler = signal.signal(number, signal.SIG_DFL) if number in _CATCHABLE else None
    os.kill(os.getpid(), number)
    if handler is not None:
        signal.signal(number, handler)


def _ignored_signals() -> List[int]:
    """Python ignores SIGPIPE and SIGXFSZ as it starts, which hides whether our parent did."""
    ignored = {number for number in _CATCHABLE if signal.getsignal(number) == signal.SIG_IGN}
    return [*ignored - {signal.SIGPIPE, signal.SIGXFSZ}, *interrupts.ignored_at_start]


def _restore_inheritance(ignored: Sequence[int]) -> None:
    for number in _CATCHABLE:
        signal.signal(number, signal.SIG_IGN if number in ignored else signal.SIG_DFL)
    for descriptor, stream in enumerate((sys.__stdin__, sys.__stdout__, sys.__stderr__)):
        if stream is None:  # It was closed when we started.
            with suppress(OSError):
                os.set_inheritable(descriptor, False)


@contextmanager
def _starting(argv: Sequence[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MissingError(f"cannot run {argv[0]}: {error.strerror}", "install it, or check its path") from None
