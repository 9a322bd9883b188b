"""Plans the counters from which the number of threads that reach each source line can be worked out.

As many threads leave a block as enter it. So once the edges outside a spanning tree of the control-flow graph are
counted, the host can work out all the others (Knuth). The tree is chosen to hold the edges that threads most likely
take, which then cost nothing. To close the graph, threads enter from an imaginary block, and leave or are stopped into
it.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from ptx_fuel.analysis.calls import MATRICES, is_system_call
from ptx_fuel.analysis.loop_tests import Test
from ptx_fuel.analysis.plan import Plan
from ptx_fuel.ptx.flow import Edge, Graph
from ptx_fuel.ptx.module import Function, Module

# A place is the number of a `.file` and a line in that file. Code that has no line is at (0, 0).
Place = tuple[int, int]
_NOWHERE = (0, 0)
_COMMENTED_CALLER = re.compile(r"@\[ (.+?):(\d{1,9})(?::\d+)? ")
_OUTSIDE = -1
# A compiler moves arithmetic out of a branch freely, but seldom these instructions, so coverage goes by them.
READS, WRITES = 1, 2
_READ = re.compile(r"ld\.[\w.:]*global|(wg)?mma\.(sync|mma_async)")
_WRITE = re.compile(r"(st|atom|red)\.[\w.:]*global|cp\.[\w.]*\.global\.shared")

# A field of this many bits can hold a warp's sum for an edge that each lane takes at most once.
FIELD_BITS, _FIELDS = 6, 5
# A kernel gets at most this many tallies of each of the two kinds, or fewer if it has very many instructions.
_MANY_TALLIES, _FEW_TALLIES, _LARGE_KERNEL = 6, 3, 1000
# An outer loop that seldom repeats packs its own edges into fields, if it has at least this many.
_FEWEST_PACKED = 3
# In a loop of more instructions than this, an atomic addition on each trip costs less than a register may.
_SHORT_LOOP = 200


class Tally(NamedTuple):
    """A register in which a thread counts edges, and which it adds to the line counters when it finishes.

    It holds either one edge of a loop, or several in fields. The counters of those are consecutive.
    """

    edges: Sequence[Edge]
    has_fields: bool
    emptied_on: Set[Edge] = frozenset()  # A thread that takes one of these back edges could overflow a field next.


class LinePlan(NamedTuple):
    """The counters of one function, by their numbers in the module."""

    entry: int  # This counts the threads that enter the function.
    edges: Mapping[Edge, int]
    stops: Mapping[int, int]  # This maps a block to the counter of the threads that are stopped in it.
    tallies: Sequence[Tally]  # An edge that is in none of these adds to its counter as it is taken.


@dataclass
class LineMap:
    """Plans a module's functions, and gathers what the host needs in order to read their counters.

    The host works out the `sums` in order, each from counters and earlier sums, and so gets the threads of each block.
    """

    module: Module
    counters: int = 0
    # Each sum is the values to add and the values to subtract. A counter is named by its number, and sum N by ~N.
    sums: list[tuple[list[int], list[int]]] = field(default_factory=list)
    # Each block is its value, and rows of a file, a line, how many instructions of what price it has on that line, and
    # whether READS or WRITES are among them.
    blocks: list[tuple[int, list[list[int]]]] = field(default_factory=list)

    def add(self, plan: Plan) -> LinePlan:
        graph = plan.graph
        # Threads may also end in a callee. Like exits, such edges have no place for a counter.
        calling = {number for number, callee in plan.callees.items() if not is_system_call(callee)}
        exits = [(n, _OUTSIDE) for n, block in enumerate(graph.blocks) if n in calling or block.leaves]
        tree, counted = _spanning_tree([*exits, *_likeliest_first(plan)])
        # A thread that ended in a callee would take its caller's registers with it.
        is_leaf_kernel = plan.function.is_kernel and not calling
        tallies = _tallies(plan, counted) if is_leaf_kernel and self.module.has_warp_sums else []
        stopping = sorted(_stopping_blocks(plan) - {block for block, _ in exits})

        ordered = [(_OUTSIDE, 0), *(edge for tally in tallies for edge in tally.edges), *counted]
        ordered += [(block, _OUTSIDE) for block in stopping]
        values = {edge: number for number, edge in enumerate(dict.fromkeys(ordered), self.counters)}
        self.counters += len(values)
        self._solve(tree, values)
        for number, rows in _block_lines(plan, self.module.files()):
            self.sums.append(([values[source, number] for source in graph.predecessors[number]], []))
            self.blocks.append((~(len(self.sums) - 1), rows))
        return LinePlan(
            entry=values[_OUTSIDE, 0],
            edges={edge: values[edge] for edge in counted},
            stops={block: values[block, _OUTSIDE] for block in stopping},
            tallies=tallies,
        )

    def _solve(self, tree: Sequence[Edge], values: dict[Edge, int]) -> None:
        """Add a sum for each edge of the tree, from its leaves inwards: a leaf has only one edge that is unknown."""
        touching, unknown = defaultdict[int, list[Edge]](list), defaultdict[int, set[Edge]](set)
        for edge in (*values, *tree):
            for block in edge if edge[0] != edge[1] else ():
                touching[block].append(edge)
                unknown[block].update([] if edge in values else [edge])
        leaves = [block for block, edges in unknown.items() if len(edges) == 1]
        for block in leaves:
            if unknown[block]:
                edge = unknown[block].pop()
                others = [other for other in touching[block] if other != edge]
                same_way = [values[other] for other in others if (other[0] == block) == (edge[0] == block)]
                opposite = [values[other] for other in others if (other[0] == block) != (edge[0] == block)]
                values[edge] = ~len(self.sums)
                self.sums.append((opposite, same_way))
                neighbour = edge[edge[0] == block]
                unknown[neighbour].remove(edge)
                if len(unknown[neighbour]) == 1:
                    leaves.append(neighbour)


def _depth(plan: Plan, edge: Edge) -> int:
    """How many loops are around an edge. It is 0 for an edge that no thread can take twice."""
    source, target = map(plan.loop_of.get, edge)
    return min(source.depth, target.depth) if source and target and source.outermost == target.outermost else 0


def _likeliest_first(plan: Plan) -> list[Edge]:
    """Guess which edges threads take most. Back edges come last, since counting them is free in a loop of one trip."""
    route, rare = set(pairwise(plan.longest_path())), set(_needing_equality(plan.graph))
    edges = ((source, target) for source, targets in enumerate(plan.graph.successors) for target in targets)
    return sorted(
        edges, key=lambda edge: (edge in plan.back_edges, -_depth(plan, edge), edge in rare, edge not in route)
    )


def _needing_equality(graph: Graph) -> Iterator[Edge]:
    """The edges that are taken only if two values are equal, as in `if (tid == 0)`. Few threads take them."""
    for number, block in enumerate(graph.blocks):
        if block.transfer and block.transfer.opcode == "bra" and block.next is not None:
            guard = block.transfer.guard
            for compare in block.instructions:
                if compare.name.startswith(("setp.eq.", "setp.ne.")) and compare.operands[:1] == (guard.lstrip("!"),):
                    is_taken_if_equal = compare.name.startswith("setp.eq.") != guard.startswith("!")
                    yield number, block.targets[0] if is_taken_if_equal else block.next


def _spanning_tree(edges: Sequence[Edge]) -> tuple[list[Edge], list[Edge]]:
    """Split the edges into a tree, which prefers the earlier ones, and the rest. This is Kruskal's algorithm."""
    parents: dict[int, int] = {}

    def root(block: int) -> int:
        while parents.setdefault(block, block) != block:
            parents[block] = parents[parents[block]]
            block = parents[block]
        return block

    tree, rest = list[Edge](), list[Edge]()
    for edge in edges:
        source, target = map(root, edge)
        (rest if source == target else tree).append(edge)
        parents[source] = target
    return tree, rest


def _tallies(plan: Plan, counted: Sequence[Edge]) -> list[Tally]:
    """Choose the edges for each `Tally`, those of the deepest loops first.

    A kernel that multiplies matrices is short of registers, and its threads run too long for an atomic to matter.
    """
    if plan.function.opcodes & {*MATRICES, "wgmma", "tcgen05"} or not all(
        each.reducible for each in plan.loops.values()
    ):
        return []
    sizes = {loop: sum(len(plan.graph.blocks[n].instructions) for n in loop.blocks) for loop in plan.loops.values()}
    depths = {edge: _depth(plan, edge) for edge in counted}
    # Libraries such as CuPy put a grid-stride loop round a whole kernel, and launch it so that it makes one trip.
    by_loop = defaultdict[int, list[Edge]](list)
    for edge in (edge for edge in counted if depths[edge] == 1):
        by_loop[plan.loop_of[edge[0]].outermost].append(edge)
    back_edges = {
        edge: (plan.loops[header].latches[0], header)
        for header, edges in by_loop.items()
        if plan.loops[header].often_makes_one_trip and len(edges) >= _FEWEST_PACKED
        for edge in edges
    }
    packed = sorted(edge for edge in counted if edge in back_edges or not depths[edge])
    groups = (packed[at : at + _FIELDS] for at in range(0, len(packed), _FIELDS))
    with_fields = [Tally(group, True, {back_edges[edge] for edge in group if edge in back_edges}) for group in groups]
    repeated = sorted((edge for edge in counted if depths[edge] and edge not in back_edges), key=lambda e: -depths[e])
    whole = [Tally([edge], False) for edge in repeated if sizes[plan.loop_of[edge[0]]] <= _SHORT_LOOP]
    most = _MANY_TALLIES if len(plan.function.instructions()) <= _LARGE_KERNEL else _FEW_TALLIES
    return [*whole[:most], *with_fields[:most]]


def _stopping_blocks(plan: Plan) -> set[int]:
    """The blocks in which the limit may end a thread. A test on a back edge counts as one in the loop's header."""
    checks = {*plan.stop.warp_checks, *plan.stop.block_checks}
    blocks = {
        n for n, block in enumerate(plan.graph.blocks) if not checks.isdisjoint(range(block.start, block.span.stop))
    }
    blocks |= {header for header, loop in plan.loops.items() if loop.test is not Test.NONE}
    return blocks | {0, 1} if plan.may_stop or plan.may_recurse else blocks


def _block_lines(plan: Plan, files: Mapping[int, str]) -> Iterator[tuple[int, list[list[int]]]]:
    """Yield each block that has instructions, with its rows for `LineMap.blocks`."""
    places = locations(plan.function, files)
    for number, block in enumerate(plan.graph.blocks):
        lines = defaultdict[Place, list[int]](lambda: [0, 0, 0])
        for at, statement in enumerate(block.statements, block.start):
            chain = next(places)
            if statement.opcode:
                lines[chain[0]][0] += 1
                lines[chain[0]][1] += plan.prices[at]
                for place in chain:  # A line that calls inlined code is reached, but does not pay for it.
                    lines[place][2] |= _accesses(statement.name)
        if lines:
            yield number, [[*place, *sums] for place, sums in lines.items()]


@lru_cache(1024)
def _accesses(name: str) -> int:
    return (READS if _READ.match(name) else 0) | (WRITES if _WRITE.match(name) else 0)


def locations(function: Function, files: Mapping[int, str]) -> Iterator[list[Place]]:
    """For each statement of the body: its source line, and then the lines of the calls that inlined it there."""
    chains: dict[tuple[int, ...], list[Place]] = {}  # The latest chain that began at each file, line and column.
    chain = [_NOWHERE]
    for statement, following in zip(function.body, [*function.body[1:], function.body[-1]], strict=True):
        if statement.name == ".loc":
            own, caller = _numbers(statement.operands[:3]), _numbers(statement.operands[-3:])
            chain = [(own[0], own[1]) if own[1] else _NOWHERE]
            if "inlined_at" in statement.operands:
                chain += chains.get(caller, [(caller[0], caller[1])])
            else:
                chain += _commented_callers(following.lead.partition("\n")[0], files)
            chain = chains[own] = [chain[0], *dict.fromkeys(place for place in chain[1:] if place[1])]
        yield chain


def _numbers(tokens: Sequence[str]) -> tuple[int, ...]:
    return tuple(int(token) if token.isdigit() else 0 for token in tokens)


def _commented_callers(comment: str, files: Mapping[int, str]) -> Iterator[Place]:
    """Triton names the callers only in a comment, such as `// standard.py:189:40 @[ k.py:12:5 ]`, without folders."""
    for name, line in _COMMENTED_CALLER.findall(comment):
        numbers = [number for number, path in files.items() if f"/{path}".endswith(f"/{name}")]
        if len(numbers) == 1:
            yield numbers[0], int(line)
