"""Locks between processes and threads. The system frees one when its holder dies, so `kill -9` leaves none behind.

They are the system's own: flock, or a byte range on Windows. filelock takes the same ones, but `run` and the zipapp
cannot import it, and importing it takes as long as a whole up-to-date run may.
"""

import atexit
import itertools
import os
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from threading import get_ident
from typing import ContextManager, Dict, Iterator, List, Optional, Tuple

from gpuforge.base import console
from gpuforge.base.locations import StrPath
from gpuforge.base.system import interrupts

_POLL_SECONDS = 0.02
_POLLS_IN_A_SECOND = 50

# The descriptor of each lock that is held, by its thread and its path.
_held: Dict[Tuple[int, str], int] = {}


def held(path: StrPath, what: str) -> ContextManager[bool]:
    """Hold the lock file `path`, which guards `what`, waiting as long as it takes.

    A thread may nest this; the block is told whether it is the outermost.
    """
    os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
    return _holding(path, what)


def held_folder(folder: StrPath) -> ContextManager[bool]:
    """Lock a folder itself, which leaves no lock file in a user's tree. Windows cannot do this."""
    return _holding(folder, os.fspath(folder), is_folder=True)


def attempt(path: StrPath) -> ContextManager[bool]:
    """Hold the lock file if it is free now, and say whether it was."""
    return _holding(path, None)


def hold_until_exit(path: StrPath) -> None:
    """Take a new lock file for the whole process, whichever thread asks. No child inherits it."""
    descriptor = _acquire(path, os.fspath(path), is_folder=False)
    assert descriptor is not None
    atexit.register(_release, descriptor, path, is_folder=False)


def descriptors() -> List[int]:
    """The locks that this thread holds. A child that inherits them keeps them held if we are killed."""
    return [descriptor for (thread, _), descriptor in _held.copy().items() if thread == get_ident()]


@contextmanager
def _holding(path: StrPath, waiting_for: Optional[str], *, is_folder: bool = False) -> Iterator[bool]:
    key = get_ident(), os.path.realpath(path)
    descriptor = None if key in _held else _acquire(path, waiting_for, is_folder)
    if descriptor is None:
        yield False
        return
    _held[key] = descriptor
    try:
        yield True
    finally:
        _release(_held.pop(key), path, is_folder)


def _acquire(path: StrPath, waiting_for: Optional[str], is_folder: bool) -> Optional[int]:
    """Poll, because a worker thread that blocks in the system would never see an interrupt."""
    with ExitStack() as announcement:
        for polls in itertools.count():
            descriptor = _try(path, is_folder)
            if descriptor is not None or waiting_for is None:
                break
            interrupts.check()
            if polls == _POLLS_IN_A_SECOND:
                announcement.enter_context(console.progress(f"waiting for another build to finish with {waiting_for}"))
            time.sleep(_POLL_SECONDS)
    return descriptor


if sys.platform == "win32":
    import msvcrt

    def _try(path: StrPath, is_folder: bool, patience: int = _POLLS_IN_A_SECOND) -> Optional[int]:
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT)
        except PermissionError:  # A file that is being removed cannot be opened for a moment.
            if not patience:
                raise
            time.sleep(_POLL_SECONDS)
            return _try(path, is_folder, patience - 1)
        with suppress(OSError):
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
            return descriptor
        os.close(descriptor)
        return None

    def _release(descriptor: int, path: StrPath, is_folder: bool) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)
        os.close(descriptor)
        with suppress(OSError):  # Windows refuses this while another process has the file open.
            os.unlink(path)

else:
    import fcntl

    def _try(path: StrPath, is_folder: bool) -> Optional[int]:
        descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        with suppress(BlockingIOError, FileNotFoundError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # A holder removes the file before it lets go, so a lock on a file that has lost its name guards nothing.
            if os.path.samestat(os.fstat(descriptor), os.stat(path)):
                return descriptor
        os.close(descriptor)
        return None

    def _release(descriptor: int, path: StrPath, is_folder: bool) -> None:
        if not is_folder:
            with suppress(OSError):
                os.unlink(path)
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # Closing is not enough if a daemon has inherited the descriptor.
        os.close(descriptor)
