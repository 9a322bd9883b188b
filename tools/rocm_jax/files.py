"""Reading, replacing and locking files."""

import fcntl
import os
import shutil
from contextlib import contextmanager, suppress
from typing import Iterator, List, Optional

from rocm_jax import console

# The descriptors of the locks held now. Whatever outlives a `kill -9` of this process has to keep them.
held_locks: List[int] = []


def text_if_any(path: str) -> Optional[str]:
    try:
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as stream:
            return stream.read()
    except (FileNotFoundError, NotADirectoryError):
        return None


def write(path: str, data: bytes, mode: int = 0o666) -> None:
    """Replace `path` whole, or not at all. The umask applies to `mode`."""
    folder, name = os.path.split(os.path.abspath(path))
    os.makedirs(folder, exist_ok=True)
    partial = os.path.join(folder, f".{name}.{os.getpid()}.partial")
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as stream:
            stream.write(data)
        os.replace(partial, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        with suppress(OSError):
            os.unlink(partial)


def discard(folder: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def scratch(folder: str) -> Iterator[str]:
    """An empty, private folder for the block. Its name is fixed, so a rerun clears what a killed run left."""
    discard(folder)
    os.makedirs(folder, 0o700)
    try:
        yield folder
    finally:
        discard(folder)


@contextmanager
def locked(folder: str, shared: bool = False) -> Iterator[None]:
    """Lock the folder itself, which leaves no lock file in a user's tree."""
    kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    held_locks.append(descriptor)
    try:
        try:
            fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            console.note(f"waiting for another run to finish with {folder}")
            fcntl.flock(descriptor, kind)
        yield
    finally:
        held_locks.remove(descriptor)
        os.close(descriptor)


def portable(path: str, base: str) -> str:
    """How to name `path` from `base`, so that it stays true when a folder that holds both is moved."""
    path, base = os.path.realpath(path), os.path.realpath(base)
    if os.path.commonpath([path, base]) == os.sep:
        return path
    relative = os.path.relpath(path, base)
    return relative if relative.startswith(".") else os.path.join(os.curdir, relative)


def portable_name(path: str, base: str) -> str:
    """`portable`, for a file whose own name matters even if it is a link: a wheel, a compiler or an interpreter."""
    return os.path.join(portable(os.path.dirname(path), base), os.path.basename(path))
