"""Working out the version that Triton's `setup.py` computes, without running it.

The rule has changed with almost every release, and forks patch it. So this follows the file's own expression through
its own functions, and understands only what a version is made of: strings, conditions, the environment and
`git rev-parse`. Anything else makes the version unknown.
"""

import ast
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from triton_pins.versions.report import SUFFIX_VARIABLE, Build

_STRING_METHODS = {"strip", "lstrip", "rstrip", "lower", "replace", "startswith", "endswith", "removeprefix"}
_MOST_STEPS = 5_000
_LONGEST_STRING = 1_000
_FELL_THROUGH = object()

Scope = dict[str, Any]


class UnknownError(Exception):
    """The file computes its version in a way that is not understood."""


def rule(source: bytes) -> Callable[[Build], str] | None:
    """The version that the file passes to `setup`, as a function of the build. None if it passes none."""
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise UnknownError("it is not valid Python") from None
    for statement in module.body:
        match statement:
            case ast.Expr(ast.Call(ast.Name("setup") | ast.Attribute(attr="setup"), keywords=keywords)):
                node = next((keyword.value for keyword in keywords if keyword.arg == "version"), None)
                return functools.partial(_evaluate, module, node) if node else None
    return None


def _evaluate(module: ast.Module, node: ast.expr, build: Build) -> str:
    try:
        value = _Evaluator(module, build).value(node, {})
    except (TypeError, ValueError, LookupError, AttributeError, RecursionError) as error:
        raise UnknownError(f"line {node.lineno} gives {error!r}") from None
    if not isinstance(value, str):
        raise _unknown(node)
    return value


def _unknown(node: ast.expr | ast.stmt) -> UnknownError:
    return UnknownError(f"line {node.lineno} is not understood")


class _Evaluator:
    def __init__(self, module: ast.Module, build: Build) -> None:
        self._module, self._build, self._steps = module, build, 0

    def value(self, node: ast.expr, scope: Scope) -> Any:
        self._steps += 1
        result = self._value(node, scope) if self._steps <= _MOST_STEPS else None
        if self._steps > _MOST_STEPS or (isinstance(result, str | list) and len(result) > _LONGEST_STRING):
            raise _unknown(node)
        return result

    def _value(self, node: ast.expr, scope: Scope) -> Any:
        match node:
            case ast.Constant(constant):
                return constant
            case ast.Name(name) if name in scope:
                return scope[name]
            case ast.Name(name):
                match self._definition(name):
                    case ast.Assign([ast.Name()], assigned) | ast.AnnAssign(value=ast.expr() as assigned):
                        return self.value(assigned, {})
            case ast.List(members) | ast.Tuple(members):
                return [self.value(member, scope) for member in members]
            case ast.JoinedStr(parts):
                return "".join(str(self.value(part, scope)) for part in parts)
            case ast.FormattedValue(inner, -1, None):
                return self.value(inner, scope)
            case ast.BinOp(left, ast.Add(), right):
                return self.value(left, scope) + self.value(right, scope)
            case ast.UnaryOp(ast.Not(), operand):
                return not self.value(operand, scope)
            case ast.BoolOp(operator, operands):
                for operand in operands:
                    if bool(result := self.value(operand, scope)) == isinstance(operator, ast.Or):
                        break
                return result
            case ast.IfExp(test, body, orelse):
                return self.value(body if self.value(test, scope) else orelse, scope)
            case ast.Compare(left, [ast.In() | ast.NotIn() as comparison], [right]):
                return (self.value(left, scope) in self.value(right, scope)) == isinstance(comparison, ast.In)
            case ast.Compare(left, [ast.Eq() | ast.NotEq() as comparison], [right]):
                return (self.value(left, scope) == self.value(right, scope)) == isinstance(comparison, ast.Eq)
            case ast.Subscript(inner, ast.Slice(lower, upper, None)):
                start, end = (bound and self.value(bound, scope) for bound in (lower, upper))
                return self.value(inner, scope)[start:end]
            case ast.Call():
                return self._call(node, scope)
        raise _unknown(node)

    def _call(self, node: ast.Call, scope: Scope) -> Any:
        name, build = ast.unparse(node.func), self._build
        arguments = [self.value(argument, scope) for argument in node.args]
        match name, *arguments:
            case "os.environ.get" | "os.getenv", *_ if not node.keywords:
                return ({SUFFIX_VARIABLE: build.suffix} if build.suffix else {}).get(*arguments)
            case "subprocess.check_output", ["git", "rev-parse", "--abbrev-ref", "HEAD"]:
                return f"{build.branch or 'HEAD'}\n"
            case "subprocess.check_output", ["git", "rev-parse", "HEAD"]:
                return f"{build.head}\n"
            case "subprocess.check_output", ["git", "rev-parse", str(option), "HEAD"] if option.startswith("--short="):
                return f"{build.head[: int(option.removeprefix('--short='))]}\n"
            # Triton's own test is whether `.git` is a folder, which it is in every checkout of ours.
            case "is_git_repo", *_:
                return True
        match node.func:
            case ast.Attribute(left, method) if not node.keywords and isinstance(text := self.value(left, scope), str):
                # Any field but a bare `{}` could read an attribute, or ask for a huge width.
                if method in _STRING_METHODS or (method == "format" and "{" not in text.replace("{}", "")):
                    return getattr(text, method)(*arguments)
                if method == "decode":
                    return text
            case ast.Name() if isinstance(function := self._definition(name), ast.FunctionDef):
                names = [parameter.arg for parameter in function.args.args]
                defaults = [self.value(default, {}) for default in function.args.defaults]
                inner = dict(zip(reversed(names), reversed(defaults), strict=False))
                inner |= dict(zip(names, arguments, strict=False))
                inner |= {str(keyword.arg): self.value(keyword.value, scope) for keyword in node.keywords}
                if not function.decorator_list:
                    return None if (result := self._run(function.body, inner)) is _FELL_THROUGH else result
        raise _unknown(node)

    def _run(self, body: Sequence[ast.stmt], scope: Scope) -> Any:
        for statement in body:
            result = _FELL_THROUGH
            match statement:
                case ast.Return(returned):
                    return returned and self.value(returned, scope)
                case ast.Assign([ast.Name(name)], assigned):
                    scope[name] = self.value(assigned, scope)
                case ast.Assign([ast.Tuple(targets)], assigned) if all(isinstance(each, ast.Name) for each in targets):
                    scope.update(zip(map(ast.unparse, targets), self.value(assigned, scope), strict=True))
                case ast.AugAssign(ast.Name(name), ast.Add(), added):
                    scope[name] = scope[name] + self.value(added, scope)
                    self.value(ast.copy_location(ast.Name(name), statement), scope)  # This checks its length.
                case ast.If(test, chosen, otherwise):
                    result = self._run(chosen if self.value(test, scope) else otherwise, scope)
                # Git is there and works, so no handler runs.
                case ast.Try(tried, _, otherwise, []):
                    result = self._run([*tried, *otherwise], scope)
                case ast.Pass() | ast.Import() | ast.Expr(ast.Constant() | ast.Call(ast.Name("print"))):
                    pass
                case _:
                    raise _unknown(statement)
            if result is not _FELL_THROUGH:
                return result
        return _FELL_THROUGH

    def _definition(self, name: str) -> ast.stmt | None:
        """The one top-level statement that binds `name`. With two, the value would depend on what else runs."""
        found = [statement for statement in self._module.body if _binds(statement, name)]
        return found[0] if len(found) == 1 else None


def _binds(node: ast.AST, name: str) -> bool:
    match node:
        case ast.FunctionDef(bound) | ast.ClassDef(bound):
            return bound == name
        case ast.Name(bound, ast.Store()):
            return bound == name
    return any(_binds(child, name) for child in ast.iter_child_nodes(node))
