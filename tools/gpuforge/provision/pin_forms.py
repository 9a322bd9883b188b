"""What makes a file of `pins/` well-formed. This needs no network."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuforge.base import locations, lock_files, pins, text
from gpuforge.errors import UsageError
from gpuforge.provision import needs, toolchains

# A text is a hash of this many hex digits if the name of its field, or of one around it, ends in that word.
_HASH_DIGITS = {"sha256": 64, "commit": 40}


def files(names: Sequence[str]) -> list[Path]:
    """The pin files with these names, or all of them."""
    found = sorted({*locations.PINS.rglob("*.json"), *map(lock_files.path, lock_files.names())})
    pins.refuse_unknown(names, sorted({path.stem for path in found}))
    return [path for path in found if not names or path.stem in names]


def check(path: Path) -> None:
    if path.suffix == ".txt":
        _check_lock(path)
        return
    _check_hashes(path, pins.read(path))
    if path.parent.name == "needs":
        needs.of(path.stem)
    if path.parent.name == "toolchains":
        for platform, packages in toolchains.load(path.stem)["packages"].items():
            if not packages:
                raise UsageError(f"{path}: the packages for {platform} are missing", pins.RESTORE)


def _check_lock(path: Path) -> None:
    update = f"run the task `pins-update {path.stem}`"
    if not path.exists():
        raise UsageError(f"{path} is missing", update)
    entries = lock_files.read(path.stem)
    try:
        locked = {(canonicalize_name(each.name), Version(each.version)) for each in entries}
        for marker in filter(None, (each.marker for each in entries)):
            Marker(marker).evaluate()
        for asked in _requested(path.with_suffix(".in")):
            versions = [version for name, version in locked if name == canonicalize_name(asked.name)]
            if not any(version in asked.specifier for version in versions):
                raise UsageError(f"{path} does not satisfy `{asked}`", update)
    except (ValueError, KeyError, RecursionError) as error:
        raise UsageError(f"{path} or its .in file has a malformed version or marker: {error}", pins.RESTORE) from None


def _requested(source: Path, including: tuple[Path, ...] = ()) -> list[Requirement]:
    """What a .in file asks for, with the files that it includes."""
    if source in including:
        raise UsageError(f"{source} includes itself", "remove that `-r` line")
    found = []
    for line in lock_files.lines(text.read_text(source)):
        try:
            if line.startswith("-r ") and os.path.isfile(included := source.with_name(line[3:])):
                found += _requested(included, (*including, source))
            else:
                found.append(Requirement(line))
        except (ValueError, RecursionError):
            raise UsageError(
                f"{source}: `{line[:60]}` is neither a requirement nor a file beside it",
                "write `NAME`, `NAME<4` or `-r FILE`",
            ) from None
    return found


def _check_hashes(path: Path, value: object, field: str = "", digits: int = 0) -> None:
    digits = next((count for word, count in _HASH_DIGITS.items() if field.endswith(word)), digits)
    if isinstance(value, dict | list):
        for name, member in value.items() if isinstance(value, dict) else ((field, each) for each in value):
            _check_hashes(path, member, name, digits)
    elif digits and not re.fullmatch(f"[0-9a-f]{{{digits}}}", str(value)):
        raise UsageError(f'{path}: "{field}" is {value!r}, which is not {digits} hex digits', pins.RESTORE)
