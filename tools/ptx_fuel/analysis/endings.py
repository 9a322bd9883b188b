"""Which copy of the flush a thread runs when it finishes.

A thread that returns early must really exit, and not wait at the end for lanes that wait for it at a barrier or a
shuffle. So parts of a function that such an instruction separates do not share their flush.
"""

from __future__ import annotations

from collections.abc import Set

from ptx_fuel.analysis.calls import Calls
from ptx_fuel.ptx.flow import Graph
from ptx_fuel.ptx.loops import reachable


def bare_returns(kernel: Graph) -> set[int]:
    """The blocks that only return. Compilers send every `return` to one, and ptxas undoes that, as we must."""
    return {
        number
        for number, block in enumerate(kernel.blocks)
        if block.leaves and block.next is None and len(block.instructions) == bool(block.transfer)
    }


def shared(graph: Graph, calls: Calls, bypassed: Set[int]) -> list[int]:
    """For each block, a number that it shares with the blocks whose threads flush together with its own."""
    waiting = [number for number, block in enumerate(graph.blocks) if calls.waits(block)]
    if not waiting:
        return [0] * len(graph.blocks)
    before = (source for number in waiting for source in graph.predecessors[number])
    apart = reachable(before, graph.predecessors.__getitem__) | bypassed

    def beside(block: int) -> list[int]:
        return [other for other in (*graph.predecessors[block], *graph.successors[block]) if other not in apart]

    endings = list(range(len(graph.blocks)))
    for number in range(len(graph.blocks)):
        if number not in apart and endings[number] == number:
            for block in reachable([number], beside):
                endings[block] = number
    return endings
