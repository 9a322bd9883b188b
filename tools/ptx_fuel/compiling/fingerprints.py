"""What a compile gave, as hashes, which an unchanged rerun recalls without starting the compiler."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import ptx_fuel
from gpuforge.base import digests
from ptx_fuel.compiling import snapshots
from ptx_fuel.compiling.sources import Sources
from ptx_fuel.compiling.toolchain import Toolchain


class Fingerprint(NamedTuple):
    ptx: str
    files: dict[str, str]  # each of the user's files that was read, headers too


@cache
def of_tool() -> str:
    """The hash of all of ptx_fuel, for keys that must change when it does."""
    package = os.path.dirname(ptx_fuel.__file__)
    stamps: dict[str, list[int]] = {}
    for folder, subfolders, names in os.walk(package):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        stamps |= {f"{folder}/{name}": digests.stamp(os.stat(f"{folder}/{name}")) for name in names}
    newest = max(stamp[2] for stamp in stamps.values())
    return digests.remembered(["package", package], stamps, newest, lambda: digests.of_package(ptx_fuel.__file__))


def question(sources: Sources, toolchain: Toolchain, arch: str | None, flags: Sequence[str] = ()) -> str:
    """A hash of all that a compile is asked. Our own code is part of it, since it chooses nvcc's options."""
    return digests.of_data([of_tool(), sources[1:], toolchain.key(), arch, flags])


def recall(sources: Sources, toolchain: Toolchain, arch: str | None) -> Fingerprint | None:
    if sources.is_ptx:
        return of_ptx_file(sources)
    known = snapshots.recall(question(sources, toolchain, arch), str(sources.base))
    return Fingerprint(*known) if isinstance(known, list) else None


def of_ptx_file(sources: Sources) -> Fingerprint:
    files = sources.hashes(sources.files)
    return Fingerprint(files[sources.files[0]], files)
