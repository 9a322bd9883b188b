"""The `@triton.jit` functions of a Python source, as trees of the statements that coverage counts."""

from __future__ import annotations

import ast
import builtins
import warnings
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from typing import NamedTuple

from ptx_fuel.data.runfile import SourceFile

_COMPILE_TIME_ATTRIBUTES = ("dtype", "shape", "type")


class Statement:
    """All but `may_return` and `assigned` describe the statement without those inside it.

    They are worked out when asked for, since a run compiles few of a library's kernels.
    """

    def __init__(self, node: ast.stmt, function: ast.FunctionDef) -> None:
        self.node, self.line, self._function = node, node.lineno, function
        self.body: Block = _block(getattr(node, "body", []), function)
        self.orelse: Block = _block(getattr(node, "orelse", []), function)

    @cached_property
    def span(self) -> range:
        return range(self.line, max([self.line, *(getattr(each, "end_lineno", 0) for each in self._own)]) + 1)

    @cached_property
    def calls(self) -> list[ast.Call]:
        return [each for each in self._own if isinstance(each, ast.Call)]

    @cached_property
    def callees(self) -> set[str]:
        """The functions that it calls by a plain name, but for those built into Python."""
        return {call.func.id for call in self.calls if isinstance(call.func, ast.Name)} - vars(builtins).keys()

    @cached_property
    def may_skip_calls(self) -> bool:
        return any(isinstance(each, ast.IfExp | ast.BoolOp | ast.ListComp) for each in self._own)

    @cached_property
    def assigned(self) -> set[str]:
        return variables(self.node, ast.Store)

    @cached_property
    def names(self) -> set[str]:
        """Those of variables and attributes."""
        return {getattr(each, "id", None) or getattr(each, "attr", "") for each in self._own}

    @cached_property
    def is_runtime(self) -> bool:
        """Whether it has a condition that may be unknown when the kernel is compiled."""
        condition = getattr(self.node, "test", None) or getattr(self.node, "iter", None)
        return bool(self.body and condition and _is_runtime(condition, _runtime_variables(self._function)))

    @cached_property
    def writes(self) -> bool:
        return any(getattr(call.func, "attr", "").startswith(("store", "atomic_")) for call in self.calls)

    @cached_property
    def may_return(self) -> bool:
        return isinstance(self.node, ast.Return) or any(each.may_return for each in (*self.body, *self.orelse))

    @cached_property
    def _own(self) -> list[ast.AST]:
        children = (each for each in ast.iter_child_nodes(self.node) if not isinstance(each, ast.stmt))
        return [each for child in children for each in ast.walk(child)]


Block = Sequence[Statement]


class Jitted(NamedTuple):
    name: str
    start: int  # the line of its first decorator, where Python says that it begins
    span: range  # from the `def`
    body: Block


def of(file: SourceFile) -> list[Jitted]:
    return parse(file.text if file.text and file.path.endswith(".py") else "")


@cache
def parse(text: str) -> list[Jitted]:
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = _outside_expressions(ast.parse(text)) if "jit" in text else []
    except (SyntaxError, ValueError, RecursionError):
        nodes = []
    packages = {"triton", "gluon", "runtime"}
    packages |= {each.asname or "" for each in nodes if isinstance(each, ast.alias) and each.name == "triton"}
    spellings = {f"{package}.jit" for package in packages} | {"triton.runtime.jit"}
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and str(node.module).rpartition(".")[2] in {*packages, "jit"}:
            spellings |= {each.asname or "jit" for each in node.names if each.name == "jit"}
    functions = [
        Jitted(
            node.name,
            node.decorator_list[0].lineno,
            range(node.lineno, (node.end_lineno or 0) + 1),
            _block(node.body, node),
        )
        for node in nodes
        if isinstance(node, ast.FunctionDef)
        and any(ast.unparse(getattr(each, "func", each)) in spellings for each in node.decorator_list)
    ]
    return sorted(functions, key=lambda function: function.start)


def within(block: Iterable[Statement]) -> Iterator[Statement]:
    """The statements, and those inside them."""
    for statement in block:
        yield statement
        yield from within([*statement.body, *statement.orelse])


def variables(node: ast.AST, use: type[ast.expr_context] = ast.expr_context) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, use)}


def is_constexpr(annotation: ast.expr | None) -> bool:
    return annotation is not None and "constexpr" in ast.unparse(annotation)


def _outside_expressions(tree: ast.AST) -> list[ast.AST]:
    """Imports and definitions are among these, and the expressions are most of a file."""
    nodes = [tree]
    for node in nodes:
        nodes += (each for each in ast.iter_child_nodes(node) if not isinstance(each, ast.expr))
    return nodes


def _block(nodes: list[ast.stmt], function: ast.FunctionDef) -> Block:
    """As for coverage.py, a docstring or another lone constant is no statement."""
    counted = (node for node in nodes if not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)))
    return [Statement(node, function) for node in counted]


@cache
def _runtime_variables(function: ast.FunctionDef) -> set[str]:
    nodes = list(ast.walk(function))
    declared = [(node.arg, node.annotation) for node in nodes if isinstance(node, ast.arg)]
    declared += [(ast.unparse(node.target), node.annotation) for node in nodes if isinstance(node, ast.AnnAssign)]
    constant = {name for name, annotation in declared if is_constexpr(annotation)}
    return (variables(function, ast.Store) | {name for name, _ in declared}) - constant


def _is_runtime(node: ast.AST, runtime: set[str]) -> bool:
    match node:
        case ast.Name(name):
            return name in runtime
        case ast.Attribute(attr=name) if name in _COMPILE_TIME_ATTRIBUTES:
            return False
        case ast.Compare(ops=[ast.Is() | ast.IsNot()]) | ast.Call(ast.Attribute(attr="static_range")):
            return False
        case ast.Call(ast.Attribute(attr="program_id" | "num_programs")):
            return True
    return any(_is_runtime(child, runtime) for child in ast.iter_child_nodes(node))
