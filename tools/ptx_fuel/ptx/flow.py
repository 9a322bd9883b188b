"""A function's control-flow graph."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from ptx_fuel.ptx.module import Function
from ptx_fuel.ptx.statements import Kind, PtxError, Statement

# This limits the cases of all the `brx` in a function. Many can share one list, so a short text can have very many
# edges.
MAX_CASES = 100_000
_TRANSFERS = frozenset({"bra", "brx", "ret", "exit", "trap"})

Edge = tuple[int, int]
Node = TypeVar("Node", bound=Hashable)


@dataclass(frozen=True)
class Block:
    """Statements that always run from first to last. A call ends its block, after the loads of its result."""

    statements: Sequence[Statement]
    start: int  # This is the position of its first statement in the function's body.
    depth: int  # This counts the braces around it, and is 1 at the top level of the function.
    targets: tuple[int, ...]  # These are the blocks that its `bra` or `brx` can go to, in the order of the text.
    next: int | None  # This is the block that it can fall through to, if any.
    transfer: Statement | None  # This is its last statement, if that is a branch, `ret`, `exit` or `trap`.

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + len(self.statements))

    @property
    def leaves(self) -> bool:
        """Whether a thread can finish the function here. The last block is the closing brace, which returns."""
        return self.transfer.opcode in ("ret", "exit") if self.transfer else self.next is None

    @cached_property
    def instructions(self) -> list[Statement]:
        return [statement for statement in self.statements if statement.opcode]

    @cached_property
    def call(self) -> Statement | None:
        return next((statement for statement in self.statements if statement.opcode == "call"), None)


class Graph:
    """The blocks in the order of the text. Block 0 is the opening brace and the declarations: nothing jumps to it."""

    def __init__(self, function: Function) -> None:
        self.blocks = _blocks(function)
        ways = (block.targets if block.next is None else (*block.targets, block.next) for block in self.blocks)
        self.successors = [list(dict.fromkeys(targets)) for targets in ways]
        self.predecessors: list[list[int]] = [[] for _ in self.blocks]
        for source, targets in enumerate(self.successors):
            for target in targets:
                self.predecessors[target].append(source)
        self.reached = reachable([0], self.successors.__getitem__)


def reachable(starts: Iterable[Node], neighbours: Callable[[Node], Iterable[Node]]) -> set[Node]:
    found = set(starts)
    pending = list(found)
    while pending:
        fresh = set(neighbours(pending.pop())) - found
        found |= fresh
        pending += fresh
    return found


def _blocks(function: Function) -> list[Block]:
    body = function.body
    jumps = _jumps(function)
    starts = sorted(_starts(body).union(*jumps.values()))
    numbers = {start: number for number, start in enumerate(starts)}
    blocks = []
    depth = 0
    for start, end in zip(starts, [*starts[1:], len(body)], strict=True):
        statements = body[start:end]
        last = statements[-1]
        transfer = last if last.opcode in _TRANSFERS else None
        falls_through = end < len(body) and not (transfer and not transfer.guard)
        targets = tuple(numbers[label] for label in jumps.get(end - 1, ()))
        blocks.append(Block(statements, start, depth, targets, numbers[end] if falls_through else None, transfer))
        depth += sum((each.kind is Kind.OPEN) - (each.kind is Kind.CLOSE) for each in statements)
    return blocks


def _starts(body: Sequence[Statement]) -> set[int]:
    """The positions at which a block must start, other than the targets of branches."""
    first = next(at for at, statement in enumerate(body) if at and statement.kind is not Kind.DIRECTIVE)
    starts = {0, first, len(body) - 1}
    for at, statement in enumerate(body):
        if statement.opcode in _TRANSFERS:
            starts.add(at + 1)
        elif statement.opcode == "call":
            end = at + 1
            while body[end].is_annotation or (body[end].opcode and body[end].name.startswith("ld.param")):
                end += 1
            starts.add(end)
    return starts


def _jumps(function: Function) -> dict[int, list[int]]:
    """Map the position of each branch to the positions of its labels, which may be in any enclosing scope."""
    body = function.body
    labels = _labels_by_scope(function)
    scopes: list[dict[str, int]] = []
    jumps: dict[int, list[int]] = {}
    lists: dict[int, list[int]] = {}  # This maps the label of a .branchtargets list to the labels in it.
    cases = Counter[str]()

    def count_cases(statement: Statement, targets: list[int]) -> list[int]:
        cases[statement.opcode] += len(targets)
        if cases[statement.opcode] > MAX_CASES:
            raise PtxError(statement.line, f"{function.name} passes the limit of {MAX_CASES:,} cases", "split it")
        return targets

    def find(name: str, user: int) -> int:
        found = [scope[name] for scope in reversed(scopes) if name in scope]
        if not found:
            raise PtxError(body[user].line, f"{function.name} jumps to {name}, which is no label in scope")
        # If the label is not in the branch's own scope, ptxas takes an outer label above the branch in preference to a
        # nearer one below it. We would take the nearer one, so such code is refused.
        if name not in scopes[-1] and min(found) < user < found[0]:
            raise PtxError(body[user].line, f"{function.name} has two labels that {name} could mean", "rename one")
        return found[0]

    for at, statement in enumerate(body):
        if statement.kind is Kind.OPEN:
            scopes.append(labels[at])
        elif statement.kind is Kind.CLOSE:
            scopes.pop()
        elif statement.name == ".branchtargets":
            lists[at - 1] = count_cases(statement, [find(name, at) for name in _listed(statement)])
        elif statement.opcode in ("bra", "brx"):
            if len(statement.operands) != (1 if statement.opcode == "bra" else 3):
                raise PtxError(statement.line, f"{statement.name} in {function.name} has the wrong operands")
            jumps[at] = [find(statement.operands[-1], at)]
    for at, (label,) in jumps.items():
        if body[at].opcode == "brx":
            if not lists.get(label):
                raise PtxError(body[at].line, f"brx in {function.name} names no .branchtargets list")
            jumps[at] = count_cases(body[at], lists[label])
    return jumps


def _listed(targets: Statement) -> Iterator[str]:
    """The labels of a .branchtargets list, in which `L<2>` stands for L0 and L1."""
    for entry in "".join(targets.operands).split(","):
        family = re.fullmatch(r"(.+)<(\d{1,9})>", entry)
        yield from (f"{family[1]}{number}" for number in range(int(family[2]))) if family else [entry]


def _labels_by_scope(function: Function) -> dict[int, dict[str, int]]:
    labels: dict[int, dict[str, int]] = {}
    scopes: list[dict[str, int]] = []
    for at, statement in enumerate(function.body):
        if statement.kind is Kind.OPEN:
            scopes.append(labels.setdefault(at, {}))
        elif statement.kind is Kind.CLOSE:
            scopes.pop()
        elif statement.kind is Kind.LABEL and scopes[-1].setdefault(statement.name, at) != at:
            raise PtxError(statement.line, f"{function.name} has the label {statement.name} twice")
    return labels
