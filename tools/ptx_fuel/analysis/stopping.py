"""How a thread that is out of fuel leaves, so that the threads that remain neither hang nor run undefined code.

Shuffles and `__syncthreads` go on without a thread that has exited. A matrix instruction needs every lane of its warp,
and `wgmma` every thread of four warps, so the others must notice the exit first, and follow.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Set
from typing import NamedTuple

from ptx_fuel.analysis.calls import MATRICES, Calls, counts_threads
from ptx_fuel.analysis.loop_tests import LoopPlan
from ptx_fuel.ptx.flow import Graph
from ptx_fuel.ptx.loops import reachable
from ptx_fuel.ptx.module import Function
from ptx_fuel.ptx.statements import Statement

_BLOCK_BARRIERS = ("bar.sync", "bar.cta.sync", "barrier.sync.aligned", "barrier.cta.sync.aligned")


class StopPlan(NamedTuple):
    """A position is that of a statement in the function's body."""

    traps: bool = False  # whether a stop ends the whole launch, because other threads would wait for ever
    draining: Set[int] = frozenset()  # the blocks in which a `wgmma` may be in flight
    warp_checks: Set[int] = frozenset()  # the matrix instructions before which a warp counts its lanes
    block_checks: Set[int] = frozenset()  # the barriers at which a block counts its threads


def plan_stop(
    function: Function, graph: Graph, after_stops: Set[int], loops: Mapping[int, LoopPlan], calls: Calls
) -> StopPlan:
    """`after_stops` has the blocks that a thread may begin just after another has been stopped."""
    if function.name not in calls.trapping:
        return StopPlan(warp_checks=_first(graph, after_stops, _is_matrix))
    draining = _in_flight(graph)
    # Only a whole warp can wait for a `wgmma`, and a loop keeps its warp whole for sure only if it has one itself.
    tested = (loop for header, loop in loops.items() if header in after_stops and not draining.isdisjoint(loop.blocks))
    in_step = all(
        any(each.opcode == "wgmma" for n in loop.blocks for each in graph.blocks[n].instructions) for loop in tested
    )
    if after_stops and in_step and _can_count_threads(function, calls):
        found = _first(graph, after_stops, lambda each: is_block_barrier(each) or _is_warpgroup(each))
        if all(is_block_barrier(function.body[at]) for at in found):
            # Past a barrier that counts, every thread is there, so only what comes before one needs a warp's check.
            before = _first(graph, after_stops, lambda each: is_block_barrier(each) or _is_matrix(each))
            return StopPlan(draining=draining, warp_checks=before - found, block_checks=found)
    return StopPlan(traps=True, draining=draining)


def is_block_barrier(statement: Statement) -> bool:
    return statement.name in _BLOCK_BARRIERS and statement.operands == ("0",) and not statement.guard


def _is_matrix(statement: Statement) -> bool:
    return statement.opcode in MATRICES


def _is_warpgroup(statement: Statement) -> bool:
    return statement.opcode == "wgmma" and not statement.name.startswith("wgmma.wait_group")


def _in_flight(graph: Graph) -> set[int]:
    last = {
        number: statement
        for number, block in enumerate(graph.blocks)
        for statement in block.instructions
        if statement.opcode == "wgmma"
    }
    waited = {n for n, each in last.items() if not _is_warpgroup(each) and each.operands == ("0",) and not each.guard}
    return reachable(last, lambda number: () if number in waited else graph.successors[number])


def _can_count_threads(function: Function, calls: Calls) -> bool:
    """Whether only its own `wgmma`s need a fixed number of threads, and all its barriers can become reductions."""
    if not function.is_kernel or not calls.callees(function.name) <= calls.undefined:
        return False
    return all(
        statement.opcode == "wgmma"
        or is_block_barrier(statement)
        or statement.name == "bar.warp.sync"
        or not (counts_threads(statement) or statement.opcode in ("bar", "barrier"))
        for statement in function.instructions()
    )


def _first(graph: Graph, starts: Iterable[int], is_wanted: Callable[[Statement], bool]) -> set[int]:
    """The wanted statements that a thread can reach from the top of those blocks before it has run another."""
    found, seen = set(), set(starts)
    pending = list(seen)
    while pending:
        number = pending.pop()
        block = graph.blocks[number]
        for at, statement in enumerate(block.statements, block.start):
            if is_wanted(statement):
                found.add(at)
                if not statement.guard:
                    break
        else:
            pending += set(graph.successors[number]) - seen
            seen.update(graph.successors[number])
    return found
