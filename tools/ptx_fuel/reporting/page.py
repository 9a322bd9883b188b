"""The report as one HTML page, which loads nothing and runs nothing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path

from gpuforge.base import files
from gpuforge.errors import UsageError
from gpuforge.store import publish
from ptx_fuel.analysis.admission import source_name
from ptx_fuel.reporting import plain
from ptx_fuel.reporting.costs import FunctionCost, Report
from ptx_fuel.reporting.origins import Line

_START = '<!doctype html>\n<html lang="en">\n<meta name="generator" content="ptx-fuel">\n'
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 78rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin: 2.5rem 0 0; overflow-wrap: anywhere }
p { margin: .3rem 0 .8rem; overflow-wrap: anywhere }
table { border-collapse: collapse; margin-bottom: 1rem }
th, td { padding: .1rem .7rem; text-align: left; vertical-align: top; white-space: nowrap }
th { border-bottom: 1px solid #8888 }
tr:hover td { background-color: #8882 }
code { white-space: pre-wrap; font-size: 13px }
.cost { width: 8rem; text-align: right; font-variant-numeric: tabular-nums;
        background: linear-gradient(to right, #e8833a66 var(--share), transparent 0) }
"""


def write(report: Report, path: Path) -> Path:
    files.refuse_special(path)
    if path.exists() and not (path.is_file() and _START.encode().startswith(path.read_bytes()[: len(_START)])):
        raise UsageError(f"{path} exists, and ptx-fuel did not make it", "remove it, or name another page")
    publish.file(path, f"{html(report)}\n".encode(errors="replace"))
    return path.absolute()


def html(report: Report) -> str:
    title = escape(f"Fuel: {report.source}")
    dearest = max((function.cost for function in report.functions), default=0)
    overview = [
        f'<td><a href="#f{number}">{escape(source_name(function.name))}</a>{_cost(function.cost, dearest)}'
        f"<td>{function.instructions:,}<td>{function.blocks:,}<td>{len(function.loops):,}"
        for number, function in enumerate(report.functions)
    ]
    parts = [
        f'{_START}<meta charset="utf-8">\n<meta name="viewport" content="width=device-width">',
        f"<title>{title}</title>\n<style>{_STYLE}</style>\n<h1>{title}</h1>",
        f"<p>Static cost under the profile <b>{report.profile}</b>: the price of each instruction, counted once.",
        _table(["Function", "Cost", "Instructions", "Blocks", "Loops"], overview),
    ]
    for number, function in enumerate(report.functions):
        parts += [f'<h2 id="f{number}">{escape(source_name(function.name))}</h2>', *_section(report, function)]
    return "\n".join([*parts, "</html>"])


def _section(report: Report, function: FunctionCost) -> Iterator[str]:
    def source(line: Line) -> str:
        return f"<td>{escape(line.file)}:{line.number}<td><code>{escape(report.text(line))}</code>"

    yield f"<p><code>{escape(function.name)}</code>: {plain.summary(function)}"
    if function.unpriced:
        yield f"<p>Without a price: {escape(plain.unpriced(function))}"
    if function.loops:
        rows = [
            f"{_cost(each.cost, function.cost)}<td>{each.depth}<td>{each.blocks}{source(each.line)}"
            for each in function.loops
        ]
        yield _table(["Loop's cost", "Depth", "Blocks", "Line", "Source"], rows)
    dearest = max(function.lines.values(), default=0)
    yield _table(
        ["Line's cost", "Line", "Source"],
        [_cost(cost, dearest) + source(line) for line, cost in function.lines.items()],
    )


def _cost(cost: int, whole: int) -> str:
    return f'<td class="cost" style="--share:{cost / (whole or 1):.0%}">{cost:,}'


def _table(headings: Sequence[str], rows: Sequence[str]) -> str:
    return "\n<tr>".join(["<table>", "".join(f"<th>{heading}" for heading in headings), *rows]) + "\n</table>"
