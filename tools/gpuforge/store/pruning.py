"""Measuring the cache, and removing from it while builds run. Nothing outside our own slots is touched."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import List, NamedTuple, Tuple

from gpuforge.base import files, locations, locks, memos
from gpuforge.store import cache, leases

_SLOT_NAME = "[0-9a-f]" * 24
# Release 0.1.0 kept rocm_jax's entries in a folder of their own, where that tool still looks for compiled wheels.
_ROCM_JAX = "rocm_jax"


class Slot(NamedTuple):
    path: Path
    kind: str
    size: int


def inventory(top: Path) -> List[Slot]:
    found = [(path, path.parent.name) for path in top.glob(f"{locations.LAYOUT}/slots/*/{_SLOT_NAME}")]
    found += [(path, _ROCM_JAX) for path in top.glob(f"{_ROCM_JAX}/v1/*/*") if path.is_dir()]
    return [Slot(path, kind, _size(path)) for path, kind in sorted(found)]


def prune(days: float, *, dry_run: bool) -> Tuple[List[Slot], int]:
    """Remove the slots unused for `days`. Returns those, and how many more were spared because they are in use."""
    cutoff = time.time() - days * 86400
    trash = locations.store() / "trash"
    removed, in_use = [], 0
    for slot in inventory(locations.store().parent):
        if not _is_older(slot.path, cutoff):
            continue
        with locks.attempt(cache.lock_file(slot.path)) as free:  # While this is held, no build can start to use it.
            if not free or leases.is_taken(slot.path):
                in_use += 1
            elif _is_older(slot.path, cutoff):
                removed.append(slot)
                if not dry_run:  # It is moved first, so that being killed here leaves no half of a slot.
                    trash.mkdir(parents=True, exist_ok=True)
                    slot.path.rename(trash / os.urandom(8).hex())
    if not dry_run:
        for path in [*trash.glob("*"), *(memo for memo in memos.folder().glob("*") if _is_older(memo, cutoff))]:
            files.discard(path)
    return removed, in_use


def _is_older(path: Path, cutoff: float) -> bool:
    with suppress(FileNotFoundError):
        return path.stat().st_mtime <= cutoff
    return False


def _size(folder: Path) -> int:
    sizes = {}
    for parent, _, names in os.walk(locations.unlimited(folder)):
        for name in names:
            with suppress(FileNotFoundError):  # It was a running build's scratch file.
                status = os.lstat(os.path.join(parent, name))
                sizes[status.st_ino] = status.st_size
    return sum(sizes.values())
