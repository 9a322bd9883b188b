"""Counted loops: those that add a fixed step to a register until it reaches a fixed bound.

The meter leaves such a loop untested, so this must hold for hostile code too. Whatever is in doubt is not counted.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from ptx_fuel.ptx.flow import Graph
from ptx_fuel.ptx.loops import Loop
from ptx_fuel.ptx.statements import Statement, is_identifier

_COMPARISON = re.compile(r"setp\.(lt|le|gt|ge|ne|eq)\.([sub])(32|64)")
_INTEGER = re.compile(r"-?(0|[1-9]\d{0,18})")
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
    steps_first: bool  # whether a trip's test sees that trip's step


class Registers:
    """The plain registers that a function declares at its top, which rules out %clock and parts of vectors."""

    def __init__(self, graph: Graph) -> None:
        self._names: set[str] = set()
        self._families: dict[str, int] = {}
        for statement in graph.blocks[0].statements:
            if statement.name == ".reg":
                for name, count in re.findall(r"(?<![\w.])([A-Za-z_$%][\w$]*)(?: < (\d{1,9}))?", _spaced(statement)):
                    if count:
                        self._families[name] = int(count)
                    else:
                        self._names.add(name)

    def __contains__(self, name: str) -> bool:
        family = name.rstrip("0123456789")
        number = name[len(family) :]
        return name in self._names or (_is_number(number) and int(number) < self._families.get(family, 0))


def counted(graph: Graph, loop: Loop, registers: Registers) -> Counted | None:
    """How an innermost, reducible loop without calls is counted, if it is."""
    if len(loop.latches) != 1:
        return None
    trip = _Trip(graph, loop, registers)
    members = set(loop.blocks)
    for number in trip.certain:
        block = graph.blocks[number]
        if block.transfer and block.transfer.opcode == "bra" and block.transfer.guard:
            stays_if_taken = block.targets[0] in members
            if stays_if_taken != (block.next in members):
                guard = block.transfer.guard
                stays_if = stays_if_taken != guard.startswith("!")
                for compare in trip.conditions(block.transfer, guard.lstrip("!"), stays_if):
                    if found := trip.count(compare, stays_if):
                        return found
    return None


class _Trip:
    """The instructions that run exactly once on every whole trip: those of the header and of the latch."""

    def __init__(self, graph: Graph, loop: Loop, registers: Registers) -> None:
        self.certain = list(dict.fromkeys([loop.header, *loop.latches]))
        self._registers = registers
        statements = [statement for number in loop.blocks for statement in graph.blocks[number].statements]
        self._writes = Counter(name for statement in statements for name in _written(statement))
        self._order = [statement for number in self.certain for statement in _unscoped(graph, number)]
        self._position = {id(statement): at for at, statement in enumerate(self._order)}
        self._definitions = {
            statement.operands[0]: statement
            for statement in self._order
            if statement.operands[1:2] == (",",) and not statement.guard and self._writes[statement.operands[0]] == 1
        }

    def conditions(self, user: Statement, predicate: str, value: bool) -> Iterator[Statement]:
        """Instructions that must give `value` for `predicate` to have it: both sides of an `and`, say."""
        pending, seen = [(user, predicate)], set()
        while pending:
            user, predicate = pending.pop()
            if predicate not in seen and (definition := self._before(predicate, user)):
                seen.add(predicate)
                if definition.name == ("and.pred" if value else "or.pred"):
                    pending += [(definition, side) for side in _sources(definition)]
                else:
                    yield definition

    def count(self, compare: Statement, stays_if: bool) -> Counted | None:
        form = _COMPARISON.fullmatch(compare.name)
        if not form or len(sides := _sources(compare)) != 2:
            return None
        relation, bits = form[1] if stays_if else _NEGATED[form[1]], int(form[3])
        for value, bound, holds in ((*sides, relation), (*reversed(sides), _MIRRORED[relation])):
            stepped = self._stepped(value, compare, bits)
            if stepped and holds != "eq" and self._is_fixed(bound):
                register, step, steps_first = stepped
                if holds != "ne" or (_is_number(step) and 0 < abs(int(step)) < 1 << 30):
                    return Counted(register, step, holds, bound, form[2] == "s", bits, steps_first)
        return None

    def _stepped(self, value: str, user: Statement, bits: int) -> tuple[str, str, bool] | None:
        """Follow `i += step`, or `next = i + step; i = next`, from either of its registers."""
        definition = self._definitions.get(value)
        if not definition or value not in self._registers:
            return None
        is_fresh = self._before(value, user) is not None
        if self._is_move(definition, bits):
            add = self._before(definition.operands[-1], definition)
            stepped = add and self._sum(add, bits)
            return (*stepped, is_fresh) if stepped and stepped[0] == value else None
        stepped = self._sum(definition, bits)
        if not stepped:
            return None
        if stepped[0] == value:
            return (*stepped, is_fresh)
        move = self._definitions.get(stepped[0])
        is_copied_back = move and self._is_move(move, bits) and self._before(move.operands[-1], move) is definition
        return (*stepped, True) if is_copied_back and is_fresh else None

    def _sum(self, add: Statement, bits: int) -> tuple[str, str] | None:
        sides = _sources(add)
        if add.name in (f"add.s{bits}", f"add.u{bits}") and len(sides) == 2:
            for register, step in (sides, sides[::-1]):
                if register in self._registers and self._writes[register] and self._is_fixed(step):
                    return register, step
        return None

    def _is_move(self, move: Statement, bits: int) -> bool:
        return move.name in (f"mov.b{bits}", f"mov.s{bits}", f"mov.u{bits}") and len(move.operands) == 3

    def _before(self, register: str, user: Statement) -> Statement | None:
        definition = self._definitions.get(register)
        is_earlier = definition and self._position[id(definition)] < self._position[id(user)]
        return definition if is_earlier and register in self._registers else None

    def _is_fixed(self, operand: str) -> bool:
        return _is_number(operand) or (operand in self._registers and not self._writes[operand])


def _is_number(operand: str) -> bool:
    return bool(_INTEGER.fullmatch(operand))


def _spaced(statement: Statement) -> str:
    return " ".join(statement.operands)


def _sources(statement: Statement) -> list[str]:
    return "".join(statement.operands).split(",")[1:]


def _unscoped(graph: Graph, number: int) -> Iterator[Statement]:
    """A block's statements outside inner braces, where a name could mean another register."""
    depth = 0
    for statement in graph.blocks[number].statements:
        depth += (statement.name == "{") - (statement.name == "}")
        if depth == 0:
            yield statement


def _written(statement: Statement) -> Iterator[str]:
    """The registers in the first operand, unless it is an address. ptxas reads %r01 as %r1, and so do we."""
    depth = 0
    for token in statement.operands:
        depth += (token in "{(") - (token in "})")
        if token == "[" or (token == "," and depth == 0):
            return
        if is_identifier(token):
            name = token.partition(".")[0]
            yield from {name, re.sub(r"(?<!\d)0+(?=\d+$)", "", name)}
