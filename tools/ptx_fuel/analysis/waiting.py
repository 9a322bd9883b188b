"""Finds loops that wait on another thread or on a clock. Timing decides their trips, so their fuel can vary.

Such a loop ends on a value that it reads afresh on each trip, from memory that other threads may be writing. Values are
followed through registers and shared memory, so a flag that passes through local memory is missed.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence, Set

from ptx_fuel.analysis.calls import Calls
from ptx_fuel.ptx import induction, loops
from ptx_fuel.ptx.flow import Graph, reachable
from ptx_fuel.ptx.module import Function, Module
from ptx_fuel.ptx.statements import Statement

# `mbarrier.try_wait` is left out. It suspends the thread until the barrier is ready, so its loop seldom repeats.
_FRESH_READ = re.compile(
    r"atom\.|ld\.(.*\.)?(volatile|relaxed|acquire|mmio|cv|cg)\.|mbarrier\.test_wait|multimem\.ld_reduce"
    r"|clusterlaunchcontrol\.query_cancel"
)
_CLOCKS = frozenset({"%clock", "%clock64", "%clock_hi", "%globaltimer", "%globaltimer_lo", "%globaltimer_hi"})


def waiting_loops(module: Module, names: Set[str], calls: Calls) -> dict[str, list[int]]:
    """Map each of the named functions to the PTX lines of the back edges of its waiting loops."""
    functions = module.definitions().items()
    # These functions may return a value that they read afresh. With -G, every atomic is a call of such a function.
    polling = calls.reaching(name for name, function in functions if any(map(_reads_afresh, function.instructions())))
    return {name: _lines(each, calls, polling) if name in polling else [] for name, each in functions if name in names}


def may_retry(function: Function) -> bool:
    """Whether it has an `mbarrier.try_wait`, whose rare repeats move a count by about one part in a million."""
    return any(statement.name.startswith("mbarrier.try_wait") for statement in function.body)


def _lines(function: Function, calls: Calls, polling: Set[str]) -> list[int]:
    """A loop waits if a branch that can leave it depends on a value that is read afresh in its nest of loops."""
    graph = Graph(function)
    innermost = {block: loop for loop in loops.find(graph) for block in loop.blocks}
    nests = defaultdict[int, list[int]](list)
    for block, loop in innermost.items():
        nests[loop.outermost].append(block)
    lines = set()
    for block in (block for nest in nests.values() for block in _deciding(graph, nest, calls, polling)):
        loop, onward = innermost[block], map(innermost.get, graph.successors[block])
        if graph.blocks[block].leaves or not all(other and loop in (other, other.outer) for other in onward):
            lines.add(graph.blocks[loop.latches[0]].statements[-1].line)
    return sorted(lines)


def _reads_afresh(statement: Statement) -> bool:
    return bool(_FRESH_READ.match(statement.name)) or not _CLOCKS.isdisjoint(statement.operands)


def _deciding(graph: Graph, blocks: Sequence[int], calls: Calls, polling: Set[str]) -> set[int]:
    """Those of `blocks` whose final branch depends on a value that one of `blocks` reads afresh."""
    # This maps each value to those that depend on it. A register stands for its value, a block's number for the
    # direction of its branch, and "in N" for the fact that a thread is in block N.
    follows: dict[str | int, list[str | int]] = defaultdict(list)
    sources: list[str | int] = []
    for number in blocks:
        block = graph.blocks[number]
        for statement in block.instructions:
            results: list[str | int] = [number] if statement is block.transfer else [*induction.written(statement)]
            if _reads_afresh(statement) or (statement is block.call and calls.callee(statement) in polling):
                sources += results
            # All of shared memory counts as one register, which is how Triton hands an atomic's result to its block.
            if statement.opcode == "st" and ".shared" in statement.name:
                results = ["shared"]
            elif statement.opcode == "ld" and ".shared" in statement.name:
                follows["shared"] += results
            read = statement.operands if statement is block.transfer else statement.operands[1:]
            for operand in (*read, statement.guard.lstrip("!")):
                follows[operand] += results
            # Compilers record which way a branch went by setting a constant on one side of it. So a constant depends on
            # the branch that leads to its block.
            if statement.opcode == "mov" and statement.tokens[-1].isdigit():
                follows[f"in {number}"] += results
        if len(graph.predecessors[number]) == 1:
            source = graph.predecessors[number][0]
            follows[source if len(graph.successors[source]) > 1 else f"in {source}"].append(f"in {number}")
    return {each for each in reachable(sources, follows.__getitem__) if isinstance(each, int)}
