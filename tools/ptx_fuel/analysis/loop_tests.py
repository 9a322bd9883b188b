"""Decides where each loop tests the limit, and whether it can avoid a test on every trip."""

from __future__ import annotations

import re
from collections.abc import Sequence, Set
from dataclasses import dataclass
from enum import Enum, auto

from ptx_fuel.analysis.calls import Calls
from ptx_fuel.ptx import induction, loops
from ptx_fuel.ptx.flow import Block, Graph
from ptx_fuel.ptx.statements import Kind, Statement

# A counted loop of more instructions than this gets no second copy, since a test on every trip adds little to it.
_LARGEST_COPIED = 96
# A small loop is unrolled until about this many instructions share one test.
_PER_TEST = 32
_MOST_COPIES = 4
# A loop with a known number of trips goes untested if it costs at most the first of these. The second bounds the sum of
# all such loops in a function.
_LARGEST_UNTESTED, _ALL_UNTESTED = 1 << 16, 1 << 20
# Measuring a loop multiplies the fuel counter by the loop's step, and these steps cannot make it overflow.
_SCALABLE_STEPS = (1, 2, 4, 8, 16, 32)
# These may take far longer than their price suggests, which matters in a loop that does little else.
_SLOW = re.compile(r"nanosleep|mbarrier\.try_wait|atom\..*\b(cas|exch)\b")
_LARGEST_SLOW_TRIP = 512


class Test(Enum):
    """Where in a loop the fuel counter is compared with the slice."""

    NONE = auto()
    HEADER = auto()  # The test is at the top of each trip, so lanes that leave to pay rejoin the others for that trip.
    LATCH = auto()  # The test joins the condition of the back edge's branch. That is cheapest for many trips.
    BACK_EDGE = auto()  # The test runs only after the back edge is chosen. That is cheapest for a single trip.


@dataclass(eq=False)
class LoopPlan(loops.Loop):
    """How one loop is metered. The loop may be written out several times, and copy 0 is then the original."""

    trip_cost: int = 0  # This is the most that a trip can cost, without inner loops.
    test: Test = Test.HEADER
    free: bool = False  # A trip may cost nothing, so trips must be counted apart from fuel.
    single_block: bool = False  # The loop is one block, so every trip costs the same and no edge is charged.
    most_trips: int = 0  # This bounds the trips of a loop that has no test. It is 0 for other loops.
    # If this is set, code before the loop works out whether it must end within the slice. If so, the thread runs copy
    # 0, which has no test. Otherwise it runs copy 1, which tests on every trip.
    checked_first: induction.Counted | None = None
    # If this is set, copy 0 does not add to the fuel counter at all. Its cost is worked out afterwards, from how far
    # its induction register has moved.
    measured_by: induction.Counted | None = None
    strides: bool = False  # Its step is a register and not a number, as in a grid-stride loop.
    copies: int = 1
    is_slow: bool = False  # Its trips are slow for their price, so it must look at the limit after less fuel.

    @property
    def tests_latch(self) -> bool:
        return self.test in (Test.LATCH, Test.BACK_EDGE)

    @property
    def often_makes_one_trip(self) -> bool:
        return self.test is Test.BACK_EDGE or (self.test is Test.LATCH and self.strides)

    def after(self, copy: int) -> int:
        """The copy that runs the next trip, after a trip of `copy`."""
        return copy if self.checked_first else (copy + 1) % self.copies

    def is_tested(self, copy: int) -> bool:
        """Whether the limit is tested before a trip of that copy."""
        return self.test is not Test.NONE and copy == (1 if self.checked_first else 0)


def plan_loops(
    graph: Graph, costs: Sequence[int], free: Set[int], calls: Calls, *, may_copy: bool
) -> dict[int, LoopPlan]:
    """Plan every loop of a function. The result is keyed by each loop's header block.

    `costs` has the cost of each block, and `free` is the result of `free_blocks`.
    """
    registers, untested = induction.Registers(graph), 0
    plans = {loop.header: LoopPlan(**vars(loop)) for loop in loops.find(graph)}
    ever_waits = any(map(calls.waits, graph.blocks))
    for loop in plans.values():
        loop.trip_cost, loop.free = sum(costs[number] for number in loop.blocks), loop.header in free
        is_plain = loop.reducible and not loop.free
        if is_plain and not loop.inner:
            _plan_innermost(graph, loop, min(_LARGEST_UNTESTED, _ALL_UNTESTED - untested), registers, calls, may_copy)
            untested += loop.trip_cost * loop.most_trips
        # A grid-stride loop is outermost and often makes one trip, so no test should stand before that trip. Where
        # threads never wait for each other, one trip is so likely that even a test at the latch is moved.
        is_moved = loop.test is Test.HEADER or (loop.test is Test.LATCH and not ever_waits)
        if is_plain and (loop.inner or (loop.strides and not loop.outer and is_moved)) and _branches_back(graph, loop):
            loop.test = Test.BACK_EDGE
        names = (each.name for number in loop.blocks for each in graph.blocks[number].instructions)
        loop.is_slow = not loop.inner and loop.trip_cost <= _LARGEST_SLOW_TRIP and any(map(_SLOW.match, names))
    return plans


def free_blocks(graph: Graph, costs: Sequence[int]) -> set[int]:
    """Find the blocks that cost nothing, and from which a thread could go on through such blocks for ever.

    Only TIG's prices make any, since they give some instructions no price.
    """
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


def forbids_unrolling(statement: Statement) -> bool:
    return ".pragma" in statement.tokens and '"nounroll"' in statement.operands


def _plan_innermost(
    graph: Graph, loop: LoopPlan, allowance: int, registers: induction.Registers, calls: Calls, may_copy: bool
) -> None:
    """Plan a reducible loop that has no loop inside it. It needs no test if it is sure to cost at most `allowance`."""
    blocks = [graph.blocks[number] for number in loop.blocks]
    header = graph.blocks[loop.header]
    size = sum(len(block.instructions) for block in blocks)
    is_simple, waits = all(map(_is_simple, blocks)), any(map(calls.waits, blocks))
    may_copy = may_copy and is_simple and not any(map(forbids_unrolling, header.statements))
    branches_back = _branches_back(graph, loop)
    loop.single_block = len(blocks) == 1 and branches_back and header.next is not None

    # However few trips a loop that sleeps is sure to make, they may take minutes.
    is_simple = is_simple and all(each.opcode != "nanosleep" for block in blocks for each in block.instructions)
    trip = induction.Trip(graph, loop, registers) if is_simple else None
    counted, most_trips = (induction.counted(trip), induction.most_trips(trip) or 0) if trip else (None, 0)
    step = abs(int(counted.step)) if counted and induction.is_number(counted.step) else None
    loop.strides = bool(counted) and step is None
    if 0 < most_trips * loop.trip_cost <= allowance:
        loop.test, loop.most_trips = Test.NONE, most_trips
    else:
        # Lanes that leave at the latch to pay may not rejoin the others. So a loop in which lanes wait for each other
        # is tested at its header.
        loop.test = Test.LATCH if branches_back and not waits else Test.HEADER
        # Lanes may choose different copies of a counted loop, so it must have no instruction at which they wait for
        # each other.
        if may_copy and step and step < 1 << 30 and size <= _LARGEST_COPIED and not waits:
            loop.checked_first, loop.copies = counted, 2
        elif may_copy and not loop.strides:
            loop.copies = min(max(_PER_TEST // size, 1), _MOST_COPIES)
    if loop.single_block and step in _SCALABLE_STEPS and (loop.checked_first or loop.most_trips):
        loop.measured_by = counted


def _branches_back(graph: Graph, loop: loops.Loop) -> bool:
    """Whether the loop has a single back edge, which is a `bra` in one of its own blocks and not in an inner loop."""
    latch = graph.blocks[loop.latches[0]]
    is_only_way = len(loop.latches) == 1 and latch.next != loop.header and loop.latches[0] in loop.blocks
    return is_only_way and latch.transfer is not None and latch.transfer.opcode == "bra"


def _is_simple(block: Block) -> bool:
    """Whether the block can be copied.

    Copies stand in the function's outermost scope, so the block must be in that scope and declare nothing there. It
    must also make no call, and end in nothing but a plain branch.
    """
    depth = block.depth
    for statement in block.statements:
        depth += (statement.kind is Kind.OPEN) - (statement.kind is Kind.CLOSE)
        is_allowed = statement.is_annotation or (statement.name == ".reg" and depth > 1)
        if statement.kind is Kind.DIRECTIVE and not is_allowed:
            return False
    is_plain_branch = not block.transfer or block.transfer.opcode == "bra"
    return block.depth == depth == 1 and is_plain_branch and not block.call
