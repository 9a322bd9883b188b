"""The folders in which glibc's loader and that of Windows look for a library."""

import functools
import os
import platform
import re
from contextlib import suppress
from typing import Dict, List, Sequence, Tuple

from gpuforge.binaries import elf, regions

_CACHE_MAGIC = b"glibc-ld.so.cache1.1"
_CACHE_HEADER_BYTES, _CACHE_ENTRY, _CACHE_ENTRY_BYTES = 48, "<4xII12x", 24


def own_folders(chain: Sequence[Tuple[str, elf.File]]) -> List[str]:
    """Those before the system's. `chain` is the file that needs the library, the one that loaded it, and so on.

    A file's RPATH also serves all that it loads, and comes before LD_LIBRARY_PATH. Its RUNPATH serves only itself,
    comes after LD_LIBRARY_PATH, and switches every RPATH off.
    """
    path, file = chain[0]
    inherited = [] if file.runpath else [(where, each.rpath) for where, each in chain if not each.runpath]
    variable = os.environ.get("LD_LIBRARY_PATH", "").replace(";", ":")
    listings = [*inherited, (chain[-1][0], variable), (path, file.runpath)]
    return [
        re.sub(r"\$ORIGIN\b|\$\{ORIGIN\}", os.path.dirname(where).replace("\\", "\\\\"), folder) or os.curdir
        for where, listing in listings
        if listing
        for folder in listing.split(":")
    ]


def system_paths(name: str) -> List[str]:
    triplet = f"{platform.machine()}-linux-gnu"
    folders = [f"/lib/{triplet}", f"/usr/lib/{triplet}", "/lib64", "/usr/lib64", "/lib", "/usr/lib"]
    return [*cached().get(name, []), *(os.path.join(folder, name) for folder in folders)]


def windows_folders() -> List[str]:
    """Python no longer searches PATH, but packages add CUDA's and HIP's folders, which their installers put there."""
    if os.name != "nt":
        return []
    return [os.path.join(os.environ.get("SYSTEMROOT", ""), "System32"), *os.get_exec_path()]


@functools.lru_cache(maxsize=None)
def cached() -> Dict[str, List[str]]:
    """What ldconfig found. A system need not have this file."""
    found: Dict[str, List[str]] = {}
    with suppress(OSError, ValueError), open("/etc/ld.so.cache", "rb") as stream:
        data = stream.read()
        cache = regions.of_bytes(data[data.index(_CACHE_MAGIC) :])  # The older format may come first.
        (count,) = cache.unpack("<I", len(_CACHE_MAGIC))
        for name, place in cache.part(_CACHE_HEADER_BYTES, count * _CACHE_ENTRY_BYTES).rows(_CACHE_ENTRY):
            found.setdefault(cache.string(name), []).append(cache.string(place))
    return found
