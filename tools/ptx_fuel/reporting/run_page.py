"""A run as one HTML page: its kernels, tests and coverage, and its sources with the heat of each line."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence
from html import escape
from itertools import pairwise

from ptx_fuel.coverage import project
from ptx_fuel.data.runfile import Run, SourceFile
from ptx_fuel.reporting import markup, runs
from ptx_fuel.reporting.tables import counted

# A longer file, such as a library's header, shows only this many lines around each that counts.
_WHOLE_FILE, _CONTEXT = 1000, 5
_LEGEND = (
    '<span class="reached" style="--heat:.45">The more fuel, the darker the line.</span> '
    '<span class="unreached">No thread reached these lines.</span>'
)


def html(run: Run, covered: Sequence[project.FileCoverage], top: int) -> str:
    """It has the source of each of the project's files, and of the `top` costliest of libraries and generators."""
    own = {file.source.path for file in covered}
    others = heapq.nlargest(top, (file for file in run.files if file.path not in own), key=_fuel)
    shown = sorted(covered, key=lambda file: -_fuel(file.source)) + project.measure(run, others, project.folder(run))
    anchors = {file.source.path: f"f{at}" for at, file in enumerate(shown)}
    machine = ", ".join(f"{name} {version}" for name, version in run.machine.items())
    parts = [markup.SORTER, f"<p>{escape(runs.summary(run))}.", f'<p class="gap">{escape(machine)}']
    parts += map(markup.warning, runs.caveats(run))
    for table in runs.tables(run, covered, top):
        if table.rows:
            parts.append(f'<h2>{table.title}</h2><div class="scrolls">{markup.table(table, anchors)}</div>')
    if not run.files:
        parts.append("<p>This run has no counts for source lines: <code>ptx-fuel exec --lines</code> records them.")
    if run.unmetered:
        parts.append(f"<details><summary>{counted(len(run.unmetered), 'kernel')} without a meter</summary>")
        for table in runs.library_tables(run)[:top]:
            parts += [markup.table(table._replace(rows=table.rows[:top]), {}), *table.rest(top)]
        parts.append("</details>")
    hottest = max((line.fuel for file in run.files for line in file.lines), default=0)
    for file in shown:
        parts += _source(file, anchors[file.source.path], hottest)
    return markup.page(f"Fuel: {' '.join(run.command)}", parts)


def _source(file: project.FileCoverage, anchor: str, hottest: int) -> Iterator[str]:
    coloured = markup.coloured(file.source.path, runs.text_lines(file.source))
    fuel = {line.number: line.fuel for line in file.source.lines}
    counted_lines = {*file.lines, *fuel, *(function.line for function in file.functions)} - {0}
    shown = set(range(1, len(coloured) + 1))
    if len(coloured) > _WHOLE_FILE:
        shown &= {each + offset for each in counted_lines for offset in range(-_CONTEXT, _CONTEXT + 1)}
    yield f'<h2 id="{anchor}">{escape(file.name)}</h2><p>{runs.coverage([file])}. {_LEGEND}'
    if file.source.text is None:
        yield markup.warning("Its text could not be read, or has changed since it was compiled.")
    yield '<table class="source"><tr><th>Line<th class="number">Hits<th class="number">Fuel<th>Source'
    for previous, at in pairwise([0, *sorted(shown | counted_lines)]):
        if at > previous + 1:
            yield '<tr class="gap"><td>…<td><td><td>'
        attributes, *counts = _counts(file.lines.get(at), fuel.get(at), hottest)
        cells = "".join(f'<td class="number">{each}' for each in (at, *counts))
        yield f'<tr id="{anchor}-{at}"{attributes}>{cells}<td><code>{runs.text_at(coloured, at)}</code>'
    yield "</table>"


def _fuel(file: SourceFile) -> int:
    return sum(line.fuel for line in file.lines)


def _counts(hits: int | None, fuel: int | None, hottest: int) -> tuple[str, str, str]:
    """A row's attributes, hits and fuel. `hits` is None for a line that coverage does not count."""
    if hits == 0:
        return ' class="unreached"', "never", ""
    if fuel is None:
        return "", "ran" if hits else "", ""
    # The square root keeps lines of middling cost visible beside a hot loop.
    heat = 0.04 + 0.56 * (fuel / (hottest or 1)) ** 0.5
    return f' class="reached" style="--heat:{heat:.2f}"', f"{hits:,}" if hits else "", f"{fuel:,}"
