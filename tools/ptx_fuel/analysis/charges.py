"""Where a function's cost is counted: on as few edges as can tell its paths apart.

On entry a thread pays for the cheapest way through the function. The first edge of each block's cheapest way out
then needs no code, and any other edge charges the detour. Those edges are a spanning tree (Knuth; Ball and Larus), and
this one has no negative charge. So a thread has never paid more than it will spend, and is never stopped too soon.
"""

from __future__ import annotations

import heapq
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Charges(NamedTuple):
    entry: int
    edges: dict[tuple[int, int], int]  # every edge outside the tree, even if its charge is 0
    tree: dict[int, int]  # each block's next on its cheapest way out, or -1; a block comes after its next


def place(successors: Sequence[Sequence[int]], costs: Sequence[int], exits: Mapping[int, int]) -> Charges:
    """`costs` is what a thread pays for a block that it passes, and `exits` for a block in which it finishes."""
    cheapest, tree = _cheapest_ways_out(successors, costs, exits)
    edges = {}
    for source, targets in enumerate(successors):
        for target in targets:
            if tree.get(source) != target:
                detour = costs[source] + cheapest.get(target, 0) - cheapest.get(source, 0)
                # It is negative only on an edge to where no way leads out, and such a thread has no final bill.
                edges[source, target] = max(detour, 0)
    return Charges(cheapest.get(0, 0), edges, tree)


def _cheapest_ways_out(
    successors: Sequence[Sequence[int]], costs: Sequence[int], exits: Mapping[int, int]
) -> tuple[dict[int, int], dict[int, int]]:
    predecessors: list[list[int]] = [[] for _ in successors]
    for source, targets in enumerate(successors):
        for target in targets:
            predecessors[target].append(source)
    cheapest: dict[int, int] = {}
    tree: dict[int, int] = {}
    pending = sorted((cost, block, -1) for block, cost in exits.items())
    while pending:
        cost, block, way = heapq.heappop(pending)
        if block not in cheapest:
            cheapest[block], tree[block] = cost, way
            for source in predecessors[block]:
                if source not in cheapest:
                    heapq.heappush(pending, (cost + costs[source], source, block))
    return cheapest, tree
