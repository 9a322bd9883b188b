"""What to add to each function, and where."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from ptx_fuel.analysis import charges, endings, loop_tests, profiles, signature, stopping
from ptx_fuel.analysis.calls import Calls
from ptx_fuel.analysis.loop_tests import LoopPlan, Test
from ptx_fuel.analysis.upstream import Bill
from ptx_fuel.ptx import paths
from ptx_fuel.ptx.flow import Graph
from ptx_fuel.ptx.loops import reachable
from ptx_fuel.ptx.module import Function, Module
from ptx_fuel.ptx.statements import PtxError

# Of a module. Between tests a thread owes at most a slice and about three times this, which must stay under 2^26.
LARGEST_COST = 1 << 24
# A function of at most this many statements and this cost, which calls nothing, needs no test after a call of it.
_SMALL_BODY, _SMALL_COST = 256, 1024
_FEW_BRANCHES = 4


class Role(Enum):
    KERNEL = auto()
    SHARING = auto()  # a device function that adds to its caller's counter
    STANDALONE = auto()  # a device function that unmetered code may call, so it needs a counter of its own


class ExpectedPath(NamedTuple):
    """The fuel and the path hash with which most threads of a kernel are expected to finish."""

    fuel: int
    path: int
    has_one_alternative: bool  # whether the threads of a warp that leave it most likely leave it alike


class _Prepaid(NamedTuple):
    """A function whose callers pay for its cheapest path."""

    cheapest: int
    most: int  # what it may cost between two tests


@dataclass(frozen=True)
class Plan:
    function: Function
    graph: Graph
    role: Role
    static_cost: int  # the most that a thread can spend in it between two tests
    charges: charges.Charges
    prepaid: bool  # whether its callers pay the charge of its entry
    hash: signature.PathHash
    loops: Mapping[int, LoopPlan]  # by header
    may_recurse: bool  # whether it calls anything but small functions
    tested_calls: Set[int]  # the blocks whose call is followed by a test
    flushed_calls: Set[int]  # the blocks whose callee may end the thread, and has no counter of the caller's
    may_stop: bool  # whether the limit can stop a thread in it, or in a callee that shares its counter
    defers_slice: bool  # whether a thread chooses its slice at its first test, which it may never reach
    stop: stopping.StopPlan
    expected: ExpectedPath | None
    bare_returns: Set[int]
    endings: Sequence[int]
    # Under `tig`, where only some threads report: what each block adds to a second counter, and who then pays that.
    deferred: Mapping[int, int]
    reporting: Set[int]


def plans(
    module: Module, metered: Set[str], profile: str, calls: Calls, bills: Mapping[str, Bill] = {}
) -> Iterator[Plan]:
    """One at a time, so that only one large function's plan is in memory. Under `tig` the costs come from `bills`."""
    functions = {name: function for name, function in module.definitions().items() if name in metered}
    may_copy = not any(map(loop_tests.forbids_unrolling, module.directives(".pragma")))
    prepaid: dict[str, _Prepaid] = {}

    def plan_of(name: str, *, is_prepaid: bool) -> Plan:
        return _plan(
            functions[name], profile, bills.get(name), calls, prepaid, is_prepaid, may_copy, module.has_warp_sums
        )

    small = {}
    for name, function in functions.items():
        is_leaf = name in calls.direct and not calls.callees(name) and name not in calls.exiting
        if name in calls.straight or (is_leaf and len(function.body) <= _SMALL_BODY):
            plan = plan_of(name, is_prepaid=True)
            if name in calls.straight or plan.static_cost <= _SMALL_COST:
                small[name], prepaid[name] = plan, _Prepaid(plan.charges.entry, plan.static_cost)
    cost = 0
    for name in functions:
        plan = small.get(name) or plan_of(name, is_prepaid=False)
        cost += plan.static_cost
        if cost > LARGEST_COST:
            problem = f"with {name}, the module's static cost passes the limit of {LARGEST_COST:,}"
            raise PtxError(plan.function.header.line, problem, "split it into several modules")
        if name not in calls.straight:
            yield plan


def _plan(
    function: Function,
    profile: str,
    bill: Bill | None,
    calls: Calls,
    prepaid: Mapping[str, _Prepaid],
    is_prepaid: bool,
    may_copy: bool,
    has_warp_sums: bool,
) -> Plan:
    graph = Graph(function)
    role = Role.KERNEL if function.is_kernel else Role.SHARING if function.name in calls.sharing else Role.STANDALONE
    callees = {number: calls.callee(block.call) for number, block in enumerate(graph.blocks) if block.call}
    finishes = dict(_finishes(graph, callees, calls))
    table, deferred = profiles.cost_table(function, profile), dict[int, int]()
    if bill:
        table, deferred = _network_costs(graph, bill, finishes, len(function.body))
    costs = [sum(table.due[block.span]) for block in graph.blocks]
    static_cost = sum(costs) + max(table.owed)
    for number, callee in callees.items():
        if callee in prepaid:
            costs[number] += prepaid[callee].cheapest
            static_cost += prepaid[callee].most

    free = loop_tests.free_blocks(graph, costs)
    may_copy = may_copy and not loop_tests.forbids_unrolling(function.header)
    loops = loop_tests.plan_loops(graph, costs, free, calls, may_copy=may_copy)
    successors = [
        [target for target in targets if not (target == source and source in loops and loops[source].single_block)]
        for source, targets in enumerate(graph.successors)
    ]
    exits = {
        number: sum(table.due[graph.blocks[number].start : at + 1]) + table.owed[at] for number, at in finishes.items()
    }
    placed = charges.place(successors, costs, exits)
    path_hash = signature.plan_hash(function, graph, placed, loops, free if any(costs) else set(range(len(costs))))

    may_recurse = any(callee not in prepaid for callee in callees.values())
    sharing = {number for number, callee in callees.items() if callee in calls.sharing}
    tested = {header for header, loop in loops.items() if loop.test is not Test.NONE}
    stopping_calls = (number for number, callee in callees.items() if callee not in calls.straight)
    after_stops = tested.union(*(graph.successors[number] for number in stopping_calls))
    bare_returns = endings.bare_returns(graph) if function.is_kernel else set()
    is_predictable = function.is_kernel and not may_recurse and not sharing
    # Where one instruction sums a warp, a flush costs little more than a wrong guess, so only a safe guess is made.
    if has_warp_sums and len(placed.edges) > _FEW_BRANCHES:
        is_predictable = False
    stop = stopping.plan_stop(function, graph, after_stops if function.is_kernel else {0, *after_stops}, loops, calls)
    is_plain_kernel = function.is_kernel and not callees and stop == stopping.StopPlan()
    return Plan(
        function=function,
        graph=graph,
        role=role,
        static_cost=static_cost + sum(loop.trip_cost * loop.most_trips for loop in loops.values()),
        charges=placed,
        prepaid=is_prepaid,
        hash=path_hash,
        loops=loops,
        may_recurse=may_recurse,
        tested_calls={number for number in sharing if callees[number] not in prepaid},
        flushed_calls={number for number, callee in callees.items() if callee in calls.exiting} - sharing,
        may_stop=bool(tested or sharing) or (may_recurse and not function.is_kernel),
        defers_slice=is_plain_kernel and [loops[header].often_makes_one_trip for header in tested] == [True],
        stop=stop,
        expected=_expected(graph, placed, path_hash, loops) if is_predictable else None,
        bare_returns=bare_returns,
        endings=endings.shared(graph, calls, bare_returns),
        deferred=deferred,
        reporting={number for number, at in finishes.items() if deferred and bill and at in bill.reports},
    )


def _finishes(graph: Graph, callees: Mapping[int, str], calls: Calls) -> Iterator[tuple[int, int]]:
    """Each block in which a thread may finish, there or in a callee, and the position of its last statement."""
    for number, block in enumerate(graph.blocks):
        if block.call and callees[number] in calls.exiting:
            yield number, block.start + block.statements.index(block.call)
        elif block.leaves:
            yield number, block.span.stop - 1


def _network_costs(
    graph: Graph, bill: Bill, finishes: Mapping[int, int], length: int
) -> tuple[profiles.CostTable, dict[int, int]]:
    """What every thread pays, and what each block costs a thread that goes on to report."""
    nothing, due = [0] * length, [bill.due.get(at, 0) for at in range(length)]
    reached = reachable([0], graph.successors.__getitem__)
    reports = [at in bill.reports for number, at in finishes.items() if number in reached]
    if not any(reports):
        return profiles.CostTable(nothing, nothing), {}
    if all(reports):
        return profiles.CostTable(due, nothing), {}
    return profiles.CostTable(nothing, nothing), {n: sum(due[block.span]) for n, block in enumerate(graph.blocks)}


def _expected(
    graph: Graph, placed: charges.Charges, path_hash: signature.PathHash, loops: Mapping[int, LoopPlan]
) -> ExpectedPath | None:
    """The kernel's longest path that repeats nothing, because that one passes every `if (i < n)`."""
    back_edges = {(latch, header) for header, loop in loops.items() for latch in loop.latches}
    route = paths.longest(graph, [len(block.instructions) for block in graph.blocks], back_edges)
    if not route or any(block in loops and not loops[block].strides for block in route):
        return None  # A grid-stride loop often makes one trip, and a loop of another kind seldom does.
    fuel, path = placed.entry, path_hash.seed
    for edge in itertools.pairwise(route):
        fuel, path = fuel + placed.edges.get(edge, 0), path ^ path_hash.edges.get(edge, 0)
        if edge[1] in loops or edge[1] in path_hash.mixing:
            path = signature.mixed(path)
    return ExpectedPath(fuel, path, len(placed.edges) <= 1)
