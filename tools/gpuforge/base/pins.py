"""Reading `pins/`: every commit, version and hash that the tools rely on."""

import json
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, Dict, List, Sequence

from gpuforge.base import digests, locations, shapes, text
from gpuforge.errors import MismatchError, UsageError

FORMAT = 1
RESTORE = "correct it, or restore the file from git"
_PACKAGE = {
    "name": r"\w[\w.-]*",
    "version": r"\w[\w.+!-]*",
    "file": r"\w[\w.+!-]*\.(whl|conda|tar\.bz2|tar\.gz)",
    "sha256": shapes.SHA256,
    "subdir?": "[a-z0-9-]+",
}
_HASH = '"[0-9a-fA-F]{40}([0-9a-fA-F]{24})?"'

if TYPE_CHECKING:
    from typing import NotRequired, TypedDict

    class Package(TypedDict):
        """One file of a registry: from conda-forge if it has a `subdir`, else from PyPI."""

        name: str
        version: str
        file: str
        sha256: str
        subdir: NotRequired[str]

else:
    Package = dict  # CPython 3.6 has no TypedDict.


def load(name: str, shape: object = dict) -> Dict[str, Any]:
    """The content of `pins/NAME.json`, with every hash in lower case.

    It is known to have that `shape` (see `shapes`), and each package in it is well-formed.
    """
    return read(locations.PINS / f"{name}.json", shape)


def read(path: locations.StrPath, shape: object = dict) -> Dict[str, Any]:
    try:
        content = json.dumps(text.read_versioned(path, FORMAT))
        data: Dict[str, Any] = json.loads(re.sub(_HASH, lambda found: found[0].lower(), content))
        for package in packages_in(data):
            shapes.check(package, _PACKAGE, f"{path}: {package['file']}", RESTORE)
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply", RESTORE) from None
    shapes.check(data, shape, path, RESTORE)
    return data


def check_download(package: Package, folder: Path) -> None:
    path, fix = folder / package["file"], "check your pip or conda mirror: it serves another file than the pinned one"
    if not path.exists():
        raise MismatchError(f"the download is {', '.join(os.listdir(folder))}, but {path.name} is pinned", fix)
    found = digests.of_content(path)
    if found != package["sha256"]:
        raise MismatchError(f"the download of {path.name} has SHA-256 {found}, but {package['sha256']} is pinned", fix)


def refuse_unknown(names: Sequence[str], known: Sequence[str]) -> None:
    unknown = set(names) - set(known)
    if unknown:
        raise UsageError(f"no pin is named {', '.join(sorted(unknown))}", f"use one of: {', '.join(known)}")


def packages_in(data: Any) -> List[Package]:
    """Every package in a pin file, at any depth: each object that has a `file` and a `sha256`."""
    if isinstance(data, dict) and "file" in data and "sha256" in data:
        package: Any = data
        return [package]
    members = data.values() if isinstance(data, dict) else data if isinstance(data, list) else ()
    return [package for member in members for package in packages_in(member)]
