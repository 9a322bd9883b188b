"""What a manylinux platform tag promises, by auditwheel's policy."""

import functools
import json
import os
import re
from typing import Dict, Iterable, List, Optional, Tuple

from gpuforge.base import locations
from gpuforge.errors import UsageError

DEFAULT = "manylinux_2_28_x86_64"

Version = Tuple[int, ...]

_OLD_NAMES = {"manylinux1": "manylinux_2_5", "manylinux2010": "manylinux_2_12", "manylinux2014": "manylinux_2_17"}
_TAG = r"manylinux_(\d+)_(\d+)_(\w+)"
_FAMILIES = ("CXXABI", "GCC", "GLIBC", "GLIBCXX", "LIBATOMIC", "ZLIB")
# The libraries whose symbol versions the tag limits. To exclude one from a repair would switch that check off.
_SYSTEM_LIBRARY = r"(lib(anl|atomic|c|dl|gcc_s|m|mvec|nsl|pthread|resolv|rt|stdc\+\+|util|z)|ld-linux[\w-]*)\.so\.\d+"


def provides(library: str) -> bool:
    return bool(re.fullmatch(_SYSTEM_LIBRARY, library))


def canonical(platform: str) -> str:
    """The spelling of PEP 600, which has manylinux_2_17_x86_64 for manylinux2014_x86_64."""
    name, separator, architecture = platform.partition("_")
    return _OLD_NAMES.get(name, name) + separator + architecture


def check(platform: str) -> None:
    if not glibc_of(platform):
        raise UsageError(f"--plat {platform!r} is not a manylinux tag", f"write it like {DEFAULT}")


def glibc_of(platform: str) -> Optional[Version]:
    match = re.fullmatch(_TAG, canonical(platform))
    return (int(match.group(1)), int(match.group(2))) if match else None


def architecture_of(platform: str) -> str:
    return re.sub(r"^((many|musl)linux_\d+_\d+|linux)_", "", canonical(platform))


def newest(symbol_versions: Iterable[str]) -> Dict[str, Version]:
    """The highest version in each family that a tag limits."""
    matches = (re.fullmatch(r"([A-Z]+)_([0-9]{1,9}(?:\.[0-9]{1,9})*)", each) for each in symbol_versions)
    return dict(sorted((m.group(1), _numbers(m.group(2))) for m in matches if m and m.group(1) in _FAMILIES))


def too_new(symbol_versions: Iterable[str], platform: str) -> List[str]:
    """Those that a system of this manylinux platform need not have.

    For a platform that is newer than the table, that is only certain of glibc's own versions.
    """
    promised, table = glibc_of(platform) or (), policies(architecture_of(platform))
    allowed = {symbol for glibc, added in table.items() if glibc <= promised for symbol in added}
    limited = {symbol for symbol in symbol_versions if symbol.partition("_")[0] in _FAMILIES}

    def is_too_new(symbol: str) -> bool:
        glibc = newest([symbol]).get("GLIBC")
        return glibc[:2] > promised if glibc else is_in_table(platform)

    return sorted(filter(is_too_new, limited - allowed))


def is_in_table(platform: str) -> bool:
    promised = glibc_of(platform)
    return bool(promised and promised <= max(policies(architecture_of(platform)), default=()))


def dotted(version: Iterable[int]) -> str:
    return ".".join(map(str, version))


def _numbers(version: str) -> Version:
    return tuple(map(int, version.split(".")))


@functools.lru_cache(maxsize=None)
def policies(architecture: str) -> Dict[Version, List[str]]:
    """The symbol versions that each glibc's policy adds to the one before."""
    table = json.loads(locations.read_own(os.path.join(os.path.dirname(__file__), "manylinux.json")))["symbol_versions"]
    return {_numbers(glibc): added.split() for glibc, added in table.get(architecture, {}).items()}
