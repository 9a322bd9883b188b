"""Reading the journal in which the collector keeps one process's counts. records.c writes it."""

from __future__ import annotations

import struct
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

_HEADER = struct.Struct("5Q")
_RECORD = struct.Struct("2I6Q")


class Kind(IntEnum):
    KERNEL, COUNTERS, MAP, PROBLEM, FACT, SASS, COPIES = range(7)


class Header(NamedTuple):
    """The fields are those of `Journal` in collector.h."""

    used: int
    unsaved: int
    fuel: int
    ended: int
    lost: int


class Record(NamedTuple):
    """The fields are those of `Record` in collector.h."""

    kind: int
    tag: str
    launches: int
    threads: int
    unread: int
    timed: int
    timed_out: int
    data: bytes

    @property
    def text(self) -> str:
        return self.data.rstrip(b"\0").decode(errors="replace")


def journals(folder: Path) -> dict[Path, int]:
    """Maps each journal of a run to its process's id."""
    return {path: int(path.name.partition("-")[0]) for path in sorted(folder.glob("*.journal"))}


def header(journal: Path) -> Header:
    with journal.open("rb") as file:
        return Header(*_HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size, b"\0")))


def read(journal: Path, start: int = 0, end: int | None = None) -> list[Record]:
    """The records between two offsets. The process may still be running, or may have died at any point."""
    with journal.open("rb") as file:
        file.seek(_HEADER.size + start)
        data = file.read((header(journal).used if end is None else end) - start)
    found, at = [], 0
    while at < len(data):
        kind, size, tag, *counts = _RECORD.unpack_from(data, at)
        at += _RECORD.size + size
        found.append(Record._make([kind, f"{tag:016x}", *counts, data[at - size : at]]))
    return found
