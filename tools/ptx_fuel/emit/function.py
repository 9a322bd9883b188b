"""Writes a function's body with the meter in it. Its statements stay as written, but for some branches and calls."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from ptx_fuel.analysis import stopping
from ptx_fuel.analysis.lines import LinePlan
from ptx_fuel.analysis.loop_tests import LoopPlan, Test
from ptx_fuel.analysis.plan import Plan, Role
from ptx_fuel.emit import counter, flush, limit, slices
from ptx_fuel.emit.calling_convention import CallEditor
from ptx_fuel.emit.line_counters import LineCounters
from ptx_fuel.emit.options import Options
from ptx_fuel.emit.registers import DECLARATIONS, DEFERRED, FUEL, KERNEL, PATH, TRIPS, P
from ptx_fuel.ptx import editing
from ptx_fuel.ptx.flow import Block, Edge
from ptx_fuel.ptx.statements import Kind, Statement

_SHORT_BLOCK = 16


class BodyWriter:
    """Writes the blocks in their order, then the extra copies of loops, and then the flushes that exits lead to."""

    def __init__(self, plan: Plan, options: Options, lines: LinePlan | None) -> None:
        self._plan, self._options, self._blocks = plan, options, plan.graph.blocks
        self._lines = LineCounters(lines, options) if lines else None
        self._paid, _, self._shard = options.addresses(plan.function)
        self._calls = CallEditor(plan.function, options, is_small=plan.prepaid)
        # `_start` takes a branch, which at the very top of a kernel would delay its first loads. So where it can, it
        # stands after the kernel's first block of instructions.
        first, second = self._blocks[1], self._blocks[min(2, len(self._blocks) - 1)]
        is_plain = plan.graph.predecessors[1] == [0] and not first.call and second.depth == 1
        self._starts_late = plan.role is Role.KERNEL and is_plain
        self._text: list[str] = []
        self._tables = itertools.count()
        self._tests = self._tests_in(0, stopped_in=int(self._starts_late))
        self._indexed = {target for block in self._blocks if _is_indexed(block) for target in block.targets}
        self._endings: dict[str, str] = {}  # This maps the label of each flush to the `ret` or `exit` that follows it.
        self._stubs: dict[str, list[str]] = {}  # This maps the label of each stub to its lines. See `_ending`.

    def body(self) -> str:
        *blocks, closing = self._blocks
        for number in range(len(blocks)):
            self._block(number, 0)
        self._add([*self._arrival(len(blocks)), *self._leaving(len(blocks), "ret", "")])
        for loop in self._plan.loops.values():
            for copy in range(1, loop.copies):
                for number in sorted(loop.blocks):
                    self._block(number, copy)
        self._add(self._tests.low_limit())
        for label, lines in self._stubs.items():
            self._add([f"{label}:", *lines])
        for label, opcode in self._endings.items():
            self._add([f"{label}:", *self._finish(), f"{opcode};"])
        self._keep(closing.statements)
        return "".join(self._text)

    def _finish(self) -> list[str]:
        plan, lines = self._plan, self._lines
        if lines and lines.tallies:
            return lines.flush(self._shard, plan.expected)
        # Unmetered code may call a standalone function in an endless loop, so the function looks at the limit whenever
        # it returns.
        pays = plan.role is Role.STANDALONE and self._options.hashes_paths
        return [*(self._tests.pay() if pays else []), *flush.flush(self._options, self._shard, plan.expected)]

    def _start(self) -> list[str]:
        """Count the threads that enter, and choose the slice."""
        lines = self._lines.enter(is_kernel=self._plan.role is Role.KERNEL) if self._lines else []
        return [*lines, *self._tests.choose_slice()]

    def _block(self, number: int, copy: int) -> None:
        """Write one block. `copy` says which copy of its loop this is, and is 0 for the original."""
        block, plan = self._blocks[number], self._plan
        statements = [self._edited(number, at, each) for at, each in enumerate(block.statements, block.start)]
        transfer = statements.pop() if block.transfer else None
        labels, annotations, rest = editing.opening(statements)
        if copy:
            self._add([f"{_label(number, copy)}:"])
            rest = [statement for statement in rest if statement.kind is not Kind.LABEL]
        else:
            self._keep(labels)
            self._add(self._loop_entry(number))
        self._keep(annotations)
        self._add([*self._arrival(number), *self._trip(number, copy), *self._defer(number)])
        if number in plan.flushed_calls:
            self._add([*self._tests_in(number).pay(), *flush.flush(self._options, self._shard)])
        self._text += self._calls.sources(rest)
        if number == 0:
            self._add(self._entry())
        if number in plan.tested_calls:
            self._add(self._tests_in(number).test())
        if number == 1 and self._starts_late:
            self._add(self._start())
        self._add(self._trip_end(number, copy))
        if transfer:
            self._transfer(number, copy, transfer)
        if block.next is not None:
            self._fall_through(number, copy, block.next)

    def _tests_in(self, number: int, stopped_in: int | None = None) -> limit.LimitTests:
        """A thread that is stopped on a back edge has been counted on that edge, so it is `stopped_in` the header."""
        stopped_in = number if stopped_in is None else stopped_in
        return limit.LimitTests(self._plan, self._options, self._lines, number, stopped_in)

    def _edited(self, number: int, position: int, statement: Statement) -> Statement:
        """The statement, with any check that lets threads follow one that was stopped."""
        stop = self._plan.stop
        if position in stop.warp_checks:
            check = self._tests_in(number).check_warp(statement.guard)
            return statement._replace(lead=editing.inserted(check) + statement.lead)
        if stop.block_checks and stopping.is_block_barrier(statement):
            barrier = self._tests_in(number).barrier(checks=position in stop.block_checks)
            return statement._replace(text="\n\t".join(barrier))
        return statement

    def _entry(self) -> list[str]:
        """Declare the meter's registers, and give them their first values."""
        plan, options, tests, name = self._plan, self._options, self._tests, self._plan.function.name
        lines = [*DECLARATIONS, *(self._lines.declarations() if self._lines else [])]
        if plan.role is Role.SHARING:
            # A call that may cost nothing must not change the signature, just as the trips of a free loop do not.
            is_hashed = options.hashes_paths and plan.charges.entry > 0
            lines += [*self._calls.receive(), *(counter.mix() if is_hashed else [])]
            if not plan.prepaid:
                lines += counter.take_edge(plan.charges.entry, plan.hash.seed & ~1 if is_hashed else 0)
        else:
            own = f"{PATH}, {plan.hash.seed:#x}" if options.hashes_paths else f"{KERNEL}, {options.numbers[name]}"
            lines += [f"mov.u32 {FUEL}, {plan.charges.entry};", f"mov.u32 {own};"]
            lines += [f"mov.u32 {TRIPS}, 0;"] if options.counts_free_trips else []
            lines += tests.note_stack() if plan.callees else []
        lines += [] if self._starts_late else self._start()
        # A function that calls may recurse, so it tests the limit as a loop does.
        if plan.may_recurse and plan.role is Role.SHARING:
            lines += [*tests.test_stack(), *tests.test(), *tests.count_free_trip()]
        # It cannot see what its callers owe, so it pays at once.
        elif plan.may_recurse and plan.role is Role.STANDALONE:
            lines += [*tests.pay(), *tests.count_free_trip(at_once=True)]
        return [*lines, f"mov.u64 {DEFERRED}, {plan.deferred[0]};"] if plan.deferred else lines

    def _defer(self, number: int) -> list[str]:
        """Under `tig`, add a block's cost to the deferred counter, and pay that counter if the block reports."""
        cost = self._plan.deferred.get(number) if number else 0
        lines = [f"add.u64 {DEFERRED}, {DEFERRED}, {cost};"] if cost else []
        if number in self._plan.reporting:
            lines += [f"red.global.add.u64 {self._paid.operand()}, {DEFERRED};"]
        return lines

    # An edge's charge can stand in three places. If the edge is the only way into its target, the charge is at the top
    # of the target. Otherwise it stands before the branch, under the branch's predicate. An edge into a short block is
    # also charged before the branch, because ptxas replaces a branch round a block by predicates only while that block
    # stays short.

    def _is_charged_before_branch(self, block: int) -> bool:
        sources = self._plan.graph.predecessors[block]
        if len(sources) != 1 or len(self._blocks[block].instructions) > _SHORT_BLOCK:
            return False
        source = self._blocks[sources[0]]
        is_fork = len(self._plan.graph.successors[sources[0]]) == 2 and not _is_indexed(source)
        loop = self._plan.loops.get(sources[0])
        # A block that leads to a loop or to the kernel's end is better skipped by a branch.
        is_last = any(
            at in self._plan.loops or at in self._plan.bare_returns for at in self._plan.graph.successors[block]
        )
        return is_fork and not is_last and not (loop and loop.single_block)

    def _is_charged_on_arrival(self, block: int) -> bool:
        is_only_way = len(self._plan.graph.predecessors[block]) == 1 and block not in self._plan.bare_returns
        return is_only_way and not self._is_charged_before_branch(block)

    def _arrival(self, block: int) -> list[str]:
        sources = self._plan.graph.predecessors[block]
        return self._charge((sources[0], block)) if self._is_charged_on_arrival(block) else []

    def _departure(self, edge: Edge, guard: str = "") -> list[str]:
        return [] if self._is_charged_on_arrival(edge[1]) else self._charge(edge, guard)

    def _charge(self, edge: Edge, guard: str = "") -> list[str]:
        lines = counter.take_edge(self._plan.charges.edges.get(edge, 0), self._plan.hash.edges.get(edge, 0), guard)
        return [*lines, *self._lines.take_edge(edge, guard)] if self._lines else lines

    def _diverted(self, source: int, target: int, copy: int) -> str | None:
        """The new label of an edge that must go to a flush or to a copy of a loop. None if it needs no change."""
        if target in self._plan.bare_returns and source in self._plan.graph.reached:
            return self._ending(source, "exit", by_way_of=target)
        loop = self._plan.loop_of.get(source)
        if not loop or target not in loop.blocks:
            return None
        if target == loop.header:
            return _label(target, loop.after(copy)) if _has_own_label(loop) else None
        return _label(target, copy) if copy else None

    def _transfer(self, number: int, copy: int, transfer: Statement) -> None:
        """Write the instruction that ends a block, with the charges of the edges that it takes."""
        if transfer.opcode == "bra":
            self._branch(number, copy, transfer)
        elif transfer.opcode == "brx":
            self._indexed_branch(number, transfer)
        elif transfer.opcode == "trap":
            self._keep([transfer])
        else:
            self._text.append(transfer.lead + "\n\t".join(self._leaving(number, transfer.opcode, transfer.guard)))

    def _branch(self, number: int, copy: int, branch: Statement) -> None:
        block, guard = self._blocks[number], branch.guard
        edge = number, block.targets[0]
        label, loop = self._diverted(*edge, copy), self._plan.loops.get(edge[1])
        is_tested = loop and number in loop.latches and loop.tests_latch and loop.is_tested(loop.after(copy))
        test = loop.test if loop and label and is_tested else Test.NONE
        self._add([*self._early_exit(number, guard), *([] if test is Test.BACK_EDGE else self._departure(edge, guard))])
        if block.next is not None and self._is_charged_before_branch(block.next):
            self._add(self._charge((number, block.next), editing.negated(guard)))
        if test is Test.NONE:
            self._keep([editing.with_last_operand(branch, label) if label else branch])
            return
        tests = self._tests_in(number, stopped_in=edge[1])
        self._text.append(branch.lead)
        if test is Test.LATCH:
            self._add(tests.branch_back(guard, f"bra {label};"))
        else:  # A thread that makes one trip then runs none of the loop's code.
            self._add(editing.only_if(guard, [*self._departure(edge), *tests.test(), f"bra {label};"]))

    def _early_exit(self, number: int, guard: str) -> list[str]:
        """Let a thread of the expected path exit at the latch of its last loop, without a branch to the flush."""
        expected, lines = self._plan.early_exits.get(number), self._lines
        if not expected or (lines and lines.take_edge((number, self._blocks[number].next or 0), "")):
            return []
        tallies = [*lines.tallies] if lines else []
        return [*flush.is_expected(self._options, expected, tallies, editing.negated(guard)), f"@{P} exit;"]

    def _indexed_branch(self, number: int, branch: Statement) -> None:
        """Write a `brx` whose every case first goes to a stub, which charges that case's edge."""
        block, table = self._blocks[number], f"$__fuel_table_{next(self._tables)}"
        self._add([f"{table}: .branchtargets {', '.join(f'{table}_{target}' for target in block.targets)};"])
        self._keep([editing.with_last_operand(branch, table)])
        self._add([f"bra {table}_next;"] if branch.guard else [])
        for target in dict.fromkeys(block.targets):
            label = self._diverted(number, target, 0) or f"$__fuel_case_{target}"
            self._add([f"{table}_{target}:", *self._departure((number, target)), f"bra {label};"])
        self._add([f"{table}_next:"] if branch.guard else [])

    def _fall_through(self, number: int, copy: int, target: int) -> None:
        """Write what a thread runs when it does not take the branch at the end of a block."""
        loop = self._plan.loop_of.get(number)
        if loop and target not in loop.blocks:
            self._add(self._last_trips(loop, copy) if loop.single_block else [])
            if copy:
                self._add([f"bra $__fuel_out_{number};"])
                return
            self._add([f"$__fuel_out_{number}:"] if loop.copies > 1 else [])
            self._add(counter.end_hashing_fuel() if self._hashes_fuel(loop) else [])
        label = self._diverted(number, target, copy)
        charge = [] if self._is_charged_before_branch(target) else self._departure((number, target))
        self._add([*charge, *([f"bra {label};"] if label else [])])

    def _leaving(self, number: int, opcode: str, guard: str) -> list[str]:
        """What replaces a `ret` or an `exit`: a return of the counter to the caller, or a branch to a flush."""
        prefix = f"@{guard} " if guard else ""
        if opcode == "ret" and self._plan.role is Role.SHARING:
            return [*self._calls.give_back(), f"{prefix}ret;"]
        if number in self._plan.bare_returns or number not in self._plan.graph.reached:  # No thread comes here now.
            return [f"{prefix}{opcode};"]
        return [f"{prefix}bra {self._ending(number, 'exit' if self._plan.role is Role.KERNEL else opcode)};"]

    def _ending(self, number: int, opcode: str, by_way_of: int | None = None) -> str:
        """The label of the flush for threads that finish in block `number`.

        If they get there `by_way_of` a bare return that has code of the meter's, this is the label of a stub that
        runs that code first.
        """
        label = f"$__fuel_{opcode}_{self._plan.flush_groups[number]}"
        self._endings[label] = opcode
        if by_way_of is None or not (lines := self._defer(by_way_of)):
            return label
        self._stubs[f"{label}_from_{by_way_of}"] = [*lines, f"bra {label};"]
        return f"{label}_from_{by_way_of}"

    # The methods below write the code of loops. The first trip of a one-block loop is charged with the path that leads
    # through it, like any other block.

    def _hashes_fuel(self, loop: LoopPlan) -> bool:
        return loop.single_block and self._options.hashes_paths

    def _loop_entry(self, number: int) -> list[str]:
        """The code that runs once before a loop. It stands after the header's label, and trips return to a new one."""
        lines = [f"$__fuel_case_{number}:"] if number in self._indexed else []
        loop = self._plan.loops.get(number)
        if not loop or not _has_own_label(loop):
            return lines
        lines += counter.begin_hashing_fuel() if self._hashes_fuel(loop) else []
        if loop.checked_first:
            lines += slices.unless_within_slice(loop.checked_first, loop.trip_cost, _label(number, 1))
        lines += counter.begin_measuring(loop.measured_by, loop.trip_cost) if loop.measured_by else []
        return [*lines, f"{_label(number, 0)}:"]

    def _trip(self, number: int, copy: int) -> list[str]:
        """The code at the top of a block that may begin a trip: the mix of the path hash, and a test at the header."""
        lines = counter.mix() if number in self._plan.hash.mixing else []
        lines += counter.mix_in_fuel() if number in self._plan.hash.mixing_fuel else []
        loop = self._plan.loops.get(number)
        if loop and loop.test is Test.HEADER and loop.is_tested(copy) and self._plan.static_cost:
            lines += self._tests_in(number).test()
        return [*lines, *self._tests_in(number).count_free_trip()] if loop and loop.free else lines

    def _trip_end(self, number: int, copy: int) -> list[str]:
        """In a loop of one block, charge in advance for the next trips. `_last_trips` refunds those not made."""
        loop = self._plan.loops.get(number)
        return counter.add(_trips_added(loop, copy) * loop.trip_cost) if loop and loop.single_block else []

    def _last_trips(self, loop: LoopPlan, copy: int) -> list[str]:
        """On leaving a loop of one block, correct the counter to the trips that were really made."""
        if loop.measured_by and not copy:
            return [*counter.end_measuring(loop.measured_by, loop.trip_cost), *counter.add(-loop.trip_cost)]
        repeats = 0 if loop.checked_first else copy
        return counter.add((repeats - _trips_added(loop, copy)) * loop.trip_cost)

    def _keep(self, statements: Iterable[Statement]) -> None:
        self._text += (statement.source for statement in statements)

    def _add(self, lines: Sequence[str]) -> None:
        self._text.append(editing.inserted(self._calls.keeping_result(lines)))


def _trips_added(loop: LoopPlan, copy: int) -> int:
    """How many trips a copy of a one-block loop charges before its branch. Of unrolled copies, the last charges all."""
    if loop.measured_by and not copy:
        return 0
    return 1 if loop.checked_first else loop.copies if copy == loop.copies - 1 else 0


def _has_own_label(loop: LoopPlan) -> bool:
    return loop.single_block or loop.copies > 1 or loop.tests_latch


def _label(block: int, copy: int) -> str:
    return f"$__fuel_copy{copy}_{block}"


def _is_indexed(block: Block) -> bool:
    return block.transfer is not None and block.transfer.opcode == "brx"
