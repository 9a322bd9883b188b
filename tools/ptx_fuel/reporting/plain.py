"""The report as text."""

from __future__ import annotations

from collections.abc import Iterator

from gpuforge.base import console
from ptx_fuel.reporting.costs import FunctionCost, Report

_DEAREST = 10


def lines(report: Report) -> Iterator[str]:
    yield f"{report.source}: static cost, profile {report.profile}"
    for function in report.functions:
        yield from ("", f"{function.name}: {summary(function)}")
        rows = [(f"{each.cost}", f"loop, depth {each.depth}", each.line) for each in function.loops]
        dearest = sorted(function.lines.items(), key=lambda pair: -pair[1])[:_DEAREST]
        rows += [(str(cost), "line", line) for line, cost in dearest]
        cells = [
            (cost.rjust(8), kind, f"{line.file}:{line.number}", report.text(line).strip()) for cost, kind, line in rows
        ]
        yield from map(_printable, console.table(cells))
        if function.unpriced:
            yield f"  without a price: {unpriced(function)}"


def summary(function: FunctionCost) -> str:
    counts = {"block": function.blocks, "loop": len(function.loops), "instruction": function.instructions}
    counted = ", ".join(f"{count:,} {noun}{'s' * (count != 1)}" for noun, count in counts.items())
    return f"{'kernel' if function.is_kernel else 'function'}, {counted}, cost {function.cost:,}"


def unpriced(function: FunctionCost) -> str:
    return ", ".join(f"{name} ({count})" for name, count in function.unpriced.items())


def _printable(line: str) -> str:
    """Source text must not steer the terminal."""
    return line if line.isprintable() else "".join(each if each.isprintable() else " " for each in line)
