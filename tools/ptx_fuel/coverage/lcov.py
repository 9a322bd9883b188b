"""A run's coverage as an lcov tracefile, which genhtml and Codecov read."""

from __future__ import annotations

import os
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress

from gpuforge.base import console, text
from gpuforge.errors import UsageError
from ptx_fuel.coverage import project
from ptx_fuel.data import names

START = "TN:ptx_fuel\n"


def tracefile(covered: Iterable[project.FileCoverage]) -> str:
    records: list[str] = []
    for file in covered:
        if not file.name.isprintable():
            console.warn(f"{file.name!r} is left out of the coverage, since a tracefile cannot spell its name")
            continue
        with suppress(OSError, UsageError):
            if file.source.text and os.path.isfile(file.name) and text.read_text(file.name) != file.source.text:
                console.warn(f"{file.name} has changed since the run, so its counts no longer fit its lines")
        records += _record(file)
    if not records:
        raise UsageError("the run has no counts for the project's lines", "record it with `ptx-fuel exec --lines`")
    return "\n".join(records)


def _record(file: project.FileCoverage) -> Iterator[str]:
    # A function's name must be the same in every checkout, and stand only once in its file.
    uses = Counter(function.name for function in file.functions)
    lines, counts, numbers = dict[str, int](), Counter[str](), list(file.lines)
    for function, count in file.functions.items():
        name = console.printable(names.stable(function.name))
        name += f"@{function.line}" if uses[function.name] > 1 else ""
        # genhtml 2 refuses a function on a line that has no count, such as a `def`.
        lines[name] = numbers[min(bisect_left(numbers, function.line), len(numbers) - 1)]
        counts[name] += count
    yield f"{START}SF:{file.name}"
    yield from (f"FN:{line},{name}" for name, line in lines.items())
    yield from (f"FNDA:{count},{name}" for name, count in counts.items())
    yield from (f"FNF:{len(counts)}", f"FNH:{len(+counts)}")
    yield from (f"DA:{number},{hits}" for number, hits in file.lines.items())
    yield from (f"LF:{len(file.lines)}", f"LH:{len(file.lines) - len(file.unreached)}", "end_of_record")
