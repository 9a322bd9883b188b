"""Which statements of `@triton.jit` functions ran, judged from the hits of one compiled module's lines.

Hits alone do not say it. The compiler leaves no code for many statements that did run, such as `y = x`, and it moves
arithmetic out of a branch that may never be taken. So this follows the source's own structure: it decides for each
block whether a thread surely entered it, and then all its statements ran, up to one that may leave it. Sums over
several specialisations would mislead it, since each has other code.
"""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from ptx_fuel.coverage import statements
from ptx_fuel.coverage.statements import Block, Statement, variables, within
from ptx_fuel.data.runfile import Line, SourceFile


def judged(files: Iterable[SourceFile], launched: Collection[str]) -> list[SourceFile]:
    """The files of one module, each with the statements that ran in `selected`. `launched` has kernels' names."""
    ran = [(file, set[int]()) for file in files]
    waiting = [(_Function(each, file), lines) for file, lines in ran for each in statements.of(file)]
    mentioned = {name for function, _ in waiting for each in within(function.body) for name in each.names}
    used, called = set(launched), set[tuple[str, str]]()

    def is_entered(function: _Function) -> bool:
        # Code that is inlined in a branch may be moved out of it, so its hits count only if a user of it ran.
        name = function.name
        return (function.path, name) in called or (function.has_hits and (name in used or name not in mentioned))

    while entered := {function: lines for function, lines in waiting if is_entered(function)}:
        waiting = [pair for pair in waiting if pair[0] not in entered]
        for function, lines in entered.items():
            for statement in function.follow(function.body, is_conditional=function.name not in launched):
                lines.add(statement.line)
                used |= statement.names
                if not statement.may_skip_calls:
                    called.update((function.path, name) for name in statement.callees)
    return [replace(file, selected=sorted(lines)) for file, lines in ran]


class _Function:
    """One function's source beside its counts."""

    def __init__(self, function: statements.Jitted, file: SourceFile) -> None:
        self.name, self.body, self.path = function.name, function.body, file.path
        self._lines = {line.number: line for line in file.lines if line.number in function.span}
        self.has_hits = any(line.hits for line in self._lines.values())

    def follow(self, block: Block, *, is_conditional: bool) -> Iterator[Statement]:
        """What ran, given that a thread entered the block. `is_conditional` is for the conditions around it."""
        for at, statement in enumerate(block):
            yield statement
            if isinstance(statement.node, ast.Return):
                return
            if not statement.body:
                continue
            rest, is_runtime = block[at + 1 :], statement.is_runtime
            for arm, other in ((statement.body, statement.orelse), (statement.orelse, statement.body)):
                rivals = [*other, *(rest if any(each.may_return for each in arm) else ())] if is_runtime else []
                proof = [each for each in self._proof(arm, rivals) if each.line > statement.line]
                if arm and (
                    isinstance(statement.node, ast.With)
                    or self._is_entered(arm, proof, is_runtime, is_conditional, statement)
                    or self._is_only_way(statement, arm, rest)
                ):
                    yield from self.follow(arm, is_conditional=is_conditional or is_runtime)
            if statement.may_return:
                is_runtime = any(each.is_runtime and each.may_return for each in within([statement]))
                proof = self._proof(rest, [statement] if is_runtime else [])
                if not self._is_entered(rest, proof, is_runtime, is_conditional, None):
                    return
                is_conditional |= is_runtime
            elif set(map(self._hits, within(rest))) - {None} == {0}:
                return  # The kernel was stopped in here.

    def _lines_of(self, block: Iterable[Statement]) -> list[Line]:
        return [self._lines[at] for statement in block for at in statement.span if at in self._lines]

    def _hits(self, statement: Statement) -> int | None:
        """None for a statement that has no code."""
        return max((line.hits for line in self._lines_of([statement])), default=None)

    def _proof(self, block: Block, rivals: Block) -> list[Statement]:
        """The statements whose counts are surely the block's own. `rivals` are what may run in its place.

        Where two branches end in like loads or stores, the compiler may keep one for both, with the line of either.
        A function that is called may end in some too, though the rest of it has code of its own.
        """
        inside = list(within(block))
        accesses = [at for at, each in enumerate(inside) if _accesses(each) and self._hits(each) is not None]
        shared = ((each, self._hits(each)) for each in self._compiled(rivals) if _accesses(each))
        merged = sum(hits is None or (hits > 0 and bool(each.callees)) for each, hits in shared)
        return inside[: accesses[-merged:][0]] if merged and accesses else inside

    def _compiled(self, block: Block) -> Iterator[Statement]:
        """The statements, but for those of branches that a constant may have left out."""
        for statement in block:
            yield statement
            for arm in (statement.body, statement.orelse):
                if statement.is_runtime or self._lines_of(within(arm)):
                    yield from self._compiled(arm)

    def _is_entered(
        self, block: Block, proof: Block, is_runtime: bool, is_conditional: bool, owner: Statement | None
    ) -> bool:
        """`is_runtime` is for the block's own condition, and `is_conditional` for those around it."""
        # A `return` shares its instruction with the others of its function, so its hits say nothing.
        hit = [each for each in proof if self._hits(each) and not (is_runtime and isinstance(each.node, ast.Return))]
        if any(line.has_written for line in self._lines_of(hit)):
            return True
        if not hit or ((is_runtime or is_conditional) and 0 in map(self._hits, _up_to_exit(block))):
            return False  # Any hits are those of code that was moved out, such as a loop's first loads.
        if not is_runtime:
            return True
        # Triton moves a load out of a loop if it is the same on every trip.
        in_place = _with_varying_loads(owner) if owner and not isinstance(owner.node, ast.If) else hit
        if any(line.has_read for line in self._lines_of(in_place)):
            return True
        # Code that was moved out is reached exactly as often as the code that it was moved to.
        span = range(block[0].line, (block[-1].node.end_lineno or 0) + 1)
        outside = {line.hits for number, line in self._lines.items() if number not in span}
        return any(self._hits(each) not in outside for each in hit)

    def _is_only_way(self, statement: Statement, arm: Block, rest: Block) -> bool:
        """Whether threads must have taken this arm of an `if`, since they did not go on in the other way."""
        if not isinstance(statement.node, ast.If):
            return False
        if other := statement.orelse if arm is statement.body else statement.body:
            untouched = (0,) if statement.is_runtime else (0, None)
            return any(each.writes and self._hits(each) in untouched for each in _up_to_exit(other))
        if not (isinstance(arm[-1].node, ast.Return) and statement.is_runtime):
            return False
        arrived = self._hits(statement) or 0
        # The compiler may join the tests of two early returns, and then the counts do not say which one was taken.
        exits = (each for each in within(self.body) if each.may_return and each.is_runtime)
        if any(each.line < statement.line and self._hits(each) in (None, arrived) for each in exits):
            return False
        following = next((self._hits(each) for each in _up_to_exit(rest) if each.writes), None)
        return following is not None and following < arrived


def _up_to_exit(block: Block) -> Iterator[Statement]:
    """The statements that run whenever the block is entered."""
    for statement in block:
        yield statement
        if statement.may_return:
            return


def _accesses(statement: Statement) -> bool:
    """An access that was compiled has code, unless it shares that of another."""
    return statement.writes or "load" in statement.names or bool(statement.callees)


def _with_varying_loads(loop: Statement) -> Iterator[Statement]:
    """The statements of a loop with a load or a matrix product that depends on the trip."""
    varying = variables(loop.node.target) if isinstance(loop.node, ast.For) else set()
    varying.update(*(each.assigned for each in within(loop.body) if isinstance(each.node, ast.AugAssign)))
    for statement in within(loop.body):
        if isinstance(statement.node, ast.Assign) and variables(statement.node.value) & varying:
            varying |= statement.assigned
        loads = [call for call in statement.calls if getattr(call.func, "attr", "") in ("load", "dot")]
        if loads and all(variables(load) & varying for load in loads):
            yield statement
