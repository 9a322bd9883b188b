"""Plans the hash of the path that a thread takes. The sum of these hashes over all threads gives the signature.

Some edges xor a constant into the hash, and each loop multiplies it by a constant, which is called mixing. Xor ignores
order, but that loses nothing: every cycle mixes the hash, and a path without a cycle can take a given set of edges in
only one order.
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
    """The seed is odd and the edges' constants are even. So the hash stays odd, which gives mixing a long period."""

    seed: int = 1
    edges: Mapping[Edge, int] = {}
    mixing: Set[int] = frozenset()  # A thread mixes the hash when it enters one of these blocks.
    mixing_fuel: Set[int] = frozenset()  # In these it mixes the hash and adds its fuel counter, in one instruction.


def mixed(path: int) -> int:
    return path * MULTIPLIER % (1 << 32)


def plan_hash(
    function: Function, graph: Graph, placed: Charges, loops: Mapping[int, LoopPlan], unseen: Set[int], never_pays: bool
) -> PathHash:
    """Choose a function's constants, which depend only on its name and its code.

    Each block gets a pseudo-random number, and the hash takes in the numbers of the blocks on a thread's path. As with
    the charges, edges of the spanning tree need no code, and any other edge carries the difference that its detour
    makes. Blocks in `unseen` get 0. They are those of loops that cost nothing, whose trips must not change the
    signature.
    """
    code = " ".join(token for each in function.instructions() for token in (each.guard, *each.tokens))
    stream = hashlib.shake_128(f"{function.name} {code}".encode()).digest(4 + 4 * len(graph.blocks))
    seed, *numbers = (int.from_bytes(stream[at : at + 4]) & ~1 for at in range(0, len(stream), 4))
    own = [0 if block in unseen else number for block, number in enumerate(numbers)]
    way_out: dict[int, int] = {}
    for block, following in placed.tree.items():
        way_out[block] = own[block] ^ way_out.get(following, 0)

    paid = {header: loop for header, loop in loops.items() if not loop.free}
    # If a loop has only one back edge, the mix at its header already records that the edge was taken.
    implied = {(loop.latches[0], header) for header, loop in paid.items() if len(loop.latches) == 1}
    edges = {
        (source, target): own[source] ^ way_out.get(target, 0) ^ way_out.get(source, 0)
        for source, target in placed.edges.keys() - implied
    }
    # A loop of one block mixes only once, when it ends. A free loop mixes where a thread passes from blocks that cost
    # nothing to one that costs something.
    mixing = {header for header, loop in paid.items() if not loop.single_block}
    for loop in (loop for loop in loops.values() if loop.free):
        mixing |= {block for block in loop.blocks - unseen if not unseen.isdisjoint(graph.predecessors[block])}
    # In a thread that never pays, the fuel counter depends on nothing but the path. If a loop has a single choice,
    # and that changes the cost, then the counter records it and the edge needs no constant.
    mixing_fuel = set()
    for header, loop in paid.items() if never_pays else ():
        latch, *others = loop.latches
        choices = [edge for edge in edges if edge[0] in loop.blocks and edge[1] in loop.blocks]
        ways_out = {at for at in loop.blocks if graph.blocks[at].leaves or not loop.blocks >= {*graph.successors[at]}}
        if not others and len(choices) == 1 and placed.edges[choices[0]] and ways_out == {latch}:
            del edges[choices[0]]
            mixing.remove(header)
            mixing_fuel.add(latch)
    return PathHash(seed | 1, edges, mixing, mixing_fuel)
