"""Outputs that appear whole or not at all."""

from __future__ import annotations

import errno
import os
import re
import shutil
import stat
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuforge.base import files, locations, locks
from gpuforge.base.files import discard as discard
from gpuforge.base.files import write as write
from gpuforge.errors import UsageError

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


@contextmanager
def claim(path: Path) -> Iterator[None]:
    """Be the only build that writes the output `path`, and clear up after one that was killed. It may be nested."""
    path = path.resolve()
    _refuse_read_only(path)
    with locks.held(files.sibling(path, "lock"), str(path)) as outermost:
        if outermost:
            _recover(path)
        yield


@contextmanager
def folder(path: Path, *, ours: Collection[str] = ()) -> Iterator[Path]:
    """Yield an empty folder to fill, and then put it in the place of `path` in one step.

    `ours` names the files that an earlier build put in `path`, which are dropped. Any other file there is the user's:
    it is carried over, and never overwritten.
    """
    path = path.resolve()
    if os.path.ismount(path) or Path.cwd().is_relative_to(path):
        raise UsageError(
            f"{path} cannot be replaced in one step: it is a mount point, or you are working inside it",
            "name a folder inside it, or run from another directory",
        )
    with claim(path):
        draft = Path(files.draft(path))
        draft.mkdir()
        try:
            yield draft
            if path.exists():
                _carry_over(path, draft, frozenset(ours))
                _swap(draft, path)
            else:
                draft.rename(path)
        finally:
            discard(draft)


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
    leftover = re.compile(rf"\.{re.escape(path.name)}(\.receipt\.json)?\.gpuforge-([0-9a-f]{{8}}|previous)")
    for name in filter(leftover.fullmatch, os.listdir(path.parent)):
        discard(path.parent / name)


def _carry_over(old: Path, new: Path, ours: frozenset[str]) -> None:
    new.chmod(stat.S_IMODE(old.stat().st_mode))
    our_folders = {parent.as_posix() for name in ours for parent in Path(name).parents}
    for source in sorted(old.rglob("*")):
        name = source.relative_to(old).as_posix()
        if name in ours or name in our_folders:
            continue
        target = new / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir() and not source.is_symlink():
            os.listdir(source)  # rglob passes over a folder that it cannot read, and that would lose what is in it
            target.mkdir(exist_ok=True)
            target.chmod(stat.S_IMODE(source.stat().st_mode) | stat.S_IRWXU)
        elif os.path.lexists(target):
            raise UsageError(f"{source} was not made by gpuforge", "move it away, or name another output")
        else:
            try:
                os.link(source, target, follow_symlinks=False)
            except (OSError, NotImplementedError):  # a file system without hard links
                shutil.copy2(source, target, follow_symlinks=False)


def _swap(draft: Path, path: Path) -> None:
    """Exchange two folders. Where the system cannot, `path` is briefly absent, and `_recover` covers that gap."""
    if not _exchange(draft, path):
        previous = Path(files.sibling(path, "previous"))
        path.rename(previous)
        try:
            draft.rename(path)
        finally:
            previous.rename(draft if path.exists() else path)


def _exchange(first: Path, second: Path) -> bool:
    import ctypes

    if sys.platform != "linux":
        return False
    renameat2 = getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)
    if renameat2 is None:
        return False
    if renameat2(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0:
        return True
    number = ctypes.get_errno()
    if number in (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP):
        return False
    raise OSError(number, os.strerror(number), str(second))
