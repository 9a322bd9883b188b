"""What to add to one function, and where. Nothing here writes PTX."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Mapping, Set
from dataclasses import dataclass
from functools import cached_property

from ptx_fuel.metering import account, charges, profiles
from ptx_fuel.metering.account import Role
from ptx_fuel.metering.calls import COLLECTIVE, Calls
from ptx_fuel.metering.settlement import Forecast
from ptx_fuel.ptx import induction, loops, paths
from ptx_fuel.ptx.flow import Block, Graph
from ptx_fuel.ptx.module import Function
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


class Plan:
    def __init__(self, function: Function, profile: str, calls: Calls, fixed: Mapping[str, int]) -> None:
        """`fixed` has the cost of each function that its callers pay for."""
        self.function, self.calls = function, calls
        self.role = (
            Role.KERNEL if function.is_kernel else Role.THREADED if function.name in calls.threaded else Role.ROOT
        )
        self.graph = Graph(function)
        self._tariff = profiles.tariff(function, profile)
        blocks = self.graph.blocks
        self._costs = [sum(self._tariff.due[block.start : block.start + len(block.statements)]) for block in blocks]
        callees = {number: calls.callee(call) for number, block in enumerate(blocks) if (call := block.call())}
        for number, callee in callees.items():
            self._costs[number] += fixed.get(callee, 0)
        self.total_cost = sum(self._costs) + max(self._tariff.owed)
        self.makes_calls = any(callee not in fixed for callee in callees.values())
        self._free = self._may_circle_for_nothing()
        found = loops.find(self.graph)
        self.loops = {loop.header: self._plan_loop(loop) for loop in found}
        self._back_edges = {(latch, loop.header) for loop in found for latch in loop.latches}

        successors = [list(targets) for targets in self.graph.successors]
        for header, loop in self.loops.items():
            if loop.timed:
                successors[header].remove(header)
        exits = {
            number: cost for number, block in enumerate(blocks) if (cost := self._cost_to_leave(block)) is not None
        }
        self.charges = charges.place(successors, self._costs, exits)

        # Comments, spacing and debug lines are left out, so they change no signature.
        code = " ".join(token for each in function.instructions() for token in (each.guard, *each.tokens))
        digest = hashlib.sha256(f"{function.name} {code}".encode()).digest()
        self.seed = int.from_bytes(digest[:4]) | 1
        # The only way back to a header needs no mark: the header's stir tells of it.
        unmarked = {(loop.latches[0], loop.header) for loop in found if len(loop.latches) == 1}
        marked = [edge for edge in self.charges.edges if edge not in unmarked]
        self.marks = {edge: _mark(digest, number) for number, edge in enumerate(marked)}

    @property
    def tests(self) -> bool:
        """Whether a thread can be stopped here."""
        return self.makes_calls or bool(self.loops)

    @cached_property
    def forecast(self) -> Forecast | None:
        """How a thread ends on the kernel's longest path that repeats nothing: it passes every `if (i < n)`."""
        if self.role is not Role.KERNEL or self.makes_calls:
            return None
        route = paths.longest(self.graph, [len(block.instructions()) for block in self.graph.blocks], self._back_edges)
        if any(block in self.loops and not self.loops[block].counted for block in route):
            return None  # a grid-stride loop often makes one trip; a loop of another kind seldom does
        fuel, path = self.charges.entry, self.seed
        for edge in itertools.pairwise(route):
            if edge in self.charges.edges:
                fuel, path = fuel + self.charges.edges[edge], path ^ self.marks.get(edge, 0)
            if edge[1] in self.loops:
                path = account.stirred(path)
        return Forecast(fuel, path) if route else None

    @cached_property
    def bare_returns(self) -> Set[int]:
        """The blocks of a kernel that only return. Compilers send every `return` to one, and ptxas undoes that."""
        return {
            number
            for number, block in enumerate(self.graph.blocks)
            if self.role is Role.KERNEL and block.leaves and block.next is None and len(block.instructions()) <= 1
            if block.transfer or not block.instructions()
        }

    @cached_property
    def endings(self) -> list[int]:
        """For each block, which closing code a thread that finishes from there runs.

        A thread that returns early must really exit, and not wait at the end for lanes that wait for it at a barrier or
        a shuffle. So parts of the function that such an instruction separates do not share their closing code.
        """
        blocks = self.graph.blocks
        if self.function.name not in self.calls.collective:
            return [0] * len(blocks)
        predecessors = self.graph.predecessors
        before = (
            source for number, block in enumerate(blocks) if self._waits(block) for source in predecessors[number]
        )
        apart = loops.reachable(before, predecessors.__getitem__) | self.bare_returns

        def beside(block: int) -> list[int]:
            return [other for other in (*predecessors[block], *self._successors(block)) if other not in apart]

        endings = list(range(len(blocks)))
        for number in range(len(blocks)):
            if number not in apart and endings[number] == number:
                for block in loops.reachable([number], beside):
                    endings[block] = number
        return endings

    def _successors(self, block: int) -> list[int]:
        return self.graph.successors[block]

    def _waits(self, block: Block) -> bool:
        call = block.call()
        in_callee = call is not None and self.calls.callee(call) in self.calls.collective
        return in_callee or any(statement.opcode in COLLECTIVE for statement in block.instructions())

    def _cost_to_leave(self, block: Block) -> int | None:
        call = block.call()
        if call and self.calls.callee(call) in self.calls.exiting:
            last = block.start + block.statements.index(call)
        elif block.leaves:
            last = block.start + len(block.statements) - 1
        else:
            return None
        return sum(self._tariff.due[block.start : last + 1]) + self._tariff.owed[last]

    def _may_circle_for_nothing(self) -> set[int]:
        """The free blocks from which a thread can go on through free blocks for ever."""
        free = {block for block, cost in enumerate(self._costs) if not cost}
        ways = {block: sum(target in free for target in self._successors(block)) for block in free}
        pending = [block for block, count in ways.items() if not count]
        while pending:
            block = pending.pop()
            free.remove(block)
            for source in filter(ways.__contains__, self.graph.predecessors[block]):
                ways[source] -= 1
                if not ways[source]:
                    pending.append(source)
        return free

    @cached_property
    def _registers(self) -> induction.Registers:
        return induction.Registers(self.graph)

    def _plan_loop(self, loop: loops.Loop) -> LoopPlan:
        header = self.graph.blocks[loop.header]
        blocks = [self.graph.blocks[number] for number in loop.blocks]
        free = loop.header in self._free
        is_plain = loop.reducible and not loop.inner and not free
        timed = is_plain and len(blocks) == 1 and header.targets == (loop.header,) and header.next is not None
        size = sum(len(block.instructions()) for block in blocks)
        counted, copies = None, 1
        if is_plain and size <= _LARGEST_COPIED and all(map(self._can_copy, blocks)):
            # Each lane chooses between a counted loop's copies for itself, so none of them may wait for the others.
            counted = None if any(map(self._waits, blocks)) else induction.counted(self.graph, loop, self._registers)
            copies = min(max(_PER_TEST // size, 1), _MOST_COPIES)
            copies += bool(counted)
        trip_cost = sum(self._costs[number] for number in loop.blocks)
        return LoopPlan(frozenset(loop.blocks), trip_cost, timed, free, counted, copies)

    def _can_copy(self, block: Block) -> bool:
        """A copy stands at the end of the function, in its outermost scope."""
        depth = block.depth
        for statement in block.statements:
            depth += (statement.kind is Kind.OPEN) - (statement.kind is Kind.CLOSE)
            allowed = (".loc", ".pragma", ".reg") if depth > 1 else (".loc", ".pragma")
            if statement.kind is Kind.DIRECTIVE and statement.name not in allowed:
                return False
        is_simple = not block.transfer or block.transfer.opcode == "bra"
        return block.depth == depth == 1 and is_simple and not block.call()


def _mark(digest: bytes, number: int) -> int:
    """It is even and the seed is odd, so the hash stays odd, and stirring it has a long period."""
    return int.from_bytes(hashlib.sha256(digest + number.to_bytes(4)).digest()[:4]) & ~1
