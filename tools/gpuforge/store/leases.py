"""Which cache slots running processes rely on, so that pruning leaves them alone.

A process holds one lock for as long as it lives, and lists its slots beside it. It lists a slot before it takes that
slot's lock, and pruning reads the lists while it holds that lock: so a slot is either seen listed, or made again.
"""

from __future__ import annotations

import atexit
import os
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from gpuforge.base import locations, locks

_mutex = threading.Lock()
_lists: dict[Path, Path] = {}


def take(slot: Path) -> None:
    """Keep `slot` from being pruned until this process ends."""
    with _mutex:
        if _folder() not in _lists or not _lists[_folder()].exists():
            _lists[_folder()] = _start_list()
        with _lists[_folder()].open("a", encoding="utf-8") as file:
            file.write(f"{slot.name}\n")


def is_taken(slot: Path) -> bool:
    """Whether a live process relies on `slot`. The lists of dead ones are removed."""
    for listing in _folder().glob("*.slots"):
        with locks.attempt(listing.with_suffix(".lock")) as abandoned, suppress(FileNotFoundError):
            if abandoned and listing not in _lists.values():
                listing.unlink()
            elif slot.name in listing.read_text(encoding="utf-8", errors="replace"):
                return True
    return False


def _folder() -> Path:
    return locations.store() / "leases"


def _start_list() -> Path:
    from filelock import FileLock

    _folder().mkdir(parents=True, exist_ok=True)
    listing = _folder() / f"{os.urandom(8).hex()}.slots"
    lock_file = listing.with_suffix(".lock")
    until_exit = ExitStack()
    atexit.register(until_exit.close)
    until_exit.callback(lock_file.unlink, missing_ok=True)
    until_exit.enter_context(FileLock(lock_file, thread_local=False))  # It outlives the thread that asked first.
    until_exit.callback(listing.unlink, missing_ok=True)
    return listing
