"""Summing counts: of a run's modules, processes and contexts, and of the runs of a CI's shards."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import chain
from operator import attrgetter
from typing import Any, TypeVar

from gpuforge.base import digests
from ptx_fuel.data.runfile import Context, Kernel, SassCount, SourceFile, Unmetered

_Record = TypeVar("_Record")
_COUNTS = ("launches", "threads", "fuel", "hits", "instructions", "sectors", "ideal_sectors")
# How the values of a field are joined. Any other field takes the first value that is set.
_RULES: dict[str, Callable[[list[Any]], Any]] = {
    **dict.fromkeys(_COUNTS, sum),
    "complete": all,
    "profile": lambda profiles: profiles[0] if len(set(profiles)) == 1 else "mixed",
    "lines": lambda lists: summed(chain(*lists), "number"),
    "functions": lambda lists: list(dict.fromkeys(chain(*lists))),
    "selected": lambda lists: sorted(set(chain(*lists))),
}


def total(name: str, parts: Sequence[Context]) -> Context:
    return Context(
        name,
        kernels([each for part in parts for each in part.kernels]),
        unmetered([each for part in parts for each in part.unmetered]),
        files([each for part in parts for each in part.files]),
        list(dict.fromkeys(each for part in parts for each in part.problems)),
        sass([each for part in parts for each in part.sass]),
        sum(part.copied for part in parts),
    )


def kernels(parts: Iterable[Kernel]) -> list[Kernel]:
    """One for each name, the costliest first."""
    return sorted(summed(parts, "name"), key=attrgetter("fuel"), reverse=True)


def unmetered(parts: Iterable[Unmetered]) -> list[Unmetered]:
    """One for each name and reason, the most launched first."""
    return sorted(summed(parts, "name", "reason"), key=attrgetter("launches"), reverse=True)


def sass(parts: Iterable[SassCount]) -> list[SassCount]:
    return summed(parts, "name", "file", "line")


def files(parts: list[SourceFile]) -> list[SourceFile]:
    """One for each path. Where one path had several texts, their counts stay apart, under names that end in a hash."""
    if not parts:
        return []
    uses = Counter(path for path, _ in {(file.path, file.text) for file in parts})

    def apart(file: SourceFile) -> SourceFile:
        if uses[file.path] == 1 or file.text is None:
            return file
        stem, suffix = os.path.splitext(file.path)
        return replace(file, path=f"{stem}-{digests.of_data(file.text)[:8]}{suffix}")

    return summed(map(apart, parts), "path")


def summed(records: Iterable[_Record], *keys: str) -> list[_Record]:
    """One record for each value of the fields `keys`, in the order of those values."""
    key = attrgetter(*keys)
    return sorted(map(_sum, grouped(records, key)), key=key)


def grouped(records: Iterable[_Record], key: Callable[[_Record], Hashable]) -> Iterable[list[_Record]]:
    groups: dict[Hashable, list[_Record]] = {}
    for record in records:
        groups.setdefault(key(record), []).append(record)
    return groups.values()


def _sum(same: list[_Record]) -> _Record:
    if len(same) == 1:
        return same[0]
    columns = {name: [getattr(each, name) for each in same] for name in vars(same[0])}
    return type(same[0])(**{name: _RULES.get(name, _first_set)(values) for name, values in columns.items()})


def _first_set(values: list[Any]) -> Any:
    return next(filter(None, values), values[0])
