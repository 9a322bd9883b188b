"""What a command says: results on stdout, everything else on stderr, and errors as exit codes."""

import os
import re
import signal
import sys
import threading
import time
from contextlib import contextmanager, suppress
from typing import Callable, Container, Iterable, Iterator, List, Optional, Sequence

from gpuforge import errors
from gpuforge.base import credentials, text
from gpuforge.base.system import interrupts, streams

# The progress counter is erased with spaces, since old Windows consoles print escape codes as they are.
_ERASE_COUNTER = "\r" + " " * 12 + "\r"
# What Python says when it has no room for a library, or for a thread's stack.
_OUT_OF_MEMORY = ("failed to map segment", "Cannot allocate memory", "can't start new thread")
# Work that runs in parallel shares one counter.
_counter = threading.Lock()


def guard(action: Callable[[], Optional[int]]) -> int:
    """Run a command's whole body, and return its exit code. No expected failure leaves as a traceback."""
    streams.prepare()
    problems = errors.Problems()
    with interrupts.handled():
        try:
            try:
                return action() or 0
            finally:
                sys.stdout.flush()
        except KeyboardInterrupt:
            return interrupts.exit_code(-(interrupts.received() or signal.SIGINT))
        except BrokenPipeError:
            return errors.CLOSED_PIPE
        except OSError as error:
            problems.add(errors.from_os_error(error))
        except (MemoryError, ImportError, RuntimeError) as error:
            if not isinstance(error, MemoryError) and not any(sign in str(error) for sign in _OUT_OF_MEMORY):
                raise
            problems.add(errors.BuildError("out of memory", "free some memory, or raise this process's limit"))
        except errors.ForgeError as error:
            problems.add(error)
        except errors.Problems as several:
            problems = several
        finally:
            for failure in problems.failures:
                note(credentials.masked(f"error: {failure}"))
            streams.drop_unwritten()
    return problems.exit_code


def result(paths: Iterable[object], details: object = None, *, as_json: bool = False) -> None:
    """Print the result: the paths made, one a line, or `details` as one JSON object."""
    if as_json:
        sys.stdout.write(text.to_json(details).decode())
    else:
        for path in paths:
            print(path)


def table(rows: Sequence[Sequence[str]], *, right: Container[int] = ()) -> List[str]:
    """Lines that set `rows` out in columns. Those whose index is in `right` are aligned to the right."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    layout = "  ".join(f"{{:{'>' if index in right else '<'}{width or ''}}}" for index, width in enumerate(widths))
    return [printable(layout.format(*row)).rstrip() for row in rows]


def printable(line: str) -> str:
    """The line without control characters, so that a user's text cannot steer the terminal."""
    return re.sub("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]", " ", line)


def listed(names: Sequence[str], most: int = 6) -> str:
    """The first few names, and how many more there are, so that a message stays short."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def note(message: str) -> None:
    """Tell the user something. A log that cannot be written is no reason to stop a build."""
    _show(f"{_ERASE_COUNTER if sys.stderr.isatty() else ''}{message}\n")


def warn(message: str) -> None:
    note(f"warning: {message}")


def relay(data: bytes) -> None:
    """Pass a program's output on to stderr, as bytes, so that no character is split."""
    with suppress(OSError):
        while data:
            data = data[os.write(2, data) :]


@contextmanager
def progress(message: str) -> Iterator[None]:
    """Announce long work; a terminal also shows its seconds counting up."""
    note(message)
    if not sys.stderr.isatty() or not _counter.acquire(blocking=False):
        yield
        return

    done, start = threading.Event(), time.monotonic()

    def tick() -> None:
        while not done.wait(1):
            _show(f"{_ERASE_COUNTER}  {time.monotonic() - start:.0f} s\r")
        _show(_ERASE_COUNTER)

    ticker = threading.Thread(target=tick, daemon=True)
    ticker.start()
    try:
        yield
    finally:
        done.set()
        _counter.release()
        ticker.join()


def _show(message: str) -> None:
    with suppress(OSError):
        sys.stderr.write(message)
        sys.stderr.flush()
