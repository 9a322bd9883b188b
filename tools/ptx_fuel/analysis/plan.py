"""What to add to one function, and where. Nothing here writes PTX."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Mapping

from ptx_fuel.analysis import charges, endings, profiles, unrolling
from ptx_fuel.analysis.calls import Calls
from ptx_fuel.emit import counting
from ptx_fuel.emit.counting import Role
from ptx_fuel.emit.flush import Forecast
from ptx_fuel.ptx import paths
from ptx_fuel.ptx.flow import Edge, Graph
from ptx_fuel.ptx.module import Function


class Plan:
    def __init__(self, function: Function, profile: str, calls: Calls, fixed: Mapping[str, int]) -> None:
        """`fixed` has the cost of each function that its callers pay for."""
        self.function, self.calls = function, calls
        is_threaded = function.name in calls.threaded
        self.role = Role.KERNEL if function.is_kernel else Role.THREADED if is_threaded else Role.ROOT
        self.graph = graph = Graph(function)

        tariff = profiles.tariff(function, profile)
        callees = [calls.callee(block.call) if block.call else "" for block in graph.blocks]
        costs = [
            sum(tariff.due[block.span]) + fixed.get(callee, 0)
            for block, callee in zip(graph.blocks, callees, strict=True)
        ]
        self.total_cost = sum(costs) + max(tariff.owed)
        self.makes_calls = any(callee and callee not in fixed for callee in callees)
        self.loops = unrolling.plan_loops(graph, costs, calls)
        # Whether a thread can be stopped here.
        self.tests = self.makes_calls or bool(self.loops)

        self.charges = charges.place(self._charged_successors(), costs, self._exits(tariff))
        self.seed, self.marks = self._signature()
        self.forecast = self._forecast()
        self.bare_returns = endings.bare_returns(graph) if function.is_kernel else set()
        self.endings = endings.shared(graph, calls, self.bare_returns)

    def _charged_successors(self) -> list[list[int]]:
        timed = {(header, header) for header, loop in self.loops.items() if loop.timed}
        return [
            [target for target in targets if (source, target) not in timed]
            for source, targets in enumerate(self.graph.successors)
        ]

    def _exits(self, tariff: profiles.Tariff) -> dict[int, int]:
        """What a thread pays for each block in which it may finish, there or in a callee."""
        exits = {}
        for number, block in enumerate(self.graph.blocks):
            if block.call and self.calls.callee(block.call) in self.calls.exiting:
                last = block.start + block.statements.index(block.call)
            elif block.leaves:
                last = block.span.stop - 1
            else:
                continue
            exits[number] = sum(tariff.due[block.start : last + 1]) + tariff.owed[last]
        return exits

    def _signature(self) -> tuple[int, dict[Edge, int]]:
        """The seed is odd and the marks are even, so the hash stays odd, and stirring it has a long period."""
        code = " ".join(token for each in self.function.instructions() for token in (each.guard, *each.tokens))
        # The only way back to a header needs no mark: the header's stir tells of it.
        unmarked = {(loop.latches[0], header) for header, loop in self.loops.items() if len(loop.latches) == 1}
        marked = [edge for edge in self.charges.edges if edge not in unmarked]
        stream = hashlib.shake_128(f"{self.function.name} {code}".encode()).digest(4 + 4 * len(marked))
        seed, *marks = (int.from_bytes(stream[at : at + 4]) & ~1 for at in range(0, len(stream), 4))
        return seed | 1, dict(zip(marked, marks, strict=True))

    def _forecast(self) -> Forecast | None:
        """How a thread ends on the kernel's longest path that repeats nothing: it passes every `if (i < n)`."""
        if self.role is not Role.KERNEL or self.makes_calls:
            return None
        back_edges = {(latch, header) for header, loop in self.loops.items() for latch in loop.latches}
        route = paths.longest(self.graph, [len(block.instructions) for block in self.graph.blocks], back_edges)
        if not route or any(block in self.loops and not self.loops[block].counted for block in route):
            return None  # a grid-stride loop often makes one trip; a loop of another kind seldom does
        fuel, path = self.charges.entry, self.seed
        for edge in itertools.pairwise(route):
            fuel, path = fuel + self.charges.edges.get(edge, 0), path ^ self.marks.get(edge, 0)
            if edge[1] in self.loops:
                path = counting.stirred(path)
        return Forecast(fuel, path)
