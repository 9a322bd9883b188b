"""Where to count threads, so that the count of every source line follows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ptx_fuel.analysis import profiles
from ptx_fuel.ptx.flow import Graph
from ptx_fuel.ptx.module import Function

# The number of a `.file`, and a line in it. Code that has no line is at (0, 0).
Place = tuple[int, int]


class Counter(NamedTuple):
    """It counts the threads that reach one position in a function's body. Those all run the same instructions."""

    position: int
    lines: Mapping[Place, Sequence[int]]  # for each line, how many of the instructions are its own, and their price


def plan_counters(function: Function, profile: str) -> list[Counter]:
    graph, prices = Graph(function), profiles.statement_prices(function, profile)
    # Without a loop or a call no thread is stopped, so the blocks that no path avoids can share a counter.
    may_share = not any(
        block.call or any(target <= number for target in block.targets) for number, block in enumerate(graph.blocks)
    )
    counters: dict[int, dict[Place, list[int]]] = defaultdict(lambda: defaultdict(lambda: [0, 0]))
    place, furthest, shared = (0, 0), 0, None
    for number, block in enumerate(graph.blocks):
        is_unavoidable = may_share and furthest <= number
        position = shared if is_unavoidable else None
        for at, statement in enumerate(block.statements, block.start):
            if statement.name == ".loc":
                file, line = (int(token) if token.isdigit() else 0 for token in statement.operands[:2])
                place = (file, line) if line else (0, 0)
            elif statement.opcode:
                position = at if position is None else position
                counters[position][place][0] += 1
                counters[position][place][1] += prices[at]
        shared = position if is_unavoidable else shared
        shared = None if block.transfer and not block.targets else shared
        furthest = max([furthest, *block.targets])
    return [Counter(position, lines) for position, lines in counters.items()]
