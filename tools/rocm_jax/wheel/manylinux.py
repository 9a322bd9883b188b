"""What a manylinux platform tag promises."""

import os
import re
from typing import Dict, Iterable, Optional, Tuple

from rocm_jax.errors import UsageError

DEFAULT = "manylinux_2_28_x86_64"

_OLD_NAMES = {"manylinux1": (2, 5), "manylinux2010": (2, 12), "manylinux2014": (2, 17)}
# The libraries whose symbol versions the tag limits. To exclude one from a repair would switch that check off.
_SYSTEM_LIBRARY = re.compile(
    r"(lib(anl|atomic|c|dl|gcc_s|m|mvec|nsl|pthread|resolv|rt|stdc\+\+|util|z)|ld-linux[\w-]*)\.so\.\d+$"
)


def provides(library: str) -> bool:
    return bool(_SYSTEM_LIBRARY.match(library))


def check(platform: str) -> None:
    if not re.fullmatch(r"manylinux_\d+_\d+_\w+", platform):
        raise UsageError(f"--plat {platform!r} is not a manylinux tag", f"write it like {DEFAULT}")


def glibc_of(platform: str) -> Optional[Tuple[int, ...]]:
    match = re.match(r"manylinux_(\d+)_(\d+)_", platform)
    return tuple(map(int, match.groups())) if match else _OLD_NAMES.get(platform.partition("_")[0])


def own_glibc() -> Tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", os.confstr("CS_GNU_LIBC_VERSION") or "")[:2]))


def newest(symbol_versions: Iterable[str]) -> Dict[str, Tuple[int, ...]]:
    """The highest version in each family that a tag limits."""
    matches = (re.fullmatch(r"(GLIBC|GLIBCXX|CXXABI|GCC)_([0-9]+(?:\.[0-9]+)*)", each) for each in symbol_versions)
    return dict(sorted((match.group(1), tuple(map(int, match.group(2).split(".")))) for match in matches if match))


def dotted(version: Iterable[int]) -> str:
    return ".".join(map(str, version))
