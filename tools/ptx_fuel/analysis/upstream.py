"""What TIG's network charges for each function.

TIG's script reads PTX as lines, and not as statements, so its bill depends on the layout of the text. It takes a line
that begins with `.visible .entry` or `.func` for a header, the next line that is only `{` for the start of the body,
and the next that is only `}` for its end. A thread gathers fuel in each call, and reports it at a line that is only
`ret;`. What a thread gathered in a call that ends in any other way is never charged.
"""

from __future__ import annotations

import bisect
import json
from collections.abc import Iterator, Mapping, Sequence, Set
from pathlib import Path
from typing import NamedTuple

from ptx_fuel.ptx.module import Function, Module
from ptx_fuel.ptx.statements import Kind

# The script adds what a thread reports to the total twice.
_REPORTS = 2
_HEADERS = (".visible .entry", ".func")
_PRICES: dict[str, int] = json.loads(Path(__file__).with_name("tig-costs.json").read_bytes())["prices"]


class Bill(NamedTuple):
    """What the network charges for one function. A position is the index of a statement in its body."""

    due: Mapping[int, int]  # This maps a position to the fuel that a thread gathers on reaching it.
    reports: Set[int]  # At these positions, a `ret` adds what the thread has gathered to the total.
    problem: str = ""  # This says why the network does not charge for all of the function, if it does not.


def line_price(line: str) -> int:
    """The script looks up only a line's first word, so a predicated instruction and a second one on a line are free."""
    return _REPORTS * _PRICES.get(line.split(None, 1)[0], 0)


def bills(module: Module, skipped: Set[str]) -> dict[str, Bill]:
    """The bill of every function that the module defines. `skipped` has the names that the script is told to skip."""
    lines = ["", *(line.strip() for line in module.source.split("\n"))]
    bodies = {opening: (name, closing) for name, opening, closing in _bodies(lines)}
    found = {}
    for name, function in module.definitions().items():
        taken_for, closing = bodies.get(function.body[0].line, ("", 0))
        if closing and taken_for not in skipped:
            found[name] = _bill(function, closing, lines)
            continue
        is_seen = lines[function.header.line].startswith(_HEADERS)
        unseen = "its `{` shares a line" if is_seen else "it is neither `.visible .entry` nor plain `.func`"
        reason = f"its script takes it for {taken_for}, which is skipped" if closing else unseen
        found[name] = Bill({}, set(), f"TIG's network charges nothing for {name}: {reason}")
    return found


def _bodies(lines: Sequence[str]) -> Iterator[tuple[str, int, int]]:
    """Yield the bodies that the script sees, each as a name and the lines that it takes for the two braces.

    The script does not know that a declaration has no body, so it gives a declaration's name to the next function.
    """
    name, opening = None, 0
    for number, line in enumerate(lines):
        if name is None:
            if line.startswith(_HEADERS):
                name = line.split()[-1].partition("(")[0]
        elif not opening:
            opening = number if line == "{" else 0
        elif line == "}" or number == len(lines) - 1:
            yield name, opening, number
            name, opening = None, 0


def _bill(function: Function, closing: int, lines: Sequence[str]) -> Bill:
    statements = function.body
    starts = [statement.line for statement in statements]
    numbers = [number for number in range(starts[0] + 1, min(closing, starts[-1] + 1)) if lines[number]]
    due: dict[int, int] = {}
    reports, run = set(), 0
    rejected = "" if closing <= starts[-1] else "its last `}` shares a line"
    for number in numbers:
        line = lines[number]
        run += line_price(line)
        if line == "ret;" or ("bra" in line and not line.startswith("//")) or number == numbers[-1]:
            # The script inserts its addition just before this line, so find the statement that follows it.
            at = bisect.bisect_left(starts, number)
            before = statements[at - 1]
            if before.line + before.text.count("\n") >= number:
                rejected = f"it takes the letters `bra` on line {number} for a branch"
            elif line == "ret;" and statements[at].line == number:
                reports.add(at)
            # An addition before a label or the closing brace is run only by threads that fall through to it.
            if statements[at].kind is Kind.LABEL or at == len(statements) - 1:
                is_passed = before.guard or before.opcode not in ("bra", "brx", "ret", "exit", "trap")
                at, run = at - 1, run if is_passed else 0
            due[at] = due.get(at, 0) + run
            run = 0
    if len(reports) > 1:
        rejected = f"it cannot report at a second `ret`, on line {starts[sorted(reports)[1]]}"
    if rejected:
        return Bill(due, reports, f"TIG's script makes PTX of {function.name} that does not load: {rejected}")
    reason, share = _loss(function, closing, reports), "only part of" if reports else "nothing for"
    return Bill(due, reports, reason and f"TIG's network charges {share} {function.name}: {reason}")


def _loss(function: Function, closing: int, reports: Set[int]) -> str:
    """Why the network misses some or all of a function's cost, or nothing if it misses none."""
    if closing < function.body[-1].line:
        return f"its script takes the brace on line {closing} for the end"
    for at, statement in enumerate(function.body):
        if statement.opcode in ("ret", "exit") and at not in reports:
            return f"its script does not report at `{' '.join(statement.text.split())}` on line {statement.line}"
    return "" if reports else "it has no `ret`, where its script would report"
