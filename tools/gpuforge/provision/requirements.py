"""Hash-locked requirements: `pins/locks/NAME.txt`, in pip's own format, made from `NAME.in`."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from gpuforge.base import locations, text
from gpuforge.errors import UsageError

if TYPE_CHECKING:
    from packaging.requirements import Requirement

FORMAT = 1
HEADER = f"# gpuforge lock, format {FORMAT}. Edit the .in file of the same name, then run the task pins-update.\n"
_OLDEST_PYTHON = "3.11"
_ENTRY = re.compile(r"([\w.-]+)==([\w.+!-]+)(?: ; ((?:(?!--).)+))?((?: --hash=sha256:[0-9a-fA-F]{64})+)")


class Entry(NamedTuple):
    name: str
    version: str
    marker: str
    hashes: list[str]

    def __str__(self) -> str:
        words = [f"{self.name}=={self.version}", *([";", self.marker] if self.marker else [])]
        return " ".join([*words, *(f"--hash=sha256:{digest}" for digest in self.hashes)])


def names() -> list[str]:
    return sorted(path.stem for path in (locations.PINS / "locks").glob("*.in"))


def path(name: str) -> Path:
    return locations.PINS / "locks" / f"{name}.txt"


def entries(name: str) -> list[Entry]:
    return parse(text.read_text(path(name)), name)


def parse(content: str, name: str) -> list[Entry]:
    header = re.search(r"gpuforge lock, format (\d+)", content)
    text.check_format(path(name), int(header[1]) if header else None, FORMAT)
    found = []
    for line in _lines(content):
        entry = _ENTRY.fullmatch(line)
        if not entry:
            raise UsageError(
                f"{path(name)}: `{line[:60]}` is not an exact version with SHA-256 hashes",
                "restore the file from git, or remove it and run the task pins-update",
            )
        found.append(Entry(entry[1], entry[2], entry[3] or "", re.findall(r":(\w+)", entry[4].lower())))
    return found


def requested(source: Path) -> list[Requirement]:
    """What a .in file asks for, with the files that it includes."""
    from packaging.requirements import InvalidRequirement, Requirement

    found = []
    for line in _lines(text.read_text(source)):
        try:
            found += requested(source.with_name(line[3:])) if line.startswith("-r ") else [Requirement(line)]
        except InvalidRequirement:
            raise UsageError(
                f"{source}: `{line}` is not a requirement", "write `NAME`, `NAME<4` or `-r FILE`"
            ) from None
    return found


def oldest_python(name: str) -> str:
    """The oldest CPython that the lock serves: 3.11, unless its .in file has a line such as `# python: 3.6`."""
    named = re.search(r"^# python: (\S+)", text.read_text(path(name).with_suffix(".in")), re.MULTILINE)
    return named[1] if named else _OLDEST_PYTHON


def _lines(content: str) -> list[str]:
    joined = re.sub(r"\\\s*\n", " ", re.sub(r"#.*", "", content))
    return [" ".join(line.split()) for line in joined.splitlines() if line.strip()]
