"""Reading the folder in which the collector keeps one process's counts. collector/records.c writes it."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_HEADER = struct.Struct("2Q")
_RECORD = struct.Struct("3Q2I")
NO_TAG = "0" * 16


class Launches(NamedTuple):
    total: int = 0
    unread: int = 0  # those whose fuel is not in the counters
    timed: int = 0  # those that a benchmark loop made


class Records(NamedTuple):
    folder: Path
    launches: dict[tuple[str, str], Launches]  # by the module's tag and the kernel's name
    counters: dict[str, bytes]  # by tag
    problems: list[str]

    def map_of(self, tag: str) -> bytes | None:
        return _content(self.folder / f"{tag}.map") or None

    def since(self, before: Records) -> Records:
        """What this process has done since it had the records `before`."""
        launches = {}
        for key, now in self.launches.items():
            earlier = before.launches.get(key, Launches())
            if now.total != earlier.total:
                launches[key] = Launches(now.total - earlier.total, now.unread - earlier.unread, 0)
        tags = [tag for tag, now in self.counters.items() if now != before.counters.get(tag)]
        counters = {tag: _subtract(self.counters[tag], before.counters.get(tag)) for tag in tags}
        return Records(self.folder, launches, counters, self.problems[len(before.problems) :])


def read(folder: Path) -> Records:
    """The process may still be running, or may have died at any point. Each file is whole in either case."""
    data = _content(folder / "launches")
    used, problem_count = _HEADER.unpack_from(data) if len(data) >= _HEADER.size else (0, 0)
    launches = dict(_launches(data[_HEADER.size :][:used]))
    counters = {path.stem: path.read_bytes() for path in folder.glob("*.counters")}
    problems = _content(folder / "problems").decode(errors="replace").splitlines()
    problems += ["counts could not be saved: is the disk full?"] * (problem_count > len(problems))
    return Records(folder, launches, counters, problems)


def program_name(folder: Path) -> str:
    return _content(folder / "program").decode(errors="replace")


def _content(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""


def _launches(data: bytes) -> Iterator[tuple[tuple[str, str], Launches]]:
    at = 0
    while at + _RECORD.size <= len(data):
        tag, count, unread, timed, name_size = _RECORD.unpack_from(data, at)
        at += _RECORD.size + name_size
        if count:
            name = data[at - name_size : at].rstrip(b"\0").decode(errors="replace")
            yield (f"{tag:016x}", name), Launches(count, unread, timed)


def _subtract(now: bytes, before: bytes | None) -> bytes:
    if before is None:
        return now
    pairs = zip(array("Q", now), array("Q", before), strict=True)
    return array("Q", ((new - old) % (1 << 64) for new, old in pairs)).tobytes()
