"""Locks between processes and threads. The system frees one when its holder dies, so `kill -9` leaves none behind."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from gpuforge.base import console, interrupts

if TYPE_CHECKING:
    from filelock import BaseFileLock

_PATIENCE_SECONDS = 1.0


class _Held(threading.local):
    def __init__(self) -> None:
        self.descriptors: list[int] = []


_mine = _Held()


@contextmanager
def held(path: Path, what: str) -> Iterator[bool]:
    """Hold the lock file `path`, which guards `what`, waiting as long as it takes.

    A thread may nest this; the block is told whether it is the outermost.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = _lock(path)
    if not _acquire(lock, _PATIENCE_SECONDS):
        with console.progress(f"waiting for another build to finish with {what}"):
            while not _acquire(lock, _PATIENCE_SECONDS):
                if interrupts.received():
                    raise KeyboardInterrupt
    try:
        yield lock.lock_counter == 1
    finally:
        _release(lock, path)


@contextmanager
def attempt(path: Path) -> Iterator[bool]:
    """Hold the lock if it is free now, and say whether it was."""
    lock = _lock(path)
    if not _acquire(lock, 0):
        yield False
        return
    try:
        yield True
    finally:
        _release(lock, path)


def descriptors() -> list[int]:
    """The locks that this thread holds. A child that inherits them keeps them held if we are killed."""
    return list(_mine.descriptors)


def _lock(path: Path) -> BaseFileLock:
    from filelock import FileLock

    return FileLock(path, is_singleton=True, on_acquired=_remember)


def _remember(descriptor: int) -> None:
    _mine.descriptors.append(descriptor)


def _acquire(lock: BaseFileLock, seconds: float) -> bool:
    from filelock import Timeout

    try:
        lock.acquire(timeout=seconds, poll_interval=0.02)
    except Timeout:
        return False
    return True


def _release(lock: BaseFileLock, path: Path) -> None:
    # Removing the file while it is still held is safe: filelock tries again when it wins a file that is unlinked.
    if lock.lock_counter == 1:
        _mine.descriptors.pop()
        with suppress(OSError):
            path.unlink()
    lock.release()
