"""`rocm-jax zipapp`: this package and its lock as one file, whose bytes depend on nothing else."""

import argparse
import io
import os
import zipfile

from rocm_jax import console, digests, files, pins, resources
from rocm_jax.errors import UsageError

_SHEBANG = b"#!/usr/bin/env python3\n"
_PACKAGE = "rocm_jax/"


def run(options: argparse.Namespace) -> None:
    path = os.path.abspath(options.output)
    if os.path.lexists(path) and not _is_ours(path):
        raise UsageError(f"{path} exists, and is not a zipapp of rocm-jax", "move it away, or pass another --output")
    files.write(path, _archive(), mode=0o777)
    console.result([path], {"path": path, "sha256": digests.of_content(path)}, options.json)


def _archive() -> bytes:
    members = {_PACKAGE + name: content for name, content in resources.below("rocm_jax").items()}
    members[_PACKAGE + pins.LOCK] = pins.lock_text().encode()
    members["__main__.py"] = members[_PACKAGE + "__main__.py"]
    data = io.BytesIO()
    data.write(_SHEBANG)
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in sorted(members.items()):
            member = zipfile.ZipInfo(name)  # dated 1980, and stored: zlib's output varies with its build
            member.external_attr = 0o100644 << 16
            archive.writestr(member, content)
    return data.getvalue()


def _is_ours(path: str) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return _PACKAGE + pins.LOCK in archive.namelist()
    except zipfile.BadZipFile:
        return False
