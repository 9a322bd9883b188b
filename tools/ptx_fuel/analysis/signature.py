"""The hash of a thread's path: a constant is xor-ed in on some edges, and the hash is multiplied ("mixed") in loops.

XOR ignores order. That is safe: the hash is mixed once in every cycle, and a path without a cycle can take a set of
edges in only one order.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Set
from typing import NamedTuple

from ptx_fuel.analysis.charges import Charges
from ptx_fuel.analysis.loop_tests import LoopPlan
from ptx_fuel.ptx.flow import Edge, Graph
from ptx_fuel.ptx.module import Function

MULTIPLIER = 0x9E3779B5


class PathHash(NamedTuple):
    """The seed is odd and the edge hashes are even, so the hash stays odd, and mixing it has a long period."""

    seed: int
    edges: Mapping[Edge, int]
    mixing: Set[int]  # the blocks that mix it on entry


def mixed(path: int) -> int:
    return path * MULTIPLIER % (1 << 32)


def plan_hash(
    function: Function, graph: Graph, placed: Charges, loops: Mapping[int, LoopPlan], unseen: Set[int]
) -> PathHash:
    """A thread's way through the `unseen` blocks leaves no trace, so the trips of a free loop do not.

    Every other block has a random number, and the hash gains those of the blocks on the path. As with the charges,
    an edge outside the tree carries what its detour changes, and the edges of the tree need no code.
    """
    code = " ".join(token for each in function.instructions() for token in (each.guard, *each.tokens))
    stream = hashlib.shake_128(f"{function.name} {code}".encode()).digest(4 + 4 * len(graph.blocks))
    seed, *numbers = (int.from_bytes(stream[at : at + 4]) & ~1 for at in range(0, len(stream), 4))
    own = [0 if block in unseen else number for block, number in enumerate(numbers)]
    way_out: dict[int, int] = {}
    for block, following in placed.tree.items():
        way_out[block] = own[block] ^ way_out.get(following, 0)

    paid = {header: loop for header, loop in loops.items() if not loop.free}
    # The only way back to a header needs no hash, because the header's mix already tells of it.
    implied = {(loop.latches[0], header) for header, loop in paid.items() if len(loop.latches) == 1}
    edges = {
        (source, target): own[source] ^ way_out.get(target, 0) ^ way_out.get(source, 0)
        for source, target in placed.edges.keys() - implied
    }
    # A loop of one block is mixed once, when it ends. A free loop is mixed where a trip begins to cost something.
    mixing = {header for header, loop in paid.items() if not loop.single_block}
    for loop in (loop for loop in loops.values() if loop.free):
        mixing |= {block for block in loop.blocks - unseen if not unseen.isdisjoint(graph.predecessors[block])}
    return PathHash(seed | 1, edges, mixing)
