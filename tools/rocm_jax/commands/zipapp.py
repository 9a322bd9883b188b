"""`rocm-jax zipapp`: this package and its lock as one file, whose bytes depend on nothing else."""

import argparse
import io
import os
import zipfile
from typing import Dict

import rocm_jax
from rocm_jax import console, digests, files, pins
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
    members = _own_files()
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


def _own_files() -> Dict[str, bytes]:
    home = os.path.dirname(os.path.dirname(os.path.abspath(rocm_jax.__file__)))
    if os.path.isfile(home):
        with zipfile.ZipFile(home) as archive:
            return {name: archive.read(name) for name in archive.namelist()}
    paths = [os.path.join(folder, name) for folder, _, names in os.walk(os.path.join(home, _PACKAGE)) for name in names]
    return {
        os.path.relpath(path, home): console.encoded(files.text_if_any(path) or "")
        for path in paths
        if path.endswith((".py", ".c"))
    }


def _is_ours(path: str) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return _PACKAGE + pins.LOCK in archive.namelist()
    except zipfile.BadZipFile:
        return False
