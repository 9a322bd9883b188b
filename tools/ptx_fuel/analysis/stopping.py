"""Plans how threads leave a function, at a stop or at its end, so that the others neither hang nor misbehave.

Shuffles and `__syncthreads` go on without a thread that has exited. But a matrix instruction needs every lane of its
warp, and `wgmma` needs every thread of four warps. Before one of those, the remaining threads must notice that another
was stopped, and exit too. Where that cannot be arranged, a stop is a `trap`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Set
from typing import NamedTuple

from ptx_fuel.analysis.calls import MATRICES, Calls, counts_threads
from ptx_fuel.ptx.flow import Graph, reachable
from ptx_fuel.ptx.loops import Loop
from ptx_fuel.ptx.module import Function
from ptx_fuel.ptx.statements import Statement

_BLOCK_BARRIERS = ("bar.sync", "bar.cta.sync", "barrier.sync.aligned", "barrier.cta.sync.aligned")


class StopPlan(NamedTuple):
    """A position is the index of a statement in the function's body."""

    traps: bool = False  # A stop ends the whole launch, because other threads would wait for ever.
    draining: Set[int] = frozenset()  # In these blocks a thread must wait for its `wgmma` before it exits.
    warp_checks: Set[int] = frozenset()  # A warp counts its lanes before the instructions at these positions.
    block_checks: Set[int] = frozenset()  # A block counts its threads at the barriers at these positions.


def plan_stop(
    function: Function, graph: Graph, after_stops: Set[int], loops: Mapping[int, Loop], calls: Calls
) -> StopPlan:
    """`after_stops` has the blocks that a thread may enter just after the limit has stopped another thread."""
    if function.name not in calls.trapping:
        return StopPlan(warp_checks=_first(graph, after_stops, lambda each: each.opcode in MATRICES))
    draining = _in_flight(graph)
    # Only a whole warp can wait for a `wgmma`. A loop that has a `wgmma` of its own is sure to keep its warp together,
    # so its lanes can stop together. That is not known of any other loop.
    tested = (loop for header, loop in loops.items() if header in after_stops and not draining.isdisjoint(loop.blocks))
    in_step = all(
        any(each.opcode == "wgmma" for n in loop.blocks for each in graph.blocks[n].instructions) for loop in tested
    )
    if after_stops and in_step and _can_count_threads(function, calls):
        found = _first(graph, after_stops, lambda each: is_block_barrier(each) or _is_warpgroup(each))
        if all(is_block_barrier(function.body[at]) for at in found):
            # All threads are present after a barrier that counts them. So only the matrix instructions that come before
            # such a barrier need a check of their own.
            before = _first(graph, after_stops, lambda each: is_block_barrier(each) or each.opcode in MATRICES)
            return StopPlan(draining=draining, warp_checks=before - found, block_checks=found)
    return StopPlan(traps=True, draining=draining)


def is_block_barrier(statement: Statement) -> bool:
    """Whether the statement is a plain `__syncthreads()`."""
    return statement.name in _BLOCK_BARRIERS and statement.operands == ("0",) and not statement.guard


def _is_warpgroup(statement: Statement) -> bool:
    return statement.opcode == "wgmma" and not statement.name.startswith("wgmma.wait_group")


def _in_flight(graph: Graph) -> set[int]:
    """The blocks in which a `wgmma` may have been started and not yet waited for."""
    last = {
        number: statement
        for number, block in enumerate(graph.blocks)
        for statement in block.instructions
        if statement.opcode == "wgmma"
    }
    waited = {n for n, each in last.items() if not _is_warpgroup(each) and each.operands == ("0",) and not each.guard}
    return reachable(last, lambda number: () if number in waited else graph.successors[number])


def _can_count_threads(function: Function, calls: Calls) -> bool:
    """Whether a kernel's barriers can be turned into reductions that count the threads which remain.

    That needs every barrier to be a `__syncthreads()`, and nothing but the kernel's own `wgmma` to need a fixed number
    of threads.
    """
    if not function.is_kernel or not calls.callees[function.name] <= calls.undefined:
        return False
    return all(
        statement.opcode == "wgmma"
        or is_block_barrier(statement)
        or statement.name == "bar.warp.sync"
        or not (counts_threads(statement) or statement.opcode in ("bar", "barrier"))
        for statement in function.instructions()
    )


def _first(graph: Graph, starts: Iterable[int], is_wanted: Callable[[Statement], bool]) -> set[int]:
    """The positions of the first wanted statement on each path that begins at the top of one of the `starts`."""
    found = set()

    def onward(number: int) -> list[int]:
        block = graph.blocks[number]
        for at, statement in enumerate(block.statements, block.start):
            if is_wanted(statement):
                found.add(at)
                if not statement.guard:
                    return []
        return graph.successors[number]

    reachable(starts, onward)
    return found


def bare_returns(kernel: Graph) -> set[int]:
    """The blocks that do nothing but return.

    Compilers send every `return` of a kernel to one such block, and ptxas turns those branches back into exits. The
    meter must do the same, or lanes that return early would wait there for the others.
    """
    return {
        number
        for number, block in enumerate(kernel.blocks)
        if block.leaves and block.next is None and len(block.instructions) == bool(block.transfer)
    }


def flush_groups(graph: Graph, calls: Calls, bypassed: Set[int]) -> list[int]:
    """Give each block a number. Threads that finish in blocks with the same number share one copy of the flush.

    A thread that returns early must really exit. If it waited at a shared flush, it would wait for lanes that are
    waiting for it at a barrier or a shuffle. So blocks that such an instruction separates get different numbers.
    """
    waiting = [number for number, block in enumerate(graph.blocks) if calls.waits(block)]
    if not waiting:
        return [0] * len(graph.blocks)
    before = (source for number in waiting for source in graph.predecessors[number])
    apart = reachable(before, graph.predecessors.__getitem__) | bypassed

    def beside(block: int) -> list[int]:
        return [other for other in (*graph.predecessors[block], *graph.successors[block]) if other not in apart]

    groups = list(range(len(graph.blocks)))
    for number in range(len(graph.blocks)):
        if number not in apart and groups[number] == number:
            for block in reachable([number], beside):
                groups[block] = number
    return groups
