"""Finds the loops of a graph. Every cycle passes through the header of one of them, even in an irreducible graph."""

from __future__ import annotations

from dataclasses import dataclass, field

from ptx_fuel.ptx.flow import Graph


@dataclass(eq=False)
class Loop:
    header: int
    latches: list[int]  # These blocks have an edge back to the header.
    blocks: set[int]  # These omit the blocks of inner loops.
    inner: list[Loop] = field(default_factory=list)
    reducible: bool = True  # The header is the only way into the loop.
    outer: Loop | None = None
    depth: int = 1  # This counts the loop itself and those around it.
    outermost: int = 0  # This is the header of the outermost of those.


def find(graph: Graph) -> list[Loop]:
    """Return the loops, inner ones first. As in Havlak's algorithm, a finished loop collapses into its header."""
    entered, left = _walk(graph)
    merged = list(range(len(graph.blocks)))
    loops: dict[int, Loop] = {}

    def is_under(block: int, header: int) -> bool:
        return block in entered and entered[header] <= entered[block] < left[header]

    def outermost(block: int) -> int:
        while merged[block] != block:
            merged[block] = merged[merged[block]]
            block = merged[block]
        return block

    for header in reversed(entered):
        latches = [block for block in graph.predecessors[header] if is_under(block, header)]
        if not latches:
            continue
        loop = Loop(header, latches, {header})
        pending = list(latches)
        while pending:
            block = outermost(pending.pop())
            if block == header:
                continue
            merged[block] = header
            if block in loops:
                loop.inner.append(loops[block])
            else:
                loop.blocks.add(block)
            for source in graph.predecessors[block]:
                if is_under(source, header):
                    pending.append(source)
                elif source in entered:
                    loop.reducible = False
        loops[header] = loop
    for loop in reversed(loops.values()):
        loop.outermost = loop.outer.outermost if loop.outer else loop.header
        for inner in loop.inner:
            inner.outer, inner.depth = loop, loop.depth + 1
    return list(loops.values())


def _walk(graph: Graph) -> tuple[dict[int, int], dict[int, int]]:
    """Number the reachable blocks depth first. A block's descendants run from its `entered` to its `left`."""
    entered, left = {0: 0}, {}
    path = [(0, iter(graph.successors[0]))]
    while path:
        block, successors = path[-1]
        unseen = next((successor for successor in successors if successor not in entered), None)
        if unseen is None:
            left[block] = len(entered)
            path.pop()
        else:
            entered[unseen] = len(entered)
            path.append((unseen, iter(graph.successors[unseen])))
    return entered, left
