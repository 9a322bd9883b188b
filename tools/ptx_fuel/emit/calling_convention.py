"""Passes the fuel counter to device functions, and gets it back.

The counter and its companions go in as extra parameters before the function's own. A function can have only one result,
so that result is widened into an array of bytes which holds them too. ptxas keeps both in registers.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from ptx_fuel.analysis.calls import POINTER
from ptx_fuel.emit.options import Options
from ptx_fuel.ptx import editing, prototypes
from ptx_fuel.ptx.module import Function
from ptx_fuel.ptx.prototypes import Result
from ptx_fuel.ptx.statements import PtxError, Statement

_RESULT, _RETURNED = "__fuel_result", "__fuel_result_in"
_DESTINATION = re.compile(r"(?:@\S+ )?\S+ (\S+),")


def header(statement: Statement, options: Options) -> Statement:
    """Add the meter's parameters and the widened result to a function's header, or to a `.callprototype`."""
    result = prototypes.result(statement)
    is_prototype = statement.name == ".callprototype"
    parameters = [f".param .b32 {'_' if is_prototype else _incoming(register)}" for register in options.arguments]
    widened, _ = _widened("_" if is_prototype else _result_name(result), result, options)
    return editing.with_result_and_arguments(statement, widened, parameters)


class CallEditor:
    """Edits the calls in one function's body, and writes that function's own side of the convention."""

    def __init__(self, function: Function, options: Options, *, is_small: bool) -> None:
        self._function, self._options, self._calls, self._is_small = function, options, options.calls, is_small
        self._prototypes = options.prototypes.of_calls(function)
        self._parameters = {token for each in function.body if each.name == ".param" for token in each.operands}
        self._replaced: set[str] = set()

    def receive(self) -> list[str]:
        """The lines with which a function that shares its caller's counter loads the extra parameters."""
        result = prototypes.result(self._function.header)
        for statement in self._function.body:
            if statement.name in (".param", ".reg") and result.name in statement.operands:
                raise PtxError(statement.line, f"{self._function.name} hides its result, {result.name}", "rename one")
        lines = [f".reg .{result.type} {result.name};"] if result.is_register else []
        return [*lines, *(f"ld.param.b32 {register}, [{_incoming(register)}];" for register in self._options.arguments)]

    def give_back(self) -> list[str]:
        """The lines that complete the widened result, before a `ret`."""
        result = prototypes.result(self._function.header)
        lines = [f"st.param.{result.type} [{_RESULT}], {result.name};"] if result.is_register else []
        return lines if self._is_small else [*lines, *self._stores.values()]

    def keeping_result(self, lines: Iterable[str]) -> Iterator[str]:
        """Yield the meter's lines. In a small function, each change of its counter is also stored in its result.

        ptxas then keeps the counter in one register across the call. One store at the end would cost two moves a call.
        """
        for line in lines:
            yield line
            if self._is_small and (written := _DESTINATION.match(line)) and written[1] in self._stores:
                yield self._stores[written[1]]

    @cached_property
    def _stores(self) -> dict[str, str]:
        """For each register that is given back, the line that stores it in the widened result."""
        result = prototypes.result(self._function.header)
        _, places = _widened(_result_name(result), result, self._options)
        return {register: f"st.param.b32 [{address}], {register};" for register, address in places}

    def sources(self, statements: Sequence[Statement]) -> Iterator[str]:
        """Yield the text of a block's statements, with each call of a sharing function rewritten."""
        for at, statement in enumerate(statements):
            if statement.opcode == "call" and self._calls.callee(statement) in self._calls.sharing:
                yield from self._call(statement, statements[at + 1 :])
                return
            if statement.name == ".callprototype" and POINTER in self._calls.sharing:
                statement = header(statement, self._options)
            elif statement.name == ".param" or statement.opcode == "call":
                self._replaced.difference_update(statement.operands)
            elif statement.name.startswith("ld.param") and not self._replaced.isdisjoint(statement.operands):
                problem = f"{self._function.name} loads a call's result, but not straight after the call"
                raise PtxError(statement.line, problem, "move the load up, as the PTX manual asks")
            yield statement.source

    def _call(self, call: Statement, following: Sequence[Statement]) -> Iterator[str]:
        """Rewrite one call in a scope of its own. `following` is the rest of its block, which loads the result."""
        if id(call) not in self._prototypes:
            raise PtxError(call.line, f"{self._function.name} calls through a pointer without a prototype")
        result = prototypes.result(self._prototypes[id(call)])
        destination = "".join(call.operands[prototypes.result_tokens(call)]).strip("(),")
        declaration, places = _widened(_RETURNED, result, self._options)
        opening, closing = ["{", f"{declaration};"], [f"ld.param.b32 {name}, [{at}];" for name, at in places]
        # Only the loads of this call's result move into its scope. Any others must run even if a predicate skips the
        # call.
        loads: Sequence[Statement] = ()
        if destination in self._parameters:
            self._replaced.add(destination)
            count = max((at for at, each in enumerate(following, 1) if destination in each.operands), default=0)
            loads = following[:count]
        elif destination:
            closing.append(f"ld.param.{result.type} {destination}, [{_RETURNED}];")
        if call.guard:  # A load of a call's result cannot be predicated, so a branch skips the call and the loads.
            opening.append(f"@{editing.negated(call.guard)} bra $__fuel_not_called;")
            closing.append("$__fuel_not_called:")
        yield editing.inserted(opening)
        yield editing.with_result_and_arguments(call._replace(guard=""), _RETURNED, self._options.arguments).source
        yield from (editing.with_renamed(load, destination, _RETURNED).source for load in loads)
        yield editing.inserted([*closing, "}"])
        yield from self.sources(following[len(loads) :])


def _incoming(register: str) -> str:
    return f"{register[1:]}_in"


def _result_name(result: Result) -> str:
    """The widened result keeps its name if it can, so that the function's own stores to it stand."""
    return _RESULT if result.is_register or not result.name else result.name


def _widened(name: str, result: Result, options: Options) -> tuple[str, list[tuple[str, str]]]:
    """The declaration of a widened result called `name`, and each register that is given back with its address there.

    Those begin at the first multiple of 4 after the original result.
    """
    start, alignment = result.size + -result.size % 4, max(result.alignment, 4)
    size = start + 4 * len(options.results)
    places = [(register, f"{name}+{start + 4 * number}") for number, register in enumerate(options.results)]
    return f".param .align {alignment} .b8 {name}[{size + -size % alignment}]", places
