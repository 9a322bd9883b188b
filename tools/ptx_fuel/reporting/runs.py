"""What a run cost: its kernels, tests, coverage and costliest lines, as tables, as data and as text."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from gpuforge.base import console
from ptx_fuel.coverage import project
from ptx_fuel.coverage.project import FileCoverage
from ptx_fuel.data import merging, names, runfile
from ptx_fuel.data.runfile import Context, Kernel, Line, Run, SourceFile
from ptx_fuel.reporting.tables import Link, Table, counted


def lines(run: Run, covered: Sequence[FileCoverage], top: int) -> Iterator[str]:
    yield console.printable(f"{' '.join(run.command)}: {summary(run)}")
    yield from (console.printable(f"warning: {caveat}") for caveat in caveats(run))
    if covered:
        yield f"coverage: {coverage(covered)}"
    for table in (*tables(run, covered, top), *library_tables(run)[:top]):
        yield from table.text(top)


def to_data(run: Run, covered: Sequence[FileCoverage], top: int) -> dict[str, Any]:
    return {
        **{name: getattr(run, name) for name in ("command", "profile", "machine", "fuel", "complete", "copied")},
        "warnings": list(caveats(run)),
        "kernels": runfile.to_data(merging.kernels(run.kernels)),
        "unmetered": runfile.to_data(run.unmetered),
        "tests": [{"name": test.name, "fuel": test.fuel} for test in _tests(run)],
        "sass": runfile.to_data(run.sass),
        "lines": [
            {"file": file.path, "line": line.number, "hits": line.hits, "fuel": line.fuel, "text": text}
            for file, line, text in _costliest_lines(run, top)
        ],
        "files": [
            {"path": file.source.path, "name": file.name, "lines": len(file.lines), "unreached": file.unreached}
            for file in covered
        ],
    }


def summary(run: Run) -> str:
    launches = counted(sum(kernel.launches for kernel in run.kernels), "launch", "launches")
    fuel = f"{'' if run.complete else 'at least '}{run.fuel:,} fuel"
    sentence = f"{fuel} in {launches} of {counted(len(run.kernels), 'metered kernel')}, profile {run.profile}"
    if unmetered := sum(each.launches for each in run.unmetered):
        sentence += f"; {counted(unmetered, 'launch', 'launches')} had no meter"
    return sentence


def coverage(files: Sequence[FileCoverage]) -> str:
    lines = sum(len(file.lines) for file in files)
    return f"{lines - sum(len(file.unreached) for file in files):,} of {counted(lines, 'line')} reached"


def caveats(run: Run) -> Iterator[str]:
    """Each reason why the counts may not be those of a whole, ordinary run."""
    if run.signal:
        yield f"the command was ended by {run.signal}"
    elif run.exit_code:
        yield f"the command exited with {run.exit_code}"
    if run.out_of_fuel:
        yield f"the run passed its limit of {run.limit:,}"
    yield from run.problems


def tables(run: Run, covered: Sequence[FileCoverage], top: int) -> Iterator[Table]:
    """`top` is the number of costliest lines. Every other table is whole."""
    total, root = run.fuel or 1, project.folder(run)
    starts = {each.name: (file.path, each.line) for file in run.files for each in file.functions}
    starts |= {each.name: (file.source.path, each.line) for file in covered for each in file.functions}

    def cost(fuel: int) -> tuple[int, str]:
        return fuel, f"{fuel / total:.1%}"

    def place(path: str, line: int) -> Link:
        return Link(f"{project.relative(path, root)}:{line}", path, line)

    def kernel(name: str) -> Link:
        return Link(names.label(name), *starts.get(name, ("", 0)), hint=names.demangled(name))

    kernels = [
        (*cost(each.fuel), each.launches, kernel(each.name), _remarks(each)) for each in merging.kernels(run.kernels)
    ]
    yield Table(("fuel", "share", "launches", "kernel", ""), kernels, 3, "Kernels")
    tests = [(*cost(test.fuel), sum(each.launches for each in test.unmetered), test.name) for test in _tests(run)]
    yield Table(("fuel", "share", "launches without a meter", "test"), tests, 3, "Tests")
    files = [
        (_covered_share(file), len(file.lines), Link(file.name, file.source.path), _missing(file))
        for file in sorted(covered, key=lambda file: -len(file.unreached))
    ]
    yield Table(("reached", "lines", "file", "never reached"), files, 2, f"Coverage: {coverage(covered)}")
    costliest = [
        (*cost(line.fuel), line.hits, place(file.path, line.number), text.strip())
        for file, line, text in _costliest_lines(run, top)
    ]
    yield Table(("fuel", "share", "hits", "line", "source"), costliest, 3, "Costliest lines")
    wasteful = [
        (each.sectors, each.ideal_sectors, place(each.file, each.line), names.label(each.name))
        for each in sorted(run.sass, key=lambda count: count.ideal_sectors - count.sectors)
        if each.file and each.sectors > each.ideal_sectors
    ]
    yield Table(("sectors", "if coalesced", "access that is not coalesced", "kernel"), wasteful, 2, "Memory accesses")
    counts = merging.sass(replace(count, name=names.family(count.name), file="", line=0) for count in run.sass)
    rows = sorted(((each.instructions, each.sectors, each.ideal_sectors, each.name) for each in counts), reverse=True)
    yield Table(("machine instructions", "sectors", "if coalesced", "kernel"), rows, 3, "Machine code")


def library_tables(run: Run) -> list[Table]:
    """One for each reason to have no meter. The instances of a template share a row."""
    found = []
    for same in merging.grouped(merging.unmetered(run.unmetered), lambda each: each.reason):
        families = merging.grouped(same, lambda each: names.family(each.name))
        rows = [(sum(each.launches for each in kin), len(kin), names.family(kin[0].name)) for kin in families]
        found.append(Table(("launches", "kernels", f"not metered: {same[0].reason}"), sorted(rows, reverse=True), 2))
    return found


def text_lines(file: SourceFile) -> list[str]:
    """Compilers count only line feeds, where `splitlines` would also break at a form feed."""
    return [line.rstrip() for line in file.text.removesuffix("\n").split("\n")] if file.text else []


def text_at(lines: list[str], number: int) -> str:
    return lines[number - 1] if 0 < number <= len(lines) else ""


def _tests(run: Run) -> list[Context]:
    return sorted((each for each in run.contexts if each.name), key=lambda test: (-test.fuel, test.name))


def _costliest_lines(run: Run, top: int) -> list[tuple[SourceFile, Line, str]]:
    """Those of installed libraries, which the user cannot change, come last."""
    reached = ((file, line) for file in run.files for line in file.lines if line.fuel)
    chosen = heapq.nlargest(top, reached, key=lambda pair: (not project.is_installed(pair[0].path), pair[1].fuel))
    texts = {path: text_lines(file) for path, file in {file.path: file for file, _ in chosen}.items()}
    return [(file, line, text_at(texts[file.path], line.number)) for file, line in chosen]


def _covered_share(file: FileCoverage) -> str:
    """It is rounded down, so that only a file with no line missing has 100%."""
    return f"{100 * (len(file.lines) - len(file.unreached)) // len(file.lines)}%"


def _missing(file: FileCoverage) -> str:
    spans = (list(span) for is_hit, span in groupby(file.lines, lambda at: bool(file.lines[at])) if not is_hit)
    return console.listed([f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans])


def _remarks(kernel: Kernel) -> str:
    found = {
        f"can vary: {kernel.varies}": kernel.varies,
        "stopped by the limit": kernel.stopped,
        "a lower bound": not kernel.complete,
    }
    return "; ".join(remark for remark, applies in found.items() if applies)
