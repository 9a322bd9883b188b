"""A recipe is a build as data. Its commands name folders as `{placeholders}`, so it reads the same on any machine."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple


class Recipe(NamedTuple):
    commands: Sequence[Sequence[str]]
    # The pinned toolchain behind each placeholder. `{triton}` is always there too: the backend's folder of headers.
    toolchains: Mapping[str, str]
    # The compiler gets these variables, and none of the user's that could change what it writes.
    environment: Mapping[str, str]
    # Our own C files that the commands read, from c/.
    sources: Sequence[str]
    # The licences of what the toolchain links in: where each is, by the name that it is saved as.
    licences: Mapping[str, str]
    # What the manifest says of the compiler.
    facts: Mapping[str, object]


C_SOURCES = Path(__file__).with_name("c")


def python_headers(python: str) -> str:
    """The toolchain with the target's Python.h and import library."""
    return f"windows-python-{python}-headers"


def expand(template: str, places: Mapping[str, Path]) -> str:
    """Fill in the placeholders, in one pass: braces in a user's path stay as they are."""
    return re.sub(r"\{([\w-]+)\}", lambda found: str(places.get(found[1], found[0])), template)


def contract(output: str, places: Mapping[str, Path]) -> str:
    """Put placeholders back in what a compiler printed."""
    for name, path in sorted(places.items(), key=lambda place: -len(str(place[1]))):
        output = output.replace(str(path), f"{{{name}}}")
    return output
