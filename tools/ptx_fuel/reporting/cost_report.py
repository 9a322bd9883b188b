"""The static costs as text, and as one HTML page."""

from __future__ import annotations

from collections.abc import Iterator
from html import escape

from gpuforge.base import console
from ptx_fuel.data import names
from ptx_fuel.reporting import markup
from ptx_fuel.reporting.costs import FunctionCost, Report
from ptx_fuel.reporting.tables import Link, Table, counted


def lines(report: Report, top: int) -> Iterator[str]:
    yield f"{report.source}: static cost, profile {report.profile}"
    yield from (f"warning: {message}" for message in report.warnings)
    for function in report.functions:
        yield from ("", f"{function.name}: {_summary(function)}")
        yield from (console.printable(f"  {remark}") for remark in _remarks(function))
        yield from _table(report, function).text(len(function.loops) + top)


def html(report: Report) -> str:
    anchors = {function.name: f"f{number}" for number, function in enumerate(report.functions)}
    rows = [
        (each.cost, each.instructions, each.blocks, len(each.loops), Link(names.label(each.name), each.name))
        for each in report.functions
    ]
    parts = [
        f"<p>Static cost under the profile <b>{report.profile}</b>: the price of each instruction, counted once.",
        *map(markup.warning, report.warnings),
        markup.table(Table(("cost", "instructions", "blocks", "loops", "function"), rows, 4), anchors),
    ]
    for function in report.functions:
        parts.append(f'<h2 id="{anchors[function.name]}">{escape(names.label(function.name))}</h2>')
        parts.append(f"<p><code>{escape(function.name)}</code>: {_summary(function)}")
        parts += [*map(markup.warning, _remarks(function)), markup.table(_table(report, function), {})]
    return markup.page(f"Fuel: {report.source}", parts)


def _table(report: Report, function: FunctionCost) -> Table:
    costs = [(each.cost, f"loop, depth {each.depth}", each.line) for each in function.loops]
    costs += ((cost, "line", line) for line, cost in sorted(function.lines.items(), key=lambda pair: -pair[1]))
    rows = [(cost, kind, f"{line.file}:{line.number}", report.text(line).strip()) for cost, kind, line in costs]
    return Table(("cost", "of", "at", "source"), rows, 1)


def _summary(function: FunctionCost) -> str:
    counts = {"block": function.blocks, "loop": len(function.loops), "instruction": function.instructions}
    sizes = ", ".join(counted(count, noun) for noun, count in counts.items())
    return f"{'kernel' if function.is_kernel else 'function'}, {sizes}, cost {function.cost:,}"


def _remarks(function: FunctionCost) -> Iterator[str]:
    if function.lost:
        yield function.lost
    for file, number in function.waits:
        yield f"its count can vary: a loop waits on another thread at {file}:{number}"
    if function.varies and not function.waits:
        yield "its count can vary: it may call a function that waits on another thread"
    if function.unpriced:
        yield "without a price: " + ", ".join(f"{name} ({count})" for name, count in function.unpriced.items())
