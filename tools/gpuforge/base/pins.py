"""Reading `pins/`: every commit, version and hash that the tools rely on."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from gpuforge.base import locations, text
from gpuforge.errors import UsageError

FORMAT = 1
RESTORE = "correct it, or restore the file from git"
_HASH = re.compile("[0-9a-fA-F]{40}|[0-9a-fA-F]{64}")
_SHAPES = {
    "name": r"\w[\w.-]*",
    "version": r"\w[\w.+!-]*",
    "file": r"\w[\w.+!-]*\.(whl|conda|tar\.bz2|tar\.gz)",
    "sha256": r"[0-9a-fA-F]{64}",
}


class Package(TypedDict):
    """One file of a registry: from conda-forge if it has a `subdir`, else from PyPI."""

    name: str
    version: str
    file: str
    sha256: str
    subdir: NotRequired[str]


def load(name: str) -> dict[str, Any]:
    """The content of `pins/NAME.json`, with the form of each package checked and every hash in lower case."""
    return read(locations.PINS / f"{name}.json")


def read(path: Path) -> dict[str, Any]:
    data: dict[str, Any] = _with_lower_case_hashes(text.read_versioned(path, FORMAT))
    for package in packages_in(data):
        for field, shape in _SHAPES.items():
            value = package.get(field)
            if not isinstance(value, str) or not re.fullmatch(shape, value):
                raise UsageError(f'{path}: "{field}" of {package["file"]} is {value!r}, which is malformed', RESTORE)
    return data


def refuse_unknown(names: Sequence[str], known: Sequence[str]) -> None:
    if unknown := set(names) - set(known):
        raise UsageError(f"no pin is named {', '.join(sorted(unknown))}", f"use one of: {', '.join(known)}")


def packages_in(data: Any) -> list[Package]:
    """Every package in a pin file, at any depth: each object that has a `file` and a `sha256`."""
    if isinstance(data, dict) and "file" in data and "sha256" in data:
        package: Any = data
        return [package]
    members = data.values() if isinstance(data, dict) else data if isinstance(data, list) else ()
    return [package for member in members for package in packages_in(member)]


def _with_lower_case_hashes(data: Any) -> Any:
    if isinstance(data, dict):
        return {name: _with_lower_case_hashes(member) for name, member in data.items()}
    if isinstance(data, list):
        return list(map(_with_lower_case_hashes, data))
    return data.lower() if isinstance(data, str) and _HASH.fullmatch(data) else data
