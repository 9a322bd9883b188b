"""The `@triton.jit` functions of a Python source, as trees of the statements that coverage counts."""

from __future__ import annotations

import ast
import builtins
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from ptx_fuel.data.runfile import SourceFile

_COMPILE_TIME_ATTRIBUTES = ("dtype", "shape", "type")


@dataclass(eq=False)
class Statement:
    """All but `may_return` and `assigned` describe the statement without those inside it."""

    node: ast.stmt
    line: int
    span: range
    calls: list[ast.Call]
    callees: set[str]  # the functions that it calls by a plain name, but for those built into Python
    may_skip_calls: bool
    assigned: set[str]
    names: set[str]  # of variables and attributes
    is_runtime: bool  # whether it has a condition that may be unknown when the kernel is compiled
    writes: bool
    may_return: bool
    body: Block
    orelse: Block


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
            nodes = list(ast.walk(ast.parse(text))) if "jit" in text else []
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
            _block(node.body, _runtime_variables(node)),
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


def _block(nodes: list[ast.stmt], runtime: set[str]) -> Block:
    """As for coverage.py, a docstring or another lone constant is no statement."""
    counted = (node for node in nodes if not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)))
    return [_statement(node, runtime) for node in counted]


def _statement(node: ast.stmt, runtime: set[str]) -> Statement:
    own = [each for child in ast.iter_child_nodes(node) if not isinstance(child, ast.stmt) for each in ast.walk(child)]
    calls = [each for each in own if isinstance(each, ast.Call)]
    body, orelse = (_block(getattr(node, arm, []), runtime) for arm in ("body", "orelse"))
    condition = getattr(node, "test", None) or getattr(node, "iter", None)
    return Statement(
        node,
        node.lineno,
        span=range(node.lineno, max([node.lineno, *(getattr(each, "end_lineno", 0) for each in own)]) + 1),
        calls=calls,
        callees={call.func.id for call in calls if isinstance(call.func, ast.Name)} - vars(builtins).keys(),
        may_skip_calls=any(isinstance(each, ast.IfExp | ast.BoolOp | ast.ListComp) for each in own),
        assigned=variables(node, ast.Store),
        names={getattr(each, "id", None) or getattr(each, "attr", "") for each in own},
        is_runtime=bool(body and condition and _is_runtime(condition, runtime)),
        writes=any(getattr(call.func, "attr", "").startswith(("store", "atomic_")) for call in calls),
        may_return=isinstance(node, ast.Return) or any(each.may_return for each in (*body, *orelse)),
        body=body,
        orelse=orelse,
    )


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
