"""`rocm-jax zipapp`: this package, with the parts of gpuforge and the pins that it needs, as one reproducible file."""

import argparse
import io
import os
import zipfile
from pathlib import Path

from gpuforge.base import console, digests, locations
from gpuforge.store import publish
from rocm_jax.build import selection
from rocm_jax.wheel import repair_lock

_FOLDERS = ("rocm_jax", "gpuforge/base", "gpuforge/store", "gpuforge/binaries", "gpuforge/audit")
_FILES = ("gpuforge/__init__.py", "gpuforge/errors.py")
_PINS = (repair_lock.FILE, selection.JAXLIB_PINS)


def run(options: argparse.Namespace) -> None:
    path, archive = Path(os.path.abspath(options.output)), _archive()
    publish.file(path, archive)
    mode = path.stat().st_mode
    path.chmod(mode | (mode & 0o444) >> 2)  # Whoever may read it may run it.
    console.result([path], {"path": path, "sha256": digests.of_bytes(archive)}, as_json=options.json)


def _archive() -> bytes:
    members = {name: locations.read_own(locations.PACKAGES / name) for name in _FILES}
    members.update({f"gpuforge/bundle/{name}": locations.read_own(locations.PROJECT / name) for name in _PINS})
    for folder in _FOLDERS:
        for name, data in locations.own_files(locations.PACKAGES / folder).items():
            members[f"{folder}/{name}"] = data
    members["__main__.py"] = members["rocm_jax/__main__.py"]
    stream = io.BytesIO()
    stream.write(b"#!/usr/bin/env python3\n")
    with zipfile.ZipFile(stream, "w") as archive:
        for name, data in sorted(members.items()):
            member = zipfile.ZipInfo(name)  # It is dated 1980, and not compressed, since zlib's builds differ.
            member.external_attr = 0o100644 << 16
            archive.writestr(member, data.replace(b"\r\n", b"\n"))  # Every member is text.
    return stream.getvalue()
