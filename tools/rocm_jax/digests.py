"""SHA-256 of data and of files, remembered for as long as the files are untouched."""

import hashlib
import json
import marshal
import os
import time
from contextlib import suppress
from typing import Callable, Dict, Tuple, Union

from rocm_jax import cache, console, files

# Inode, size, mtime and ctime. Nothing can change a file and keep its ctime.
Stamp = Tuple[int, int, int, int]

# A file changed within one tick of the file system's clock can change again without its stamp showing it.
_COARSEST_TICK_SECONDS = 1.0
# From version 3, the bytes also depend on which objects are shared.
_MARSHAL_WITHOUT_REFERENCES = 2


def of_data(data: object) -> str:
    """The same in every locale, where the data holds paths or arguments."""
    return hashlib.sha256(console.encoded(json.dumps(data, sort_keys=True, ensure_ascii=False))).hexdigest()


def of_content(path: str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as stream:
        for block in iter(lambda: stream.read(1 << 20), b""):
            digest.update(block)
    return digest.hexdigest()


def of_file(path: str) -> str:
    status = os.stat(path)
    return remembered(path, stamp(status), status.st_ctime, lambda: of_content(path))


def stamp(status: os.stat_result) -> Stamp:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def remembered(path: str, stamps: Union[Stamp, Dict[str, Stamp]], changed_at: float, compute: Callable[[], str]) -> str:
    """The digest that `compute` gave for `path` when it last had these `stamps`."""
    memo = os.path.join(cache.place("digests", of_data(os.path.abspath(path))), "memo")
    evidence = hashlib.sha256(marshal.dumps(stamps, _MARSHAL_WITHOUT_REFERENCES)).hexdigest()  # JSON is slower
    with suppress(OSError, ValueError):
        known_for, digest = (files.text_if_any(memo) or "").split()
        if known_for == evidence and len(digest) == len(evidence):
            return digest
    settled = time.time() - changed_at > _COARSEST_TICK_SECONDS
    digest = compute()
    if settled:
        with suppress(OSError):  # a memo only saves time
            files.write(memo, f"{evidence} {digest}\n".encode())
    return digest
