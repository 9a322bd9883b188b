"""The cache: work that is keyed on content, and done once.

Each key has a slot, `slots/KIND/HASH/`. An entry is made inside its slot, in a folder with a new name, and counts only
once the slot's seal names it. So it is never moved (environments hold their own path), a killed attempt is never
mistaken for it, and a child that outlives such an attempt cannot write into the next one.

The entries of a read-only cache are used where they are. Whatever has to be changed is first copied to a slot of the
same kind in `locations.store()`, which is where new entries go too.
"""

import errno
import json
import os
import shutil
import stat
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Callable, Iterator, List, Optional, Tuple

from gpuforge.base import console, digests, files, locations, locks, receipts, shapes, text
from gpuforge.errors import UsageError
from gpuforge.store import integrity, leases

_SEAL = "seal.json"
_SEAL_SHAPE = {"folder": "[0-9a-f]{8}", "files": dict, "folders?": list}
_THIS_RUN = os.urandom(8).hex()


def entry(kind: str, key: object, make: Callable[[Path], object], *, replace: bool = False) -> Path:
    """The folder for `key`, which `make(folder)` fills if it is missing or damaged. Never write to it afterwards.

    `kind` is one word that groups entries in the `cache` task. `key` is JSON-like data. With `replace`, the entry
    is made even if it is intact.
    """
    found = None if replace else find(kind, key)
    if found:
        return found
    with _claimed(_places(kind, key)[0]) as slot:  # Another build may have made it meanwhile.
        return (None if replace else _intact(slot)) or _make(slot, make)


def contents(kind: str, key: object, make: Callable[[Path], object], *names: str) -> List[bytes]:
    """The named files of an `entry`. One that is intact is read with no lock or lease, which would double the time."""
    slot, _ = _places(kind, key)
    with suppress(OSError):  # It may be pruned meanwhile.
        folder = _intact(slot)
        if folder:
            os.utime(slot)
            return [(folder / name).read_bytes() for name in names]
    folder = entry(kind, key, make)
    return [(folder / name).read_bytes() for name in names]


def result(kind: str, key: object, make: Callable[[Path], object]) -> Path:
    """An `entry` that holds what a tool built, which `verify --rebuild` must see built again."""
    return entry(kind, [key, _THIS_RUN] if receipts.rebuilding() else key, make)


def find(kind: str, key: object) -> Optional[Path]:
    """The folder of an `entry`, if it has been made and is intact."""
    slot, original = _places(kind, key)
    if not os.path.lexists(slot / _SEAL):  # A copy of the original exists only if that could not be used in place.
        if not original or not (original / _SEAL).exists():
            return None
        found = _intact(original)
        if found:
            return found
    with _claimed(slot, original):
        found = _intact(slot) or _intact(slot, mend=True)
        if not found and os.path.lexists(slot / _SEAL):
            console.warn(f"the cache entry {slot} is damaged; making it again")
            files.discard(slot / _SEAL)
        return found


def peek(kind: str, key: object) -> Optional[Path]:
    """The folder of an entry that has been made, for a dry run. Nothing is written, locked or checked."""
    for slot in filter(None, _places(kind, key)):
        seal = _read_seal(slot)
        if seal:
            return Path(slot, seal["folder"])
    return None


def drop(kind: str, key: object) -> None:
    """Remove an entry that no other process can be using."""
    with _claimed(_places(kind, key)[0], leased=False) as slot:
        files.discard(slot / _SEAL)
        files.discard(slot)


@contextmanager
def workspace(kind: str, key: object, *, leased: bool = False) -> Iterator[Path]:
    """A folder that its user changes in place, such as a mirror. It is locked for the block, and has no seal.

    After the block it may be pruned, unless it is `leased` to this process.
    """
    slot, original = _places(kind, key)
    if original:  # When the owner of a read-only cache adds to a workspace, our copy of it is out of date.
        slot, _ = _places(kind, [key, {name: status.st_size for name, status in integrity.walk(original)}])
    with _claimed(slot, original, leased=leased):
        (slot / "work").mkdir(exist_ok=True)
        yield slot / "work"


def touch(kind: str, key: object) -> None:
    """Count a slot as used now, if it exists, so that pruning by age keeps it."""
    with suppress(OSError):
        os.utime(_places(kind, key)[0])


def slots() -> Path:
    return locations.store() / "slots"


def lock_file(slot: Path) -> Path:
    return slot.with_suffix(".lock")


def _places(kind: str, key: object) -> Tuple[Path, Optional[Path]]:
    """The key's slot, and the original that a read-only cache has for it."""
    slot, *originals = (store / "slots" / kind / digests.of_data([kind, key])[:24] for store in locations.stores())
    return slot, next(filter(os.path.isdir, originals), None)


@contextmanager
def _claimed(slot: Path, original: Optional[Path] = None, *, leased: bool = True) -> Iterator[Path]:
    """Lock the slot. If it is new, it starts as a copy of `original`, or empty."""
    with ExitStack() as stack:
        try:
            if leased:
                leases.take(slot)
            stack.enter_context(locks.held(lock_file(slot), f"the cached {slot.parent.name}"))
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            cause = f"cannot use the cache {locations.cache()}: {error.filename}: {error.strerror}"
            raise UsageError(cause, locations.NAME_A_CACHE) from None
        if not slot.is_dir():
            files.discard(slot)
            if original:
                _copy(original, slot)
            slot.mkdir(exist_ok=True)
        os.utime(slot)  # Pruning goes by the time of last use.
        yield slot


def _copy(original: Path, slot: Path) -> None:
    """The copy appears whole, and can be written to whatever the modes of the original are."""
    with files.scratch(files.sibling(slot, "copy")) as draft:
        for name, status in integrity.walk(original):
            target = Path(draft, name)
            if stat.S_ISDIR(status.st_mode):
                target.mkdir()
            else:
                shutil.copy2(original / name, target, follow_symlinks=False)
                if stat.S_ISREG(status.st_mode):
                    target.chmod(status.st_mode | stat.S_IWUSR)
        os.rename(draft, slot)


def _read_seal(slot: Path) -> Optional[integrity.Seal]:
    with suppress(OSError, UsageError):
        seal = text.read_json(slot / _SEAL)
        if not shapes.mismatch(seal, _SEAL_SHAPE):
            return seal
    return None


def _intact(slot: Path, *, mend: bool = False) -> Optional[Path]:
    """The entry's folder, if it is what its seal says. `mend` first puts back what a copy has lost."""
    seal = _read_seal(slot)
    if not seal:
        return None
    folder = Path(slot, seal["folder"])
    if mend:
        integrity.mend(folder, seal)
    return folder if integrity.check(folder, seal) else None


def _make(slot: Path, make: Callable[[Path], object]) -> Path:
    for leftover in [slot / _SEAL, *slot.iterdir()]:
        files.discard(leftover)
    folder = slot / os.urandom(4).hex()
    folder.mkdir()
    try:
        make(folder)
        seal = dict(integrity.make(folder), folder=folder.name)
        files.write(slot / _SEAL, json.dumps(seal).encode(), durable=False)
    except BaseException:
        files.discard(slot)
        raise
    return folder
