"""Kernels' symbols: as people read them, and as two builds can agree on them."""

from __future__ import annotations

import re
from contextlib import suppress
from functools import cache

import pycxxfilt

from gpuforge.base import digests

# nvcc puts hashes of the build's folder and process into the names of static and anonymous things. Each pattern
# matches up to the end of a number that says how many more characters belong to that part of the name.
_STATIC = re.compile(r"__nv_static_(\d{1,4})_")
_ANONYMOUS = re.compile(r"(\d{2,3})(?=((_GLOBAL__N_|_INTERNAL)_[0-9a-f]{8}_(\d{1,3})_))")
_LONGEST_KEY = 80


@cache
def stable(symbol: str) -> str:
    """The symbol without what depends on where it was built."""
    if static := _STATIC.match(symbol):
        symbol = symbol[static.end() + int(static[1]) :].removeprefix("_")
    return without_hashes(symbol)


def without_hashes(text: str) -> str:
    """A symbol, or a whole module, with plain names for its anonymous namespaces."""
    for digits, start, kind, file_name_length in set(_ANONYMOUS.findall(text)):
        # The name stands behind its length, and the name before it may end in a digit too.
        length = digits[-2:] if int(digits[-2:]) > len(start) + int(file_name_length) else digits
        plain = "12_GLOBAL__N_1" if kind == "_GLOBAL__N_" else "9_INTERNAL"
        text = re.sub(rf"{length}{start}\w{{{max(int(length) - len(start), 0)}}}", plain, text)
    return text


@cache
def key(symbol: str) -> str:
    """What a kernel is matched by. A template's symbol can fill a screen, so a baseline holds this in its place."""
    name = stable(symbol)
    return name if len(name) <= _LONGEST_KEY else f"{family(name)[-60:]}#{digests.of_data(name)[:10]}"


@cache
def demangled(symbol: str) -> str:
    name = stable(symbol)
    with suppress(ValueError):
        return (pycxxfilt.demangle(name) if name.startswith("_Z") else None) or name
    return name


@cache
def family(symbol: str) -> str:
    """The name with its namespaces, which overloads and the instances of a template share."""
    name = demangled(symbol)
    if not stable(symbol).startswith("_Z"):
        return name.partition("#")[0]
    return re.split(r"[<(]", name.replace("(anonymous namespace)::", "").removeprefix("void "))[0]


def label(symbol: str) -> str:
    """A name that fits in a table."""
    name = demangled(symbol).replace("(anonymous namespace)::", "").removeprefix("void ")
    return name if len(name) <= _LONGEST_KEY else f"{name[: _LONGEST_KEY - 3]}..."
