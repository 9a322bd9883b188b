"""Ctrl-C, SIGTERM and SIGHUP: end the children, then unwind once."""

import signal
import time
from contextlib import ExitStack, contextmanager, suppress
from threading import get_ident
from typing import Callable, Iterator, List, Optional, Set, Tuple

# One Ctrl-C arrives several times: from the terminal, and again from each parent process that passes it on.
_REPEAT_SECONDS = 2.0
_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]

# How to signal each running child. Worker threads never see an interrupt, so the handler reaches their children here.
children: Set[Callable[[int], None]] = set()
# The signals that our parent had ignored, and that we have reset. A wrapped command must inherit them as ignored.
ignored_at_start: Set[int] = set()
_received: List[Tuple[int, float]] = []
_deferring_threads: Set[int] = set()


def received() -> Optional[int]:
    """The signal that interrupted the work under way, if one has."""
    return _received[0][0] if _received else None


def check() -> None:
    """Unwind if a signal has come. The handler itself can raise only in the main thread."""
    if _received:
        raise KeyboardInterrupt


def exit_code(returncode: int) -> int:
    """Python gives -N for a program that signal N ended. A shell gives 128+N, and so do we."""
    return returncode if returncode >= 0 else 128 - returncode


@contextmanager
def handled() -> Iterator[None]:
    """Within the block, these signals go to the children and raise one `KeyboardInterrupt`."""
    with ExitStack() as stack:
        stack.callback(_received.clear)
        for number in _SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # A background job and nohup keep their choice.
                with suppress(ValueError):  # Only the main thread has handlers.
                    stack.callback(signal.signal, number, signal.signal(number, _interrupt))
        stack.enter_context(exit_codes_kept())
        yield


@contextmanager
def exit_codes_kept() -> Iterator[None]:
    """Where a parent has ignored SIGCHLD, the system discards exit codes, and every child seems to have succeeded."""
    with ExitStack() as stack:
        if hasattr(signal, "SIGCHLD") and signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN:
            with suppress(ValueError):
                stack.callback(signal.signal, signal.SIGCHLD, signal.signal(signal.SIGCHLD, signal.SIG_DFL))
                ignored_at_start.add(signal.SIGCHLD)
                stack.callback(ignored_at_start.clear)
        yield


@contextmanager
def deferred() -> Iterator[None]:
    """Within the block, a first signal raises nothing in this thread. The caller must ask `received` afterwards."""
    _deferring_threads.add(get_ident())
    try:
        yield
    finally:
        _deferring_threads.discard(get_ident())


def _interrupt(number: int, _frame: object) -> None:
    now = time.monotonic()
    if _received and now - _received[-1][1] < _REPEAT_SECONDS:
        return
    _received.append((number, now))
    for send in list(children):
        with suppress(OSError, ValueError):  # It has ended, or Windows cannot send this signal.
            send(number)
    if len(_received) > 1 or get_ident() not in _deferring_threads:
        raise KeyboardInterrupt
