"""Finds loops that are sure to end: those that step a register to a fixed bound, or shift one down to zero.

The meter may leave such a loop untested, so the result must hold for hostile code too. A loop that is in any doubt is
not reported.
"""

from __future__ import annotations

import operator
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ptx_fuel.ptx.directives import is_identifier
from ptx_fuel.ptx.flow import Graph
from ptx_fuel.ptx.loops import Loop
from ptx_fuel.ptx.statements import Statement

_COMPARISON = re.compile(r"setp\.(lt|le|gt|ge|ne|eq)\.([sub])(32|64)")
_INTEGER = re.compile(r"-?(0|[1-9]\d{0,18})")
_LEADING_ZEROS = re.compile(r"0(?<!\d0)0*(?=\d+$)")
# The search for the first value of a loop's register goes back through this many blocks.
_BLOCKS_SEARCHED = 4
_NEGATED = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "ne": "eq", "eq": "ne"}
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "ne": "ne", "eq": "eq"}


@dataclass(frozen=True)
class Counted:
    """The loop goes on while `register relation bound`. The step and the bound are registers or decimal numbers."""

    register: str
    step: str
    relation: str
    bound: str
    signed: bool
    bits: int
    steps_first: bool  # The test of a trip sees the register after that trip's step.


class Registers:
    """The names of the scalar registers that a function declares at its top.

    Any other name, such as %clock or a part of a vector, might change without an instruction that writes it.
    """

    def __init__(self, graph: Graph) -> None:
        declared = " ".join(" ".join(each.operands) for each in graph.blocks[0].statements if each.name == ".reg")
        # A declaration such as `%r<8>` gives a family its size. Any other name has none.
        self._sizes = dict(re.findall(r"(?<![\w.])([A-Za-z_$%][\w$]*)(?: < (\d{1,9}))?", declared))

    def __contains__(self, name: str) -> bool:
        family = name.rstrip("0123456789")
        number = name[len(family) :]
        return self._sizes.get(name) == "" or (is_number(number) and int(number) < int(self._sizes.get(family) or 0))


def counted(trip: Trip) -> Counted | None:
    """Describe the loop's induction register, if it has one."""
    for test in trip.tests():
        stepped = trip.stepped(test, trip.sum)
        if stepped and test.relation != "eq":
            register, step, steps_first = stepped
            if test.relation != "ne" or (is_number(step) and 0 < abs(int(step)) < 1 << 30):
                return Counted(register, step, test.relation, test.bound, test.signed, test.bits, steps_first)
    return None


def most_trips(trip: Trip) -> int | None:
    """An upper bound on the loop's trips, if its text alone gives one."""
    for test in (test for test in trip.tests() if is_number(test.bound)):
        if shifted := trip.stepped(test, trip.shift):
            # Repeated shifts to the right end at 0, or at -1 if they keep the sign. The bound allows for a test that
            # sees the value of the trip before.
            origin = trip.origin(shifted[0], test.bits)
            if not test.holds(0) and (shifted[1] != "s" or not test.holds(-1) or _is_non_negative(origin, test.bits)):
                return test.bits + 2
        elif (stepped := trip.stepped(test, trip.sum)) and is_number(stepped[1]) and (step := int(stepped[1])):
            start = _number_set(trip.origin(stepped[0], test.bits), test.bits)
            if start is not None:
                first = start + step * stepped[2]
                steps = abs((int(test.bound) - first) // step)
                # The loop ends no later than any trip whose test fails, even if the register wraps first.
                if failing := [at for at in (0, steps, steps + 1) if not test.holds(first + at * step)]:
                    return failing[0] + 1
    return None


def _number_set(origin: Statement | None, bits: int) -> int | None:
    return int(value) if origin and _is_move(origin, bits) and is_number(value := _sources(origin)[0]) else None


def _is_non_negative(origin: Statement | None, bits: int) -> bool:
    if origin and origin.name in (f"shr.u{bits}", f"shr.b{bits}"):
        return is_number(_sources(origin)[-1]) and 0 < int(_sources(origin)[-1]) < bits
    number = _number_set(origin, bits)
    return number is not None and 0 <= number < 1 << bits - 1


class _Test(NamedTuple):
    """A condition of a loop: it goes on only while `value relation bound` holds, and the bound never changes."""

    compare: Statement
    value: str
    relation: str
    bound: str
    signed: bool
    bits: int

    def holds(self, value: int) -> bool:
        offset = 1 << self.bits - 1 if self.signed else 0
        left, right = ((number + offset) % (1 << self.bits) for number in (value, int(self.bound)))
        return bool(getattr(operator, self.relation)(left, right))


class Trip:
    """The instructions that run exactly once on every whole trip of a loop: those of its header and its only latch.

    The loop must be innermost and reducible, and make no call.
    """

    def __init__(self, graph: Graph, loop: Loop, registers: Registers) -> None:
        self._graph, self._loop, self._registers = graph, loop, registers
        self._certain = list(dict.fromkeys([loop.header, *loop.latches])) if len(loop.latches) == 1 else []
        statements = [statement for number in loop.blocks for statement in graph.blocks[number].statements]
        self._writes = Counter(name for statement in statements for name in written(statement))
        self._order = [statement for number in self._certain for statement in _unscoped(graph, number)]
        self._position = {id(statement): at for at, statement in enumerate(self._order)}
        self._definitions = {
            statement.operands[0]: statement
            for statement in self._order
            if statement.operands[1:2] == (",",) and not statement.guard and self._writes[statement.operands[0]] == 1
        }

    def tests(self) -> Iterator[_Test]:
        for number in self._certain:
            block = self._graph.blocks[number]
            if block.transfer and block.transfer.opcode == "bra" and (guard := block.transfer.guard):
                stays_if_taken = block.targets[0] in self._loop.blocks
                if stays_if_taken != (block.next in self._loop.blocks):
                    stays_if = stays_if_taken != guard.startswith("!")
                    for compare in self._conditions(block.transfer, guard.lstrip("!"), stays_if):
                        yield from self._readings(compare, stays_if)

    def _conditions(self, user: Statement, predicate: str, value: bool) -> Iterator[Statement]:
        """The instructions that must give `value` for `predicate` to have it, such as both sides of an `and`."""
        pending, seen = [(user, predicate)], set()
        while pending:
            user, predicate = pending.pop()
            if predicate not in seen and (definition := self._before(predicate, user)):
                seen.add(predicate)
                if definition.name == ("and.pred" if value else "or.pred"):
                    pending += [(definition, side) for side in _sources(definition)]
                else:
                    yield definition

    def _readings(self, compare: Statement, stays_if: bool) -> Iterator[_Test]:
        """Yield the tests that a `setp` amounts to, taking each of its sides in turn as the bound."""
        form = _COMPARISON.fullmatch(compare.name)
        if form and len(sides := _sources(compare)) == 2:
            relation = form[1] if stays_if else _NEGATED[form[1]]
            for value, bound, holds in ((*sides, relation), (*reversed(sides), _MIRRORED[relation])):
                if self._is_fixed(bound):
                    yield _Test(compare, value, holds, bound, form[2] == "s", int(form[3]))

    def stepped(
        self, test: _Test, step_of: Callable[[Statement, int], tuple[str, str] | None]
    ) -> tuple[str, str, bool] | None:
        """Check that the tested value changes as `i = f(i)`, or as `next = f(i); i = next`, on every trip.

        `step_of` recognises f. The result is the register i, what `step_of` says of the step, and whether the test of a
        trip sees the value after that trip's step.
        """
        value, bits = test.value, test.bits
        definition = self._definitions.get(value)
        if not definition or value not in self._registers:
            return None
        is_fresh = self._before(value, test.compare) is not None
        if _is_move(definition, bits):
            change = self._before(_sources(definition)[0], definition)
            stepped = change and step_of(change, bits)
            return (*stepped, is_fresh) if stepped and stepped[0] == value else None
        stepped = step_of(definition, bits)
        if not stepped:
            return None
        if stepped[0] == value:
            return (*stepped, is_fresh)
        move = self._definitions.get(stepped[0])
        is_copied_back = move and _is_move(move, bits) and self._before(_sources(move)[0], move) is definition
        return (*stepped, True) if is_copied_back and is_fresh else None

    def sum(self, add: Statement, bits: int) -> tuple[str, str] | None:
        """If the instruction adds a fixed step to a register, return the register and the step."""
        sides = _sources(add)
        if add.name in (f"add.s{bits}", f"add.u{bits}") and len(sides) == 2:
            for register, step in (sides, sides[::-1]):
                if register in self._registers and self._writes[register] and self._is_fixed(step):
                    return register, step
        return None

    def shift(self, shift: Statement, bits: int) -> tuple[str, str] | None:
        """If the instruction shifts a register to the right, return the register and the letter of the type."""
        sides = _sources(shift)
        is_shift = shift.name in (f"shr.b{bits}", f"shr.s{bits}", f"shr.u{bits}") and len(sides) == 2
        if is_shift and sides[0] in self._registers and is_number(sides[1]) and 0 < int(sides[1]) < bits:
            return sides[0], shift.name[4]
        return None

    def origin(self, register: str, bits: int) -> Statement | None:
        """The instruction that gives `register` its value on entry, looking through copies. None if unsure."""
        graph, loop = self._graph, self._loop
        entries = [block for block in graph.predecessors[loop.header] if block not in loop.latches]
        for _ in range(_BLOCKS_SEARCHED):
            if len(entries) != 1 or graph.blocks[entries[0]].depth != 1:
                break
            unscoped = set(map(id, _unscoped(graph, entries[0])))
            for statement in reversed(graph.blocks[entries[0]].instructions):
                if register in written(statement):
                    if statement.guard or id(statement) not in unscoped or statement.operands[:2] != (register, ","):
                        return None
                    if not _is_move(statement, bits) or _sources(statement)[0] not in self._registers:
                        return statement
                    register = statement.operands[-1]
            entries = graph.predecessors[entries[0]]
        return None

    def _before(self, register: str, user: Statement) -> Statement | None:
        """The loop's only write of `register`, if it comes before `user` on every trip."""
        definition = self._definitions.get(register)
        is_earlier = definition and self._position[id(definition)] < self._position[id(user)]
        return definition if is_earlier and register in self._registers else None

    def _is_fixed(self, operand: str) -> bool:
        return is_number(operand) or (operand in self._registers and not self._writes[operand])


def is_number(operand: str) -> bool:
    return bool(_INTEGER.fullmatch(operand))


def _is_move(move: Statement, bits: int) -> bool:
    return move.name in (f"mov.b{bits}", f"mov.s{bits}", f"mov.u{bits}") and len(_sources(move)) == 1


def _sources(statement: Statement) -> list[str]:
    return "".join(statement.operands).split(",")[1:]


def _unscoped(graph: Graph, number: int) -> Iterator[Statement]:
    """A block's statements outside inner braces, where a name could mean another register."""
    depth = 0
    for statement in graph.blocks[number].statements:
        depth += (statement.name == "{") - (statement.name == "}")
        if depth == 0:
            yield statement


def written(statement: Statement) -> Iterator[str]:
    """The registers that an instruction may write: those of its first operand, unless that is an address.

    ptxas reads %r01 as %r1, so both spellings are given.
    """
    depth = 0
    for token in statement.operands:
        depth += (token in "{(") - (token in "})")
        if token == "[" or (token == "," and depth == 0):
            return
        if is_identifier(token):
            name = token.partition(".")[0]
            yield from {name, _LEADING_ZEROS.sub("", name)}
