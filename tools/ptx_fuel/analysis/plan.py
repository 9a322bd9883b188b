"""Combines the other analyses into a plan for each function, which says what to add to it and where."""

from __future__ import annotations

import graphlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from ptx_fuel.analysis import charges, loop_tests, path_hash, profiles, stopping
from ptx_fuel.analysis.calls import Calls
from ptx_fuel.analysis.loop_tests import Test
from ptx_fuel.analysis.upstream import Bill
from ptx_fuel.ptx.flow import Graph
from ptx_fuel.ptx.module import Function, Module
from ptx_fuel.ptx.statements import PtxError

# This limits the sum of the costs of all instructions in a module. Between two tests a thread owes at most a slice plus
# about three times that sum, and the flush needs it to owe less than 2^26.
LARGEST_COST = 1 << 24
# A function is small if it calls nothing and is within both bounds. A call of one needs no test after it.
_SMALL_BODY, _SMALL_COST = 256, 1024
_FEW_BRANCHES = 4


class Role(Enum):
    """Whose fuel counter a function uses."""

    KERNEL = auto()
    SHARING = auto()  # A device function that adds to its caller's counter.
    STANDALONE = auto()  # A device function that unmetered code may call, so it needs a counter of its own.


class ExpectedPath(NamedTuple):
    """The fuel and the path hash with which most threads of a kernel are expected to finish."""

    fuel: int
    path: int
    has_one_alternative: bool  # The kernel has at most one other path, so lanes that leave this one all owe the same.


class Plan:
    """All that is needed to write one function with its meter. A block is named by its number in `graph`."""

    def __init__(self, function: Function, planner: Planner) -> None:
        calls, bill = planner.calls, planner.bills.get(function.name)
        graph = Graph(function)
        self.function, self.graph = function, graph
        is_sharing = function.name in calls.sharing
        self.role = Role.KERNEL if function.is_kernel else Role.SHARING if is_sharing else Role.STANDALONE
        self.callees = {number: calls.callee(block.call) for number, block in enumerate(graph.blocks) if block.call}
        finishes = dict(_finishes(graph, self.callees, calls))
        self.prices = profiles.statement_prices(function, planner.profile)
        due, owed = profiles.cost_table(function, self.prices, planner.profile)

        # TIG's network charges a thread only if it leaves by a `ret` that reports. If only some exits do, each block
        # adds its `deferred` cost to a second counter, which a thread pays if it finishes in a `reporting` block.
        self.deferred, self.reporting = dict[int, int](), set[int]()
        if bill:
            due, owed = [bill.due.get(at, 0) for at in range(len(due))], [0] * len(due)
            reporting = {number for number, at in finishes.items() if at in bill.reports}
            if not reporting >= graph.reached & finishes.keys() and reporting & graph.reached:
                self.deferred = {number: sum(due[block.span]) for number, block in enumerate(graph.blocks)}
                self.reporting = reporting
            due = due if reporting & graph.reached and not self.deferred else owed

        costs = [sum(due[block.span]) for block in graph.blocks]
        # This is the most that a thread can spend in the function between two tests.
        self.static_cost = sum(costs) + max(owed)
        for number, callee in self.callees.items():
            if small := planner.small.get(callee):
                costs[number] += small.charges.entry
                self.static_cost += small.static_cost
        free = loop_tests.free_blocks(graph, costs)
        may_copy = planner.may_copy and not loop_tests.forbids_unrolling(function.header)
        self.loops = loop_tests.plan_loops(graph, costs, free, calls, may_copy=may_copy)
        self.loop_of = {block: loop for loop in self.loops.values() for block in loop.blocks}
        self.back_edges = {(latch, header) for header, loop in self.loops.items() for latch in loop.latches}
        self.static_cost += sum(loop.trip_cost * loop.most_trips for loop in self.loops.values())
        # The callers of such a function add `charges.entry`, so it does not. That saves an addition in every call.
        self.prepaid = function.name in calls.straight or (
            planner.is_leaf(function) and self.static_cost <= _SMALL_COST
        )

        uncharged = {(header, header) for header, loop in self.loops.items() if loop.single_block}
        successors = [
            [to for to in targets if (at, to) not in uncharged] for at, targets in enumerate(graph.successors)
        ]
        exits = {number: sum(due[graph.blocks[number].start : at + 1]) + owed[at] for number, at in finishes.items()}
        self.charges: charges.Charges = charges.place(successors, costs, exits)
        tested = {header for header, loop in self.loops.items() if loop.test is not Test.NONE}
        never_pays = function.is_kernel and not tested and not self.callees
        unseen = free if any(costs) else set(range(len(costs)))
        self.hash = path_hash.PathHash()
        if planner.hashes_paths:
            self.hash = path_hash.plan_hash(function, graph, self.charges, self.loops, unseen, never_pays)

        # A function that calls one which is not small might call itself.
        self.may_recurse = any(callee not in planner.small for callee in self.callees.values())
        sharing = {number for number, callee in self.callees.items() if callee in calls.sharing}
        # The call in each of these blocks is followed by a test.
        self.tested_calls = {number for number in sharing if self.callees[number] not in planner.small}
        # These blocks flush before their call, since the callee may `exit` and cannot see their counter.
        self.flushed_calls = {number for number, callee in self.callees.items() if callee in calls.exiting} - sharing
        # The limit can stop a thread in this function, or in a callee that shares its counter.
        self.may_stop = bool(tested or sharing) or (self.may_recurse and not function.is_kernel)
        stopping_calls = (number for number, callee in self.callees.items() if callee not in calls.straight)
        after_stops = tested.union(*(graph.successors[n] for n in stopping_calls), [] if function.is_kernel else [0])
        self.stop = stopping.plan_stop(function, graph, after_stops, self.loops, calls)
        # A thread chooses its slice at its first test and not on entry, if most threads never reach one.
        is_plain = function.is_kernel and not self.callees and self.stop == stopping.StopPlan()
        self.defers_slice = is_plain and [self.loops[header].often_makes_one_trip for header in tested] == [True]
        self.bare_returns = stopping.bare_returns(graph) if function.is_kernel else set()
        self.flush_groups = stopping.flush_groups(graph, calls, self.bare_returns)

        # A flush that is one `redux` and one addition costs little more than a wrong guess at the path does. A path is
        # then expected only if the kernel has few branches, which makes the guess safe.
        is_worth_a_guess = not planner.has_cheap_flush or len(self.charges.edges) <= _FEW_BRANCHES
        is_predictable = function.is_kernel and not self.may_recurse and not sharing
        # If the expected path ends with a loop, this maps its latch to what a thread owes there.
        self.early_exits: dict[int, ExpectedPath] = {}
        self.expected = self._expected() if is_predictable and is_worth_a_guess else None

    def _expected(self) -> ExpectedPath | None:
        """Guess the path that most threads take: the longest without a back edge, which enters every `if (i < n)`."""
        route = self.longest_path()
        if not route or any(block in self.loops and not self.loops[block].strides for block in route):
            return None  # A grid-stride loop often makes one trip, but other loops seldom do.
        fuel, path, is_simple = self.charges.entry, self.hash.seed, len(self.charges.edges) <= 1
        for source, target in itertools.pairwise(route):
            loop, block = self.loop_of.get(source), self.graph.blocks[source]
            is_last = target in self.bare_returns and target == block.next and not self.deferred
            if loop and is_last and loop.test is Test.BACK_EDGE and source in loop.latches:
                # A loop of one block has charged for the next trip by then, and is hashing its fuel.
                owed = (fuel + loop.trip_cost, (path - fuel) % (1 << 32)) if loop.single_block else (fuel, path)
                self.early_exits[source] = ExpectedPath(*owed, is_simple)
            path = path_hash.mixed(path) if loop and loop.single_block else path
            fuel, path = (
                fuel + self.charges.edges.get((source, target), 0),
                path ^ self.hash.edges.get((source, target), 0),
            )
            path = path_hash.mixed(path) if target in self.hash.mixing else path
        return ExpectedPath(fuel, path, is_simple)

    def longest_path(self) -> list[int]:
        """The blocks of the path to an exit that has most instructions and no back edge. There may be none."""
        graph = self.graph
        onward = {at: [to for to in graph.successors[at] if (at, to) not in self.back_edges] for at in graph.reached}
        # This maps a block to the length of its longest path, and its successor there.
        best: dict[int, tuple[int, int]] = {}
        for block in graphlib.TopologicalSorter(onward).static_order():
            ways = [(best[target][0], target) for target in onward[block] if target in best]
            ways += [(0, -1)] if graph.blocks[block].leaves else []
            if ways:
                length, target = max(ways)
                best[block] = length + len(graph.blocks[block].instructions), target
        route, block = [], 0
        while block in best:
            route.append(block)
            block = best[block][1]
        return route


class Planner:
    """Plans the functions of one module. Under `tig`, their costs come from `bills`."""

    def __init__(
        self, module: Module, profile: str, calls: Calls, bills: Mapping[str, Bill], hashes_paths: bool
    ) -> None:
        self.profile, self.calls, self.bills, self.hashes_paths = profile, calls, bills, hashes_paths
        self.has_cheap_flush = module.has_warp_sums and not hashes_paths
        self.may_copy = not any(map(loop_tests.forbids_unrolling, module.directives(".pragma")))
        self.small: dict[str, Plan] = {}

    def is_leaf(self, function: Function) -> bool:
        """Whether the function is short, calls nothing, always returns, and is known to its callers."""
        is_plain = function.opcodes.isdisjoint(("call", "exit")) and len(function.body) <= _SMALL_BODY
        return is_plain and function.name in self.calls.direct

    def plans(self, functions: Sequence[Function]) -> Iterator[Plan]:
        """Yield a plan for each function that needs new code, one at a time, so that only one large plan is kept."""
        leaves = (Plan(each, self) for each in functions if each.name in self.calls.straight or self.is_leaf(each))
        self.small = {plan.function.name: plan for plan in leaves if plan.prepaid}
        cost = 0
        for function in functions:
            plan = self.small.get(function.name) or Plan(function, self)
            cost += plan.static_cost
            if cost > LARGEST_COST:
                problem = f"with {function.name}, the module's static cost passes the limit of {LARGEST_COST:,}"
                raise PtxError(function.header.line, problem, "split it into several modules")
            if function.name not in self.calls.straight:
                yield plan


def _finishes(graph: Graph, callees: Mapping[int, str], calls: Calls) -> Iterator[tuple[int, int]]:
    """Yield each block in which a thread may finish the function, with the position of the last statement that it runs.

    That includes a block whose callee may run `exit`.
    """
    for number, block in enumerate(graph.blocks):
        if block.call and callees[number] in calls.exiting:
            yield number, block.start + block.statements.index(block.call)
        elif block.leaves:
            yield number, block.span.stop - 1
