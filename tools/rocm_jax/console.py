"""Results on stdout, everything else on stderr, and failures as exit codes.

All text leaves as UTF-8 bytes, unbuffered. In a container's C locale, CPython 3.6 would refuse to print an accent.
"""

import json
import os
import signal
from contextlib import suppress
from typing import Callable, Iterable

from rocm_jax import errors

_STDOUT, _STDERR = 1, 2


class _Signalled(KeyboardInterrupt):
    """Being told to stop unwinds the stack as Ctrl-C does."""


def guard(action: Callable[[], None]) -> int:
    """Run a command, and return its exit code."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # nohup's choice stands
            signal.signal(number, _unwind)
    problems = errors.Problems()
    try:
        action()
        return 0
    except KeyboardInterrupt as interruption:
        return 128 + int(interruption.args[0] if isinstance(interruption, _Signalled) else signal.SIGINT)
    except BrokenPipeError:
        return 128 + int(signal.SIGPIPE)
    except OSError as error:
        problems.add(errors.explained(error))
    except errors.Failure as failure:
        problems.add(failure)
    except errors.Problems as several:
        problems = several
    for each in problems.failures:
        note(f"error: {each}")
    return problems.exit_code


def result(lines: Iterable[str], details: object, as_json: bool) -> None:
    _write(_STDOUT, to_json(details) if as_json else encoded("".join(line + "\n" for line in lines)))


def note(message: str) -> None:
    relay(encoded(message + "\n"))


def warn(message: str) -> None:
    note("warning: " + message)


def relay(data: bytes) -> None:
    """Pass bytes to stderr. A terminal that has gone away is no reason to lose hours of building."""
    with suppress(OSError):
        _write(_STDERR, data)


def encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def to_json(data: object) -> bytes:
    return encoded(json.dumps(data, indent=2, ensure_ascii=False) + "\n")


def _write(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def _unwind(number: int, frame: object) -> None:
    raise _Signalled(number)
