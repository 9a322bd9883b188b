"""A function's text with the meter woven in. Its own statements stay as written, but for some branches and calls."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from ptx_fuel.analysis.plan import Plan
from ptx_fuel.emit import counter, counting, flush
from ptx_fuel.emit.calling_convention import Lender
from ptx_fuel.emit.counting import Account, Role
from ptx_fuel.emit.registers import DECLARATIONS
from ptx_fuel.ptx import editing
from ptx_fuel.ptx.flow import Block, Edge
from ptx_fuel.ptx.loops import reachable
from ptx_fuel.ptx.signatures import Signatures
from ptx_fuel.ptx.statements import Kind, Statement


def weave(plan: Plan, books: Account, known: Signatures) -> str:
    """The metered body."""
    return _Weaver(plan, books, known).body()


class _Weaver:
    def __init__(self, plan: Plan, books: Account, known: Signatures) -> None:
        self._plan, self._books = plan, books
        self._lender = Lender(plan.function, books, plan.calls, known)
        self._blocks = plan.graph.blocks
        self._reachable = reachable([0], plan.graph.successors.__getitem__)
        self._text: list[str] = []
        self._numbers = itertools.count()
        self._header_of = {block: header for header, loop in plan.loops.items() for block in loop.blocks}
        self._indexed = {target for block in self._blocks if _is_indexed(block) for target in block.targets}
        self._endings: dict[str, str] = {}  # by label, the instruction that each finishes with

    def body(self) -> str:
        *blocks, closing = self._blocks
        for number in range(len(blocks)):
            self._block(number, 0)
        self._add([*self._arrival(len(blocks)), *self._leaving(len(blocks), "ret", "")])
        for loop in self._plan.loops.values():
            for copy in range(1, loop.copies):
                for number in sorted(loop.blocks):
                    self._block(number, copy)
        for label, opcode in self._endings.items():
            pay = self._books.pay() if self._plan.role is Role.ROOT else []
            self._add([f"{label}:", *pay, *flush.settle(label, self._plan.forecast), f"{opcode};"])
        self._keep(closing.statements)
        return "".join(self._text)

    def _block(self, number: int, copy: int) -> None:
        block = self._blocks[number]
        statements = block.statements[:-1] if block.transfer else block.statements
        labels, pragmas, rest = editing.opening(statements)
        if copy:
            self._add([f"{_label(number, copy)}:"])
            rest = [statement for statement in rest if statement.kind is not Kind.LABEL]
        else:
            self._keep(labels)
            self._add(self._loop_entry(number))
        self._keep(pragmas)
        self._add([*self._arrival(number), *self._trip(number, copy), *self._before_call(block)])
        self._text += self._lender.sources(rest)
        self._add(self._entry() if number == 0 else self._after_call(block))
        if block.transfer:
            self._transfer(number, copy, block.transfer)
        if block.next is not None:
            self._fall_through(number, copy, block.next)

    def _entry(self) -> list[str]:
        """A function that calls may recurse, so it tests the limit as a loop's header does."""
        plan, books = self._plan, self._books
        if plan.role is Role.THREADED:
            lines = [*self._lender.receive(), *counting.stir(), *counting.charged(plan.charges.entry, plan.seed & ~1)]
            if plan.makes_calls:
                lines += [*books.test_stack(), *books.test(self._fresh()), *books.test_idle(self._fresh())]
        else:
            lines = books.open(plan.seed, plan.charges.entry, calls=plan.makes_calls, tests=plan.tests)
            if plan.makes_calls and plan.role is Role.ROOT:  # its callers' debts are out of its sight
                lines += [*books.pay(), *books.test_idle(self._fresh(), batch=1)]
        return [*DECLARATIONS, *lines]

    # Edges. One that is the only way into its block is charged there, and any other as it is taken.

    def _is_charged_on_arrival(self, block: int) -> bool:
        return len(self._plan.graph.predecessors[block]) == 1 and block not in self._plan.bare_returns

    def _arrival(self, block: int) -> list[str]:
        sources = self._plan.graph.predecessors[block]
        return self._charge((sources[0], block)) if self._is_charged_on_arrival(block) else []

    def _departure(self, edge: Edge, guard: str = "") -> list[str]:
        return [] if self._is_charged_on_arrival(edge[1]) else self._charge(edge, guard)

    def _charge(self, edge: Edge, guard: str = "") -> list[str]:
        charge = self._plan.charges.edges.get(edge)
        return [] if charge is None else counting.charged(charge, self._plan.marks.get(edge), guard)

    def _diverted(self, source: int, target: int, copy: int) -> str | None:
        """Where an edge now goes, if not to its block as written."""
        if target in self._plan.bare_returns and source in self._reachable:
            return self._ending(source, "exit")
        header = self._header_of.get(source)
        if header is None or target not in (loop := self._plan.loops[header]).blocks:
            return None
        if target == header:
            return _label(header, loop.after(copy)) if loop.timed or loop.copies > 1 else None
        return _label(target, copy) if copy else None

    def _transfer(self, number: int, copy: int, transfer: Statement) -> None:
        block = self._blocks[number]
        if transfer.opcode == "bra":
            self._add(self._departure((number, block.targets[0]), transfer.guard))
            label = self._diverted(number, block.targets[0], copy)
            self._keep([editing.with_last_operand(transfer, label) if label else transfer])
        elif transfer.opcode == "brx":
            self._indexed_branch(number, transfer)
        elif transfer.opcode == "trap":
            self._keep([transfer])
        else:
            self._text.append(transfer.lead + "\n\t".join(self._leaving(number, transfer.opcode, transfer.guard)))

    def _indexed_branch(self, number: int, branch: Statement) -> None:
        """Each case goes by way of a stub that charges its edge."""
        block, table = self._blocks[number], self._fresh()
        self._add([f"{table}: .branchtargets {', '.join(f'{table}_{target}' for target in block.targets)};"])
        self._keep([editing.with_last_operand(branch, table)])
        self._add([f"bra {table}_next;"] if branch.guard else [])
        for target in dict.fromkeys(block.targets):
            label = self._diverted(number, target, 0) or f"$__fuel_case_{target}"
            self._add([f"{table}_{target}:", *self._departure((number, target)), f"bra {label};"])
        self._add([f"{table}_next:"] if branch.guard else [])

    def _fall_through(self, number: int, copy: int, target: int) -> None:
        header = self._header_of.get(number)
        loop = None if header is None else self._plan.loops[header]
        if loop and target not in loop.blocks:
            if copy:
                self._add([f"bra $__fuel_out_{number};"])
                return
            self._add([f"$__fuel_out_{number}:"] if loop.copies > 1 else [])
            self._add(counting.stop_timing() if loop.timed else [])
        label = self._diverted(number, target, copy)
        self._add([*self._departure((number, target)), *([f"bra {label};"] if label else [])])

    def _leaving(self, number: int, opcode: str, guard: str) -> list[str]:
        prefix = f"@{guard} " if guard else ""
        if opcode == "ret" and self._plan.role is Role.THREADED:
            return [*self._lender.give_back(), f"{prefix}ret;"]
        if number in self._plan.bare_returns or number not in self._reachable:  # nothing leads here now
            return [f"{prefix}{opcode};"]
        return [f"{prefix}bra {self._ending(number, 'exit' if self._plan.role is Role.KERNEL else opcode)};"]

    def _ending(self, number: int, opcode: str) -> str:
        label = f"$__fuel_{opcode}_{self._plan.endings[number]}"
        self._endings[label] = opcode
        return label

    # Loops.

    def _loop_entry(self, number: int) -> list[str]:
        """What runs once, between the header's own label and the one that the loop now goes back to."""
        lines = [f"$__fuel_case_{number}:"] if number in self._indexed else []
        loop = self._plan.loops.get(number)
        if not loop or not (loop.timed or loop.copies > 1):
            return lines
        lines += counting.start_timing(loop.trip_cost) if loop.timed else []
        lines += counter.unless_within_slice(loop.counted, loop.trip_cost, _label(number, 1)) if loop.counted else []
        return [*lines, f"{_label(number, 0)}:"]

    def _trip(self, number: int, copy: int) -> list[str]:
        loop = self._plan.loops.get(number)
        if not loop:
            return []
        lines = [counter.add(loop.trip_cost)] if loop.timed else counting.stir()
        lines += self._books.test(self._fresh(), timed=loop.timed) if copy == loop.tested else []
        return [*lines, *self._books.test_idle(self._fresh())] if loop.free else lines

    # Calls.

    def _before_call(self, block: Block) -> list[str]:
        """A callee that may end the thread, and knows nothing of this account, finds it settled."""
        call, calls = block.call, self._plan.calls
        if call and not self._lender.is_threaded(call) and calls.callee(call) in calls.exiting:
            return [*self._books.pay(), *flush.settle(self._fresh())]
        return []

    def _after_call(self, block: Block) -> list[str]:
        call = block.call
        return self._books.test(self._fresh()) if call and self._lender.is_threaded(call) else []

    # The text.

    def _keep(self, statements: Iterable[Statement]) -> None:
        self._text += (statement.source for statement in statements)

    def _add(self, lines: Sequence[str]) -> None:
        self._text.append(editing.inserted(lines))

    def _fresh(self) -> str:
        return f"$__fuel_{next(self._numbers)}"


def _label(block: int, copy: int) -> str:
    return f"$__fuel_copy{copy}_{block}"


def _is_indexed(block: Block) -> bool:
    return block.transfer is not None and block.transfer.opcode == "brx"
