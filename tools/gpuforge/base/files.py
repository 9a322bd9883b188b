"""Replacing and removing files, so that nothing is ever half written and no edit of the user's is lost."""

import errno
import itertools
import os
import re
import shutil
import stat
from contextlib import contextmanager, suppress
from typing import Collection, Iterator, Optional

from gpuforge.base import console, digests, locations
from gpuforge.base.locations import StrPath
from gpuforge.errors import UsageError

KEPT = "{} was changed after gpuforge wrote it; the changed version is kept as {}"
# These may lead to a regular file, or to nothing. The last is how Windows spells NUL and CON in full.
_STREAM_NAMES = r"/dev/(stdin|stdout|stderr|fd/\d+)|/proc/\w+/fd/\d+|\\\\\.\\\w+"


def write(path: StrPath, data: bytes, *, durable: bool = True, mode: int = 0o666) -> None:
    """Replace one file in one step. If `durable`, a power cut cannot leave it empty either."""
    with staged(path, data, durable=durable, mode=mode):
        pass


@contextmanager
def staged(path: StrPath, data: bytes, *, durable: bool = True, mode: int = 0o666) -> Iterator[None]:
    """Write `data` beside `path` now, and put it in place if the block succeeds. The umask applies to `mode`.

    Nest these to replace several files: a full disk then stops the work before any of them has changed.
    """
    refuse_special(path)
    target = os.path.realpath(path)
    temporary = draft(target)
    try:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        yield
        os.replace(temporary, target)
    except OSError as error:
        if error.filename in (None, temporary):  # The error should name the user's file, not our draft.
            error.filename = os.fspath(path)
        raise
    finally:
        discard(temporary)


def refuse_special(output: StrPath) -> None:
    """Refuse a device, a pipe or a name such as /dev/stdout as an output, since a rename would replace it."""
    whole = os.path.abspath(output)
    names_a_stream = whole.startswith(("/dev/", "/proc/", "\\\\.\\")) and re.fullmatch(_STREAM_NAMES, whole)
    if names_a_stream or (os.path.exists(output) and not os.path.isfile(output) and not os.path.isdir(output)):
        raise UsageError(
            f"cannot write {output}: it is a device, a pipe or a standard stream",
            "name a regular file or a folder; stdout carries the paths that were made",
        )


def keep_if_edited(path: StrPath, ours: Collection[str]) -> Optional[str]:
    """Call this just before replacing or removing the output `path`.

    `ours` holds the SHA-256 that we recorded for it, and that of its replacement. A file with any other content is the
    user's work. It gets a second name beside it, which is announced and returned.
    """
    if not os.path.isfile(path) or digests.of_file(path) in ours:
        return None
    for name in kept_names(path):
        if not os.path.lexists(name):
            link_or_copy(os.path.realpath(path), name)
        if not os.path.islink(name) and have_same_bytes(name, path):
            break
    console.warn(KEPT.format(path, name))
    return name


def have_same_bytes(first: StrPath, second: StrPath) -> bool:
    return os.path.isfile(first) and os.path.isfile(second) and digests.of_file(first) == digests.of_file(second)


def kept_names(path: StrPath) -> Iterator[str]:
    """The names for edited copies of `path`. They end differently, so that a pattern such as *.whl passes them by."""
    return (f"{path}.edited" + (f"-{number}" if number > 1 else "") for number in itertools.count(1))


def link_or_copy(source: StrPath, target: StrPath) -> None:
    """Give a file or a symbolic link the second name `target`, which must be free."""
    # On Windows, removing the first name of a read-only file would make it writable under the second.
    if os.name != "nt" or os.access(source, os.W_OK):
        with suppress(OSError, NotImplementedError):  # The file system may have no hard links.
            return os.link(source, target, follow_symlinks=False)
    if os.path.lexists(target):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), os.fspath(target))
    temporary = draft(target)
    try:
        shutil.copy2(source, temporary, follow_symlinks=False)
        os.rename(temporary, target)
    finally:
        discard(temporary)


def discard(path: StrPath) -> None:
    """Remove a file or folder of our own making, as far as it can be removed, even if it is read-only."""
    path = locations.unlimited(path)
    with suppress(OSError):
        status = os.lstat(path)
        # A Windows junction looks like a folder, but what it leads to is not ours.
        if stat.S_ISDIR(status.st_mode) and not getattr(status, "st_reparse_tag", 0):
            with suppress(OSError):
                os.chmod(path, stat.S_IRWXU)
            for name in os.listdir(path):
                discard(os.path.join(path, name))
            os.rmdir(path)
            return
        if os.name == "nt" and not status.st_mode & stat.S_IWRITE:
            os.chmod(path, stat.S_IWRITE)
        os.unlink(path)


@contextmanager
def scratch(folder: str) -> Iterator[str]:
    """An empty, private folder for the block. Its name is fixed, so a rerun clears what a killed run left."""
    discard(folder)
    os.makedirs(folder, 0o700)
    try:
        yield folder
    finally:
        discard(folder)


def sibling(path: StrPath, role: str) -> str:
    """The name of a hidden file of ours beside `path`."""
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name}.gpuforge-{role}")


def draft(path: StrPath) -> str:
    """A new name beside `path`, under which its replacement is made."""
    return sibling(path, os.urandom(4).hex())
