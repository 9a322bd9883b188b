"""Adding kernels' lines to the data of a running coverage.py, through its public API."""

from __future__ import annotations

import ast
import os
import sys
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

from gpuforge.base import console
from ptx_fuel.coverage import project, statements
from ptx_fuel.data.runfile import Run

# For each path, pairs of a line and the line that ran next. A line that is paired with itself says only that it ran.
Arcs = dict[str, set[tuple[int, int]]]
CUDA_PLUGIN = "ptx_fuel.coverage.cuda"


def current() -> Any:
    """The running coverage.py, or None."""
    return sys.modules["coverage"].Coverage.current() if "coverage" in sys.modules else None


def add(runs: Iterable[Run], host: Arcs) -> None:
    """Only files that coverage.py measures get lines, so its settings for what to leave out hold."""
    coverage = current()
    runs = [run for run in runs if run.files]
    if coverage is None or not (runs or host):
        return
    data = coverage.get_data()
    measured = {os.path.realpath(name): name for name in data.measured_files()}
    found = {measured[path]: set(arcs) for path, arcs in host.items() if path in measured}
    cuda = set()
    for run in runs:
        root = project.folder(run)
        for file in project.measure(run, run.files, root):
            path = os.path.realpath(file.source.path)
            if path.endswith(".py"):
                if path in measured:
                    found.setdefault(measured[path], set()).update(_triton_arcs(file))
            elif not (file.source.text and project.is_own(file.source.path, root)):
                continue
            elif CUDA_PLUGIN not in coverage.get_option("run:plugins"):
                # Its later commands would fail on data that names a plugin which their settings lack.
                console.warn(f'coverage.py shows {file.name} only with the setting plugins = ["{CUDA_PLUGIN}"]')
            else:
                name = os.path.relpath(path) if coverage.get_option("run:relative_files") else path
                found.setdefault(name, set()).update(_cuda_arcs(file))
                cuda.add(name)
    if coverage.get_option("run:branch"):
        data.add_arcs(found)
    else:
        data.add_lines({name: {line for arc in arcs for line in arc if line > 0} for name, arcs in found.items()})
    data.add_file_tracers(dict.fromkeys(cuda, f"{CUDA_PLUGIN}.Plugin"))


def _cuda_arcs(file: project.FileCoverage) -> Iterator[tuple[int, int]]:
    """coverage.py stores only lines that ran. Those that have code go after the end, where cuda.py finds them."""
    end = (file.source.text or "").count("\n") + 1
    yield from ((end + line, end + line) for line in file.lines)
    yield from ((line, line) for line, hits in file.lines.items() if hits)


def _triton_arcs(file: project.FileCoverage) -> Iterator[tuple[int, int]]:
    """A branch is taken if it leads to a statement that ran, and nothing else leads there."""
    ran = {line for line, hits in file.lines.items() if hits}
    yield from ((line, line) for line in ran)
    for function in statements.of(file.source):
        inside = list(statements.within(function.body))
        arms = [(each.line, arm) for each in inside for arm in (each.body, each.orelse) if arm]
        yield from ((line, arm[0].line) for line, arm in arms if arm[0].line in ran)
        for block in (function.body, *(arm for _, arm in arms)):
            for statement, following in pairwise(block):
                if following.line in ran and _is_passed_over(statement):
                    yield statement.line, following.line


def _is_passed_over(statement: statements.Statement) -> bool:
    """Whether control can only go on from the statement's first line."""
    if isinstance(statement.node, ast.If):
        return not statement.orelse and any(isinstance(each.node, ast.Return) for each in statement.body)
    return isinstance(statement.node, ast.For | ast.While)
