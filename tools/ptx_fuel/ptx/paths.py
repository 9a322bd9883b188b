"""Paths through a graph."""

from __future__ import annotations

import graphlib
from collections.abc import Sequence, Set

from ptx_fuel.ptx.flow import Edge, Graph
from ptx_fuel.ptx.loops import reachable


def longest(graph: Graph, lengths: Sequence[int], back_edges: Set[Edge]) -> list[int]:
    """The blocks of the longest way through that takes no back edge. It is empty if there is none."""
    onward = {
        block: [target for target in graph.successors[block] if (block, target) not in back_edges]
        for block in sorted(reachable([0], graph.successors.__getitem__))
    }
    best: dict[int, tuple[int, int]] = {}  # from each block: the length, and the next block
    for block in graphlib.TopologicalSorter(onward).static_order():
        ways = [(best[target][0], target) for target in onward[block] if target in best]
        ways += [(0, -1)] if graph.blocks[block].leaves else []
        if ways:
            length, target = max(ways)
            best[block] = length + lengths[block], target
    route, block = [], 0
    while block in best:
        route.append(block)
        block = best[block][1]
    return route
