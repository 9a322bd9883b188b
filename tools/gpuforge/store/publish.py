"""Outputs that appear whole or not at all. One that the user has changed is kept beside its replacement."""

import ctypes
import os
import re
import stat
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Collection, FrozenSet, Iterator, List, Optional

from gpuforge.base import console, digests, files, locations, locks, memos, receipts
from gpuforge.errors import UsageError

_LEFTOVER = "{} would be taken for a part of this output, so it is now {}"
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


@contextmanager
def claim(path: Path) -> Iterator[None]:
    """Be the only build that writes the output `path`, and clear up after one that was killed. It may be nested."""
    path = _resolved(path)
    _refuse_read_only(path)
    with locks.held(files.sibling(path, "lock"), str(path)) as outermost:
        if outermost:
            _recover(path)
        yield


def file(path: Path, data: bytes, receipt: Optional[receipts.Receipt] = None) -> None:
    """Replace an output file and the receipt beside it, both or neither. A file that we did not leave there is kept.

    For an output that has no receipt, the cache remembers what we wrote.
    """
    digest = digests.of_bytes(data)
    harmless = {digest, digests.of_bytes(b"")}
    with claim(path):
        if path.is_dir():
            raise UsageError(f"cannot write {path}: it is a folder", "name a file")
        if receipt:
            earlier = receipts.read_if_any(receipts.beside(path), tool=receipt.tool)
            with files.staged(receipts.beside(path), receipt.to_bytes()), files.staged(path, data):
                files.keep_if_edited(path, [*harmless, *(map(str, earlier.outputs.values()) if earlier else [])])
        else:
            question = ["published", str(_resolved(path))]
            with files.staged(path, data):
                files.keep_if_edited(path, [*harmless, memos.recall(question, None) or digest])
            memos.remember(question, None, digest)


@contextmanager
def folder(path: Path, *, ours: Collection[str] = ()) -> Iterator[Path]:
    """Yield an empty folder to fill, and then put it in the place of `path` in one step.

    `ours` names the files that an earlier build put in `path`. They are dropped, but for those that are no longer what
    the receipt there records, which get a new name. Any other file is the user's: it is carried over, and never
    overwritten. It gets a new name if the new receipt calls it a leftover.
    """
    path = _resolved(path)
    if os.path.ismount(path) or _is_working_inside(path):
        raise UsageError(
            f"{path} cannot be replaced in one step: it is a mount point, or you are working inside it",
            "name a folder inside it, or run from another directory",
        )
    with claim(path):
        if path.is_file():
            raise UsageError(f"cannot write {path}: it is not a folder", "name another output")
        draft = Path(files.draft(path))
        draft.mkdir()
        try:
            yield draft
            warnings = _carry_over(path, draft, frozenset(ours)) if path.exists() else []
            _swap(draft, path)
        finally:
            files.discard(draft)
    for warning in warnings:
        console.warn(warning)


def _resolved(path: Path) -> Path:
    files.refuse_special(path)
    with suppress(FileNotFoundError, NotADirectoryError):
        path.stat()  # This refuses a loop of links, which `realpath` does not.
    return Path(os.path.realpath(path))


def _is_working_inside(path: Path) -> bool:
    with suppress(FileNotFoundError):  # The working directory has been removed.
        return path in (Path.cwd(), *Path.cwd().parents)
    return False


def _refuse_read_only(path: Path) -> None:
    """A rename would replace an output that the user has protected; and the refusal should name it, not our lock."""
    if not path.name:
        raise UsageError(f"cannot write {path}: it is the root of a file system", "name a folder inside it")
    parent = locations.nearest_existing(path.parent)
    if not parent.is_dir():
        raise UsageError(f"cannot write {path}: {parent} is not a folder", "name another output")
    for place in (path, parent):
        if place.exists() and not os.access(place, os.W_OK):
            raise UsageError(f"cannot write {path}: {place} is read-only", "make it writable, or name another output")


def _recover(path: Path) -> None:
    previous = Path(files.sibling(path, "previous"))
    if previous.exists() and not path.exists():
        previous.rename(path)
    files.discard(previous)
    for name in os.listdir(path.parent):
        if name.startswith(f".{receipts.beside(path).name}.gpuforge-"):
            with suppress(UsageError):  # A build that was killed between its two renames left its receipt as a draft.
                if not receipts.changed(receipts.read(path.parent / name), path.parent):
                    os.replace(path.parent / name, receipts.beside(path))
        if re.fullmatch(rf"\.{re.escape(path.name)}({re.escape(receipts.SUFFIX)})?\.gpuforge-[0-9a-f]{{8}}", name):
            files.discard(path.parent / name)


def _carry_over(old: Path, new: Path, ours: FrozenSet[str]) -> List[str]:
    """Link all that is the user's in `old` into `new`. Returns a warning for each file that gets another name."""
    earlier, receipt = (receipts.read_if_any(receipts.inside(each)) for each in (old, new))
    edited = ours.intersection(receipts.changed(earlier, old) if earlier else ())
    leftovers = set(receipts.leftovers(receipt, old) if receipt else ()) - ours
    our_folders = {parent.as_posix() for name in ours for parent in Path(name).parents}
    warnings = []
    new.chmod(stat.S_IMODE(old.stat().st_mode))
    for source in sorted(old.rglob("*")):
        name = source.relative_to(old).as_posix()
        target, is_folder = new / name, source.is_dir() and not source.is_symlink()
        if name in leftovers or (name in edited and not is_folder and not files.have_same_bytes(source, target)):
            kept = next(each for each in files.kept_names(name) if not os.path.lexists(old / each))
            warnings.append((_LEFTOVER if name in leftovers else files.KEPT).format(source, old / kept))
            target = new / kept
        elif name in (our_folders if is_folder else ours):
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        if is_folder and not target.is_file():
            os.listdir(source)  # rglob passes over a folder that it cannot read, and that would lose what is in it.
            target.mkdir(exist_ok=True)
            target.chmod(stat.S_IMODE(source.stat().st_mode) | stat.S_IRWXU)
        elif os.path.lexists(target):
            raise UsageError(f"{source} was not made by gpuforge", "move it away, or name another output")
        else:
            files.link_or_copy(source, target)
    return warnings


def _swap(draft: Path, path: Path) -> None:
    """Exchange two folders. Where the system cannot, `path` is briefly absent, and `_recover` covers that gap."""
    if not _exchange(draft, path):
        try:
            with suppress(FileNotFoundError):
                path.rename(files.sibling(path, "previous"))
            draft.rename(path)
        finally:
            _recover(path)


def _exchange(first: Path, second: Path) -> bool:
    """An old kernel, C library or file system cannot do this. Any other refusal will stop the two renames too."""
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    return bool(renameat2 and renameat2(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0)
