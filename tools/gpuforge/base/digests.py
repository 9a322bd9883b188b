"""SHA-256 of bytes, data and files, as lower-case hex."""

from __future__ import annotations

import hashlib
import json
import os
import time
from pathlib import Path

from gpuforge.base import memos

# Below this size, hashing costs no more than looking the answer up.
_REMEMBER_FROM = 1 << 20


def of_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def of_data(data: object) -> str:
    """The hash of JSON-like data, whatever the order of its keys. Paths count as their text."""
    return of_bytes(json.dumps(data, sort_keys=True, default=os.fspath).encode())


def of_content(path: str | Path) -> str:
    """The hash of a file, read now, in constant memory."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def of_file(path: Path) -> str:
    """The hash of a file. A large one is read again only once it has changed."""
    before = path.stat()
    if before.st_size < _REMEMBER_FROM:
        return of_content(path)
    question = ["sha256", os.path.abspath(path)]
    if known := memos.recall(question, stamp(before)):
        return known
    settled = _is_settled(before)
    digest = of_content(path)
    if settled and stamp(path.stat()) == stamp(before):
        memos.remember(question, stamp(before), digest)
    return digest


def of_package(module_file: str) -> str:
    """The hash of the package around `module_file`, for keys that must change when a tool does."""
    package = Path(module_file).parent
    files = {}
    for folder, subfolders, names in os.walk(package):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        for name in names:
            path = Path(folder, name)
            files[path.relative_to(package).as_posix()] = of_content(path)
    return of_data(files)


def stamp(status: os.stat_result) -> list[int]:
    """What changes whenever a file does. The ctime is there because programs can set the mtime back."""
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def _is_settled(status: os.stat_result) -> bool:
    """A second write in the same tick of the file system's clock would leave the stamp as it is."""
    whole_seconds = status.st_ctime_ns % 1_000_000_000 == 0
    return time.time_ns() - status.st_ctime_ns > (2_000_000_000 if whole_seconds else 10_000_000)
