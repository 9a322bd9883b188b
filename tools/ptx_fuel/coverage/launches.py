"""Which statements of Triton's kernels ran, found from the arguments of each launch.

No count shows a `constexpr` branch that has no code, or a branch that the compiler has turned into a selection. So
this follows the kernel's source with the values that the host knows: the constants, the integers and the grid.
"""

from __future__ import annotations

import ast
import functools
import linecache
import operator
import os
import sys
from collections import ChainMap
from collections.abc import Callable, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ptx_fuel.coverage import statements
from ptx_fuel.coverage.statements import Block, Statement
from ptx_fuel.data.runfile import Context, Run

_Place = tuple[str, int]
_Scope = MutableMapping[str, Any]
_Arguments = tuple[tuple[str, Any], ...]
_DEEPEST_CALL = 8
# Of one test's launches of a kernel with the same constants, this many are followed with their integers too.
_MOST_FOLLOWED = 8
_END = ("", 0)  # Among the statements that surely run, this stands for the end of their block.
_UNKNOWN, _NOT_NONE = object(), object()
_OPERATIONS: dict[object, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    ast.Not: operator.not_,
    ast.USub: operator.neg,
    "min": min,
    "tl.cdiv": lambda a, b: -(-a // b),
}


class Launches:
    def __init__(self) -> None:
        self._is_watching = False
        # For each kernel, its symbol and its constants: the integers and the grid of a few launches.
        self._seen: dict[tuple[Any, str, _Arguments], set[tuple[_Arguments, tuple[int, ...]]]] = {}
        self._ran: set[_Place] = set()

    def watch(self) -> None:
        """Wrap Triton's launcher, once it is loaded. Its hooks tell neither the grid nor whether a launch was made."""
        if self._is_watching or "triton.runtime.jit" not in sys.modules:
            return
        self._is_watching, owner = True, sys.modules["triton.runtime.jit"].JITFunction

        def run(kernel: Any, /, *positional: Any, grid: Any, warmup: bool, **named: Any) -> Any:
            sizes = [grid]

            def noted(meta: Any) -> Any:
                sizes.append(grid(meta))
                return sizes[-1]

            compiled = original(kernel, *positional, grid=noted if callable(grid) else grid, warmup=warmup, **named)
            with suppress(Exception):  # The program must go on even if a constant cannot be hashed or compared.
                if not warmup and all(sizes[-1]):
                    given = dict(zip(kernel.arg_names, positional, strict=False)) | named
                    self._note(kernel, compiled.name, given, (*map(int, sizes[-1]), 1, 1)[:3])
            return compiled

        original, owner.run = owner.run, functools.wraps(owner.run)(run)

    def settle(self, work: Context) -> None:
        """`work` has the counts of the launches since the last call. They say which blocks threads entered."""
        seen, self._seen = self._seen, {}
        if work.problems or any(kernel.stopped for kernel in work.kernels):
            return
        launched = {kernel.name for kernel in work.kernels}  # A launch that a graph captured may never have run.
        walk = _Walk()
        for (kernel, name, constants), launches in seen.items():
            if len(launches) == _MOST_FOLLOWED:  # This stands for the launches that were not kept.
                walk.function(kernel, dict(constants))
            for integers, grid in launches:
                walk.function(kernel, arguments := dict(constants + integers))
                programs = {tuple(min(at, size - 1) for size in grid) for at in (0, 1, max(grid))}
                for program in programs if name in launched else ():
                    self._ran |= _Walk(program, grid).function(kernel, arguments)
        for file in work.files:
            self._ran.update(*(walk.implied.get((file.path, line), ()) for line in file.selected))

    def applied_to(self, run: Run) -> Run:
        lines = {file.path: set(file.selected) for file in run.files}
        for path, line in self._ran:
            lines.get(path, set()).add(line)
        return replace(run, files=[replace(file, selected=sorted(lines[file.path])) for file in run.files])

    def _note(self, kernel: Any, symbol: str, given: dict[str, Any], grid: tuple[int, ...]) -> None:
        constants, integers = [], []
        for parameter in kernel.params:
            value = given.get(parameter.name, parameter.default)
            constants.append((parameter.name, value if parameter.is_constexpr or value is None else _NOT_NONE))
            if _is_exact(value):
                integers.append((parameter.name, value))
        launches = self._seen.setdefault((kernel, symbol, tuple(constants)), set())
        if len(launches) < _MOST_FOLLOWED:
            launches.add((tuple(integers), grid))


class _Walk:
    """It follows one program of a grid or, with none given, what holds for every program."""

    def __init__(self, program: Sequence[int] = (), grid: Sequence[int] = ()) -> None:
        self._axes = {"program_id": program, "num_programs": grid}
        self._paths: list[str] = []  # of the functions that are being followed
        # For the first statement of a block: what runs with it, in each of the ways in which the walk came to it.
        self.implied: dict[_Place, set[_Place]] = {}

    def function(self, kernel: Any, arguments: dict[str, Any]) -> set[_Place]:
        """The statements that surely run when it is called."""
        code = kernel.fn.__code__
        body = _definitions(code.co_filename).get(code.co_firstlineno)
        if not body or len(self._paths) > _DEEPEST_CALL:
            return set()
        unknown = dict.fromkeys((*code.co_varnames, *code.co_cellvars, *code.co_freevars), _UNKNOWN)
        defaults = {each.name: each.default for each in kernel.params if each.has_default}
        self._paths.append(os.path.normpath(code.co_filename))
        sure = self._block(body, ChainMap(unknown | defaults | arguments, kernel.fn.__globals__))
        self._paths.pop()
        return sure - {_END}

    def _block(self, block: Block, scope: _Scope) -> set[_Place]:
        """The statements that surely run once the block is entered."""
        sure = {_END}
        for at, statement in enumerate(block):
            inner = self._calls(statement, scope) | self._statement(statement, scope)
            sure |= inner | {(self._paths[-1], statement.line)}
            if statement.may_return:
                rest = self._block(block[at + 1 :], scope)
                sure = sure - {_END} | (rest if _END in inner else set())
                break
        for first in ((self._paths[-1], each.line) for each in block[:1]):
            self.implied[first] = self.implied.get(first, sure) & sure
        return sure

    def _statement(self, statement: Statement, scope: _Scope) -> set[_Place]:
        """The statements inside it that surely run. `scope` is left with what is known after it."""
        node, sure, trips = statement.node, set[_Place](), list[dict[str, Any]]()
        forgotten = dict.fromkeys(statement.assigned, _UNKNOWN)
        match node:
            case ast.If(test) if (choice := self._known(ast.UnaryOp(ast.Not(), test), scope)) is not _UNKNOWN:
                return self._block(statement.orelse if choice else statement.body, scope)
            case ast.AnnAssign(ast.Name(name), annotation, ast.expr() as value) if statements.is_constexpr(annotation):
                forgotten[name] = self._known(value, scope)
            case ast.Assign([ast.Name(name)], value) if _is_exact(known := self._known(value, scope)):
                forgotten[name] = known
            case ast.While(test) if self._known(ast.UnaryOp(ast.Not(), test), scope) is False:
                trips = [{}]
            case ast.For(ast.Name(name), ast.Call(callee, bounds, named)) if ast.unparse(callee).endswith("range"):
                with suppress(Exception):
                    bounds = [*bounds, *(each.value for each in named if each.arg in ("arg2", "step"))]
                    values = range(*(self._value(each, scope) for each in bounds))
                    trips = [{name: values[0]}, forgotten | {name: values[-1]}]
        for trip in trips:
            sure |= self._block(statement.body, ChainMap(trip, scope)) - {_END}
            if statement.may_return:
                break
        for arm in (statement.body, statement.orelse):
            self._block(arm, ChainMap({} if isinstance(node, ast.If) else forgotten.copy(), scope))
        scope.update(forgotten)
        return sure

    def _calls(self, statement: Statement, scope: _Scope) -> set[_Place]:
        sure = set[_Place]()
        for call in statement.calls:
            callee = self._known(call.func, scope)
            if type(callee).__name__.endswith("JITFunction") and not callee.fn.__module__.startswith("triton."):
                given = dict(zip(callee.arg_names, call.args, strict=False))
                given |= {each.arg: each.value for each in call.keywords}
                arguments = {name: self._known(node, scope) for name, node in given.items()}
                if None in given or any(isinstance(each, ast.Starred) for each in call.args):
                    arguments = dict.fromkeys(callee.arg_names, _UNKNOWN)
                sure |= self.function(callee, arguments)
        return set() if statement.may_skip_calls else sure

    def _known(self, node: ast.expr, scope: _Scope) -> Any:
        with suppress(Exception):
            return self._value(node, scope)
        return scope.get(node.id, _UNKNOWN) if isinstance(node, ast.Name) else _UNKNOWN

    def _value(self, node: ast.expr, scope: _Scope) -> Any:
        """Raises an exception if only the GPU knows the value, or if it may work it out otherwise than Python."""
        value = functools.partial(self._value, scope=scope)
        match node:
            case ast.Constant(constant):
                return constant
            case ast.Name(name) if scope[name] is not _UNKNOWN and scope[name] is not _NOT_NONE:
                return _unwrapped(scope[name])
            case ast.Attribute(owner, name):
                return _unwrapped(getattr(value(owner), name))
            case ast.Tuple(items) | ast.List(items):
                return tuple(map(value, items))
            case ast.BoolOp(kind, [*first, last]):
                for operand in map(value, first):
                    if bool(operand) == isinstance(kind, ast.Or):
                        return operand
                return value(last)
            case ast.Compare(left, [ast.Is() | ast.IsNot() as kind], [ast.Constant(None)]):
                if (operand := self._known(left, scope)) is not _UNKNOWN:
                    return (operand is None) == isinstance(kind, ast.Is)
            case ast.Compare(left, [comparison], [right]):
                return _OPERATIONS[type(comparison)](value(left), value(right))
            case ast.UnaryOp(unary, right):
                return _OPERATIONS[type(unary)](value(right))
            case ast.BinOp(left, binary, right):
                return _exactly(type(binary), value(left), value(right))
            case ast.Call(ast.Attribute(attr=name), axis, named) if name in self._axes:
                return self._axes[name][value([*axis, *(each.value for each in named)][0])]
            case ast.Call(ast.Attribute(owner, "to"), [ast.Attribute(attr="int32" | "int64")]):
                return _exactly(ast.Add, value(owner), 0)
            case ast.Call(callee, operands, []):
                return _exactly(ast.unparse(callee), *map(value, operands))
        raise LookupError


def _is_exact(value: object) -> bool:
    """Triton's integers wrap at 32 bits, and its division of a negative one rounds otherwise than Python's."""
    return isinstance(value, int) and 0 <= value < 2**31


def _exactly(operation: object, *operands: Any) -> Any:
    result = _OPERATIONS[operation](*operands)
    if not all(map(_is_exact, (*operands, result))):
        raise OverflowError
    return result


def _unwrapped(value: Any) -> Any:
    return value.value if type(value).__name__ == "constexpr" else value


@functools.cache
def _definitions(path: str) -> dict[int, Block]:
    """Triton read the source through linecache too, so this is the text that it compiled."""
    return {function.start: function.body for function in statements.parse("".join(linecache.getlines(path)))}
