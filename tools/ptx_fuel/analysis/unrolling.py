"""How each loop tests the limit without paying for a test on every trip."""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import dataclass

from ptx_fuel.analysis.calls import Calls
from ptx_fuel.ptx import induction, loops
from ptx_fuel.ptx.flow import Block, Graph
from ptx_fuel.ptx.statements import Kind

# Beside a loop of more instructions than this, a test on every trip is not worth avoiding.
_LARGEST_COPIED = 256
# A loop is unrolled until about this many instructions share a test.
_PER_TEST = 48
_MOST_COPIES = 4


@dataclass(frozen=True)
class LoopPlan:
    """Copy 0 is the loop as written. If that is counted it has no test, and long runs of it go to the other copies."""

    blocks: Set[int]
    latches: Sequence[int]
    trip_cost: int  # at most
    timed: bool  # one block, which pays for itself: see account.start_timing
    free: bool  # a trip may cost nothing
    counted: induction.Counted | None
    copies: int

    @property
    def tested(self) -> int:
        """The copy that tests the limit."""
        return 1 if self.counted else 0

    def after(self, copy: int) -> int:
        """The copy that runs the next trip."""
        if self.counted and copy == 0:
            return 0
        return copy + 1 if copy + 1 < self.copies else self.tested


def plan_loops(graph: Graph, costs: Sequence[int], calls: Calls) -> dict[int, LoopPlan]:
    """By header."""
    free, registers = _may_circle_for_nothing(graph, costs), induction.Registers(graph)
    plans = {}
    for loop in loops.find(graph):
        blocks = [graph.blocks[number] for number in loop.blocks]
        is_plain = loop.reducible and not loop.inner and loop.header not in free
        size = sum(len(block.instructions) for block in blocks)
        counted, copies = None, 1
        if is_plain and size <= _LARGEST_COPIED and all(map(_can_copy, blocks)):
            # Each lane chooses between a counted loop's copies for itself, so none of them may wait for the others.
            counted = None if any(map(calls.waits, blocks)) else induction.counted(graph, loop, registers)
            copies = min(max(_PER_TEST // size, 1), _MOST_COPIES) + bool(counted)
        header = graph.blocks[loop.header]
        plans[loop.header] = LoopPlan(
            blocks=frozenset(loop.blocks),
            latches=loop.latches,
            trip_cost=sum(costs[number] for number in loop.blocks),
            timed=is_plain and len(blocks) == 1 and header.targets == (loop.header,) and header.next is not None,
            free=loop.header in free,
            counted=counted,
            copies=copies,
        )
    return plans


def _may_circle_for_nothing(graph: Graph, costs: Sequence[int]) -> set[int]:
    """The free blocks from which a thread can go on through free blocks for ever."""
    free = {block for block, cost in enumerate(costs) if not cost}
    ways = {block: sum(target in free for target in graph.successors[block]) for block in free}
    pending = [block for block, count in ways.items() if not count]
    while pending:
        block = pending.pop()
        free.remove(block)
        for source in filter(ways.__contains__, graph.predecessors[block]):
            ways[source] -= 1
            if not ways[source]:
                pending.append(source)
    return free


def _can_copy(block: Block) -> bool:
    """A copy stands at the end of the function, in its outermost scope."""
    depth = block.depth
    for statement in block.statements:
        depth += (statement.kind is Kind.OPEN) - (statement.kind is Kind.CLOSE)
        allowed = (".loc", ".pragma", ".reg") if depth > 1 else (".loc", ".pragma")
        if statement.kind is Kind.DIRECTIVE and statement.name not in allowed:
            return False
    is_simple = not block.transfer or block.transfer.opcode == "bra"
    return block.depth == depth == 1 and is_simple and not block.call
