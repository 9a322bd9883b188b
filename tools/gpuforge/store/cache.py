"""The cache: work that is keyed on content, and done once.

Each key has a slot, `slots/KIND/HASH/`. An entry is made inside its slot, in a folder with a new name, and counts only
once the slot's seal names it. So it is never moved (environments hold their own path), a killed attempt is never
mistaken for it, and a child that outlives such an attempt cannot write into the next one.
"""

from __future__ import annotations

import errno
import json
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from gpuforge.base import console, digests, files, locations, locks, rebuilds, shapes, text
from gpuforge.errors import UsageError
from gpuforge.store import integrity, leases

_SEAL = "seal.json"
_THIS_RUN = os.urandom(8).hex()


def entry(kind: str, key: object, make: Callable[[Path], object]) -> Path:
    """The folder for `key`, which `make(folder)` fills if it is missing or damaged. Never write to it afterwards.

    `kind` is one word that groups entries in the `cache` task. `key` is JSON-like data.
    """
    with _claimed(kind, key, leased=True) as slot:
        return _intact(slot) or _make(slot, make)


def result(kind: str, key: object, make: Callable[[Path], object]) -> Path:
    """An `entry` that holds what a tool built, which `verify --rebuild` must see built again."""
    return entry(kind, [key, _THIS_RUN] if rebuilds.rebuilding() else key, make)


def peek(kind: str, key: object) -> Path | None:
    """The folder of an entry that has been made, for a dry run. Nothing is written, locked or checked."""
    stored = _read_seal(_slot(kind, key))
    return Path(_slot(kind, key), stored["folder"]) if stored else None


@contextmanager
def workspace(kind: str, key: object, *, leased: bool = False) -> Iterator[Path]:
    """A folder that its user changes in place, such as a mirror. It is locked for the block, and has no seal.

    After the block it may be pruned, unless it is `leased` to this process.
    """
    with _claimed(kind, key, leased=leased) as slot:
        (slot / "work").mkdir(exist_ok=True)
        yield slot / "work"


def slots() -> Path:
    return locations.store() / "slots"


def lock_file(slot: Path) -> Path:
    return slot.with_suffix(".lock")


def _slot(kind: str, key: object) -> Path:
    return slots() / kind / digests.of_data([kind, key])[:24]


@contextmanager
def _claimed(kind: str, key: object, *, leased: bool) -> Iterator[Path]:
    slot = _slot(kind, key)
    with ExitStack() as stack:
        try:
            if leased:
                leases.take(slot)
            stack.enter_context(locks.held(lock_file(slot), f"the cached {kind}"))
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            cause = f"cannot use the cache {locations.cache()}: {error.filename}: {error.strerror}"
            raise UsageError(cause, "set GPUFORGE_CACHE to a folder that you can write to") from None
        if not slot.is_dir():
            files.discard(slot)
            slot.mkdir()
        os.utime(slot)  # Pruning goes by the time of last use.
        yield slot


def _read_seal(slot: Path) -> dict[str, Any] | None:
    with suppress(OSError, UsageError):
        stored = text.read_json(slot / _SEAL)
        if not shapes.mismatch(stored, {"folder": "[0-9a-f]{8}", "files": dict}):
            return stored
    return None


def _intact(slot: Path) -> Path | None:
    if not os.path.lexists(slot / _SEAL):
        return None
    if stored := _read_seal(slot):
        folder: Path = slot / stored["folder"]
        restamped = integrity.check(folder, stored["files"])
        if restamped:
            _seal(folder, stored["files"] | restamped)
        if restamped is not None:
            return folder
    console.warn(f"the cache entry {slot} is damaged; making it again")
    return None


def _make(slot: Path, make: Callable[[Path], object]) -> Path:
    for leftover in slot.iterdir():
        files.discard(leftover)
    folder = slot / os.urandom(4).hex()
    folder.mkdir()
    try:
        make(folder)
        _seal(folder, integrity.make(folder))
    except BaseException:
        files.discard(slot)
        raise
    return folder


def _seal(folder: Path, seal: integrity.Seal) -> None:
    files.write(folder.parent / _SEAL, json.dumps({"folder": folder.name, "files": seal}).encode(), durable=False)
