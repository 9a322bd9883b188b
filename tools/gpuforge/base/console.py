"""What a command says: results on stdout, everything else on stderr, and errors as exit codes."""

from __future__ import annotations

import io
import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from gpuforge import errors
from gpuforge.base import interrupts

_ERASE_LINE = "\r\x1b[K"


def guard(action: Callable[[], int | None]) -> int:
    """Run a command's whole body, and return its exit code. No expected failure leaves as a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="surrogateescape")  # a path is printed as the bytes that name it
    with interrupts.handled():
        try:
            try:
                return action() or 0
            finally:
                sys.stdout.flush()
        except KeyboardInterrupt:
            number = interrupts.received()
            return errors.INTERRUPTED if number is None else 128 + number
        except BrokenPipeError:
            _drop_unwritten_output()
            return errors.CLOSED_PIPE
        except OSError as error:
            _drop_unwritten_output()
            return _report(errors.from_os_error(error))
        except errors.ForgeError as error:
            return _report(error)


def result(paths: Iterable[object], details: object = None, *, as_json: bool = False) -> None:
    """Print the result: the paths made, one a line, or `details` as one JSON object."""
    if as_json:
        print(json.dumps(details, indent=2, default=os.fspath))
    else:
        for path in paths:
            print(path)


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Lines that set `rows` out in columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def note(message: str) -> None:
    """Tell the user something. A log that cannot be written is no reason to stop a build."""
    with suppress(OSError):
        sys.stderr.write(f"{_ERASE_LINE if sys.stderr.isatty() else ''}{message}\n")
        sys.stderr.flush()


def warn(message: str) -> None:
    note(f"warning: {message}")


@contextmanager
def progress(message: str) -> Iterator[None]:
    """Announce long work; a terminal also shows its seconds counting up."""
    note(message)
    if not sys.stderr.isatty():
        yield
        return

    import threading

    done, start = threading.Event(), time.monotonic()

    def tick() -> None:
        while not done.wait(1):
            sys.stderr.write(f"{_ERASE_LINE}  {time.monotonic() - start:.0f} s\r")
        sys.stderr.write(_ERASE_LINE)

    ticker = threading.Thread(target=tick, daemon=True)
    ticker.start()
    try:
        yield
    finally:
        done.set()
        ticker.join()


def _report(error: errors.ForgeError) -> int:
    note(f"error: {error}")
    return error.exit_code


def _drop_unwritten_output() -> None:
    """Python flushes stdout once more as it exits, and would complain aloud if that failed too."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
