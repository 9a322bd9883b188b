"""The static cost of each function, loop and source line: the sum of its instructions' prices, each once."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from gpuforge.base import text
from ptx_fuel import metering
from ptx_fuel.analysis import admission, profiles
from ptx_fuel.analysis.lines import locations
from ptx_fuel.compiling import compiler, pipeline
from ptx_fuel.compiling.sources import Settings, Sources
from ptx_fuel.compiling.toolchain import Toolchain
from ptx_fuel.ptx import loops
from ptx_fuel.ptx.flow import Graph
from ptx_fuel.ptx.module import Function, parse
from ptx_fuel.ptx.statements import Kind


class Line(NamedTuple):
    file: str
    number: int


class LoopCost(NamedTuple):
    line: Line  # of the branch that goes round again
    depth: int
    blocks: int
    cost: int  # with its inner loops, once each


@dataclass(frozen=True)
class FunctionCost:
    name: str
    is_kernel: bool
    blocks: int
    instructions: int
    cost: int
    loops: Sequence[LoopCost]
    unpriced: Mapping[str, int]  # how often each occurs
    lines: Mapping[Line, int]
    lost: str  # under TIG's prices, a sentence on what the network does not charge for, or nothing
    waits: Sequence[Line]  # its loops that wait on another thread
    varies: bool  # whether it has such a loop, or may call a function that has

    def to_data(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "is_kernel"} | {
            "kind": "kernel" if self.is_kernel else "function",
            "loops": [{**loop._asdict(), "file": loop.line.file, "line": loop.line.number} for loop in self.loops],
            "lines": [{"file": file, "line": number, "cost": cost} for (file, number), cost in self.lines.items()],
            "lost": self.lost or None,
            "waits": [{"file": file, "line": number} for file, number in self.waits],
        }


@dataclass(frozen=True)
class Report:
    source: str
    profile: str
    functions: Sequence[FunctionCost]
    texts: Mapping[str, Sequence[str]]  # the lines of the user's own files; PTX cannot make us read another
    warnings: Sequence[str]

    def text(self, line: Line) -> str:
        known = self.texts.get(line.file, ())
        return known[line.number - 1].rstrip() if 0 < line.number <= len(known) else ""

    def to_data(self) -> dict[str, Any]:
        functions = [each.to_data() for each in self.functions]
        return {"source": self.source, "profile": self.profile, "functions": functions, "warnings": self.warnings}


def of(sources: Sources, settings: Settings, toolchain: Toolchain) -> Report:
    toolchain = toolchain if sources.is_ptx else toolchain.available()
    compiled = compiler.to_ptx(sources, toolchain, settings.arch, ["-lineinfo"])
    # Files are named from the top of TIG's tree, or else from the source's folder.
    folder = sources.base if sources.joined else (sources.base / sources.files[0]).parent
    paths = {os.path.relpath(sources.base / name, folder): sources.base / name for name in compiled.fingerprint.files}
    title = os.path.relpath(sources.shown, folder)
    with pipeline.located(sources):
        module = admission.admitted(parse(compiled.ptx))
        skip, warnings = pipeline.unmetered(module, sources, settings, toolchain)
        findings = metering.findings(module, settings.profile, skip)
        own = {os.path.realpath(path): name for name, path in paths.items()}
        files = {key: own.get(os.path.realpath(sources.base / name), name) for key, name in module.files().items()}
        ptx_name = title if sources.is_ptx else "(PTX)"
        functions = [
            _function(function, settings.profile, list(_origins(function, files, paths, ptx_name)), findings[name])
            for name, function in module.definitions().items()
            if name in findings
        ]
    texts = {name: text.read_text(path, errors="replace").split("\n") for name, path in paths.items()}
    return Report(title, settings.profile, functions, texts, warnings)


def _origins(function: Function, files: Mapping[int, str], own: Container[str], ptx_name: str) -> Iterator[Line]:
    """Each statement's line. Code from other files counts on the line that used it, and bare PTX is its own source."""
    current = None
    for statement, places in zip(function.body, locations(function, files), strict=True):
        if chain := [Line(files.get(file, "?"), number) for file, number in places if number]:
            current = next((line for line in chain if line.file in own), chain[-1])
        yield current or Line(ptx_name, statement.line)


def _function(function: Function, profile: str, origins: Sequence[Line], findings: metering.Findings) -> FunctionCost:
    prices = profiles.statement_prices(function, profile)
    graph = Graph(function)
    lines: Counter[Line] = Counter()
    unpriced: Counter[str] = Counter()
    for statement, price, origin in zip(function.body, prices, origins, strict=True):
        if statement.kind is Kind.INSTRUCTION:
            lines[origin] += price
            unpriced[statement.name] += not price
    by_ptx_line = {statement.line: origin for statement, origin in zip(function.body, origins, strict=True)}
    return FunctionCost(
        name=function.name,
        is_kernel=function.is_kernel,
        blocks=sum(1 for block in graph.blocks if block.instructions),
        instructions=sum(1 for _ in function.instructions()),
        cost=sum(prices),
        loops=_loops(graph, prices, origins),
        unpriced=dict((+unpriced).most_common()),
        lines=dict(sorted(lines.items())),
        lost=findings.lost,
        waits=sorted({by_ptx_line[line] for line in findings.waiting_loops}),
        varies=findings.varies,
    )


def _loops(graph: Graph, prices: Sequence[int], origins: Sequence[Line]) -> list[LoopCost]:
    found = loops.find(graph)
    spans = [block.span for block in graph.blocks]
    depths: dict[int, int] = {}
    for loop in reversed(found):
        depths |= {inner.header: depths.get(loop.header, 1) + 1 for inner in loop.inner}
    costs: dict[int, LoopCost] = {}
    for loop in found:
        inner = [costs[each.header] for each in loop.inner]
        costs[loop.header] = LoopCost(
            line=origins[spans[max(loop.latches)].stop - 1],
            depth=depths.get(loop.header, 1),
            blocks=len(loop.blocks) + sum(each.blocks for each in inner),
            cost=sum(sum(prices[spans[block]]) for block in loop.blocks) + sum(each.cost for each in inner),
        )
    return [costs[header] for header in sorted(costs)]
