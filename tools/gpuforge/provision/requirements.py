"""Hash-locked requirements: `pins/locks/NAME.txt`, in pip's own format, made from `NAME.in`."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from gpuforge.base import locations, lock_files, text
from gpuforge.errors import UsageError

if TYPE_CHECKING:
    from packaging.requirements import Requirement

_OLDEST_PYTHON = "3.11"


def names() -> list[str]:
    return sorted(path.stem for path in (locations.PINS / "locks").glob("*.in"))


def path(name: str) -> Path:
    return locations.PINS / "locks" / f"{name}.txt"


def entries(name: str) -> list[lock_files.Entry]:
    return parse(text.read_text(path(name)), name)


def parse(content: str, name: str) -> list[lock_files.Entry]:
    return lock_files.parse(content, path(name))


def requested(source: Path, including: tuple[Path, ...] = ()) -> list[Requirement]:
    """What a .in file asks for, with the files that it includes."""
    from packaging.requirements import Requirement

    if source in including:
        raise UsageError(f"{source} includes itself", "remove that `-r` line")
    found = []
    for line in lock_files.lines(text.read_text(source)):
        try:
            if line.startswith("-r ") and os.path.isfile(included := source.with_name(line[3:])):
                found += requested(included, (*including, source))
            else:
                found.append(Requirement(line))
        except (ValueError, RecursionError):
            raise UsageError(
                f"{source}: `{line[:60]}` is neither a requirement nor a file beside it",
                "write `NAME`, `NAME<4` or `-r FILE`",
            ) from None
    return found


def oldest_python(name: str) -> str:
    """The oldest CPython that the lock serves: 3.11, unless its .in file has a line such as `# python: 3.6`."""
    named = re.search(r"^# python: ([0-9]+\.[0-9]+)", text.read_text(path(name).with_suffix(".in")), re.MULTILINE)
    return named[1] if named else _OLDEST_PYTHON
