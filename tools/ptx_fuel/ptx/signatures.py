"""What functions return, and so what each call gets back."""

from __future__ import annotations

import itertools
import re
from typing import NamedTuple

from ptx_fuel.ptx.module import Function, Module, name_position
from ptx_fuel.ptx.statements import PtxError, Statement

_RESULT = re.compile(r"\.(param|reg) (?:\.align ([1-9]\d{0,3}) )?\.([a-z]+(8|16|32|64|128)) (\S+)(?: \[ (\d{1,9}) \])?")


class Result(NamedTuple):
    name: str = ""
    type: str = ""
    size: int = 0
    alignment: int = 1
    is_register: bool = False


def result_tokens(statement: Statement) -> slice:
    """The operands of a header, a prototype or a call that hold its result, parentheses and all. It may be empty."""
    end = name_position(statement)
    before = statement.operands[:end]
    return slice(before.index("(") if "(" in before else end, end)


def result(signature: Statement) -> Result:
    """Of a header or a prototype."""
    declared = " ".join(signature.operands[result_tokens(signature)][1:-1])
    if not declared:
        return Result()
    found = _RESULT.fullmatch(declared)
    if not found:
        raise PtxError(signature.line, f"the result ({declared}) cannot be metered", "return one scalar or one array")
    space, alignment, kind, bits, name, length = found.groups()
    size = int(bits) // 8
    return Result(name, kind, size * int(length or 1), int(alignment or size), space == "reg")


class Signatures:
    def __init__(self, module: Module) -> None:
        self._known = {item.name: item.header for item in module.items if isinstance(item, Function)}
        for directive in module.directives():
            if "=" in directive.operands:  # perhaps a table of functions
                self._learn(directive.operands[name_position(directive)], directive)

    def of_calls(self, function: Function) -> dict[int, Statement]:
        """For each call in the body, by its `id`: the header or the prototype that it follows, if there is one."""
        found = {}
        for previous, statement in itertools.pairwise(function.body):
            if statement.name == ".callprototype":
                self._known[previous.name] = statement
            elif statement.name == ".calltargets":
                self._learn(previous.name, statement)
            elif statement.opcode == "call":
                names = (statement.operands[name_position(statement)], statement.operands[-1])
                if signature := self._known.get(names[0]) or self._known.get(names[1]):
                    found[id(statement)] = signature
        return found

    def _learn(self, name: str, listing: Statement) -> None:
        if signature := next(filter(None, map(self._known.get, listing.operands)), None):
            self._known[name] = signature
