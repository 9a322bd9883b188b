"""Ctrl-C and SIGTERM: end the children, then unwind once."""

from __future__ import annotations

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

# One Ctrl-C arrives several times: from the terminal, and again from each door that passes it on.
_ECHO_SECONDS = 2.0

# How to signal each running child. Worker threads never see an interrupt, so the handler reaches their children here.
children: set[Callable[[int], None]] = set()
_received: list[tuple[int, float]] = []


def received() -> int | None:
    """The signal that interrupted the work under way, if one has."""
    return _received[0][0] if _received else None


def pass_on(number: int) -> None:
    """Send a signal to every running child."""
    for send in list(children):
        with suppress(OSError, ValueError):  # gone already, or a signal that Windows cannot send
            send(number)


@contextmanager
def handled() -> Iterator[None]:
    """Within the block, SIGINT and SIGTERM go to the children and raise one `KeyboardInterrupt`."""
    with ExitStack() as stack:
        stack.callback(_received.clear)
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) != signal.SIG_IGN:  # a background job stays deaf to Ctrl-C
                with suppress(ValueError):  # only the main thread has handlers
                    stack.callback(signal.signal, number, signal.signal(number, _interrupt))
        yield


def _interrupt(number: int, _frame: object) -> None:
    now = time.monotonic()
    if _received and now - _received[-1][1] < _ECHO_SECONDS:
        return
    _received.append((number, now))
    pass_on(number)
    raise KeyboardInterrupt
