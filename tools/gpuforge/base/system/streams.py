"""Making the standard streams safe to use, whatever state the process was started with."""

import codecs
import os
import sys
from typing import Any, Tuple, Union

_ERRORS = "gpuforge"


def prepare() -> None:
    """Give a closed stream the null device, and let stdout and stderr take any text.

    A path is printed as the bytes that name it. On Windows that is UTF-8, also in a pipe.
    """
    for descriptor in (0, 1, 2):
        try:
            os.fstat(descriptor)
        except OSError:  # The next file that we open would otherwise get this number, and with it our output.
            _point_at_null(descriptor)
    if sys.stdin is None:
        sys.stdin = open(0, closefd=False)  # noqa: SIM115
    codecs.register_error(_ERRORS, _escape)
    encoding = "utf-8" if sys.getfilesystemencoding() == "ascii" else sys.getfilesystemencoding()
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        stream = getattr(sys, name)
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(encoding=encoding, errors=_ERRORS)
        elif stream is None or stream is getattr(sys, f"__{name}__"):  # CPython 3.6 cannot reconfigure a stream.
            setattr(sys, name, open(descriptor, "w", 1, encoding, _ERRORS, closefd=False))  # noqa: SIM115


def drop_unwritten() -> None:
    """Python flushes both streams once more as it exits. If that failed, it would complain and change the exit code."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            _point_at_null(stream.fileno())


def _point_at_null(descriptor: int) -> None:
    null = os.open(os.devnull, os.O_RDWR)
    if null != descriptor:
        os.dup2(null, descriptor)
        os.close(null)
    os.set_inheritable(descriptor, True)


def _escape(error: Any) -> Tuple[Union[str, bytes], int]:
    try:
        return codecs.lookup_error("surrogateescape")(error)
    except UnicodeError:
        return codecs.backslashreplace_errors(error)
