"""What a thread pays for each statement of a function, under each profile."""

from __future__ import annotations

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ptx_fuel.analysis import prices
from ptx_fuel.ptx.module import Function
from ptx_fuel.ptx.statements import Kind, PtxError, Statement

# TIG's script adds each thread's fuel to the total twice.
_TIG_REPORTS = 2


class Tariff(NamedTuple):
    """Each list has an entry for each statement of the body."""

    prices: list[int]  # what the statement adds to the bill
    due: list[int]  # what a thread pays on reaching it
    owed: list[int]  # what a thread pays besides, if it leaves the function there


def tariff(function: Function, profile: str) -> Tariff:
    for statement in function.instructions():
        if not prices.is_known(statement.opcode):
            problem = f"{function.name} has the unknown instruction {statement.name}"
            raise PtxError(statement.line, problem, "correct it, or upgrade gpuforge if PTX has gained it")
    if profile == "tig":
        return _tig(function)
    each = [
        0 if statement.kind is not Kind.INSTRUCTION else 1 if profile == "count" else prices.weighted(statement.name)
        for statement in function.body
    ]
    return Tariff(each, each, [0] * len(each))


def lost_upstream(function: Function) -> str | None:
    """Why TIG's own script would not meter this function properly, if it would not."""
    if not function.header.text.startswith((".visible .entry", ".func")):
        return "it is neither `.visible .entry` nor plain `.func`"
    body = function.body
    for at, statement in enumerate(body[:-1]):
        if statement.kind is Kind.CLOSE and "\n" in statement.lead and body[at + 1].lead.lstrip(" \t")[:1] == "\n":
            return f"it takes the brace on line {statement.line} for the end"
    ends = [statement for statement in function.instructions() if statement.opcode in ("ret", "exit")]
    for statement in ends:
        if statement.text != "ret;":
            return f"it does not report at `{' '.join(statement.text.split())}` on line {statement.line}"
    return f"it cannot report at a second `ret`, on line {ends[1].line}" if len(ends) > 1 else None


def _tig(function: Function) -> Tariff:
    """A run of statements is paid for at its end, all of it, even by a thread that jumped into its middle."""
    result = Tariff([], [], [])
    run = 0
    for statement in function.body:
        price = _tig_price(statement)
        run += price
        # TIG's script looks for the letters, so `calibrate_param_0` ends a run too.
        ends_run = statement.text == "ret;" or "bra" in statement.text
        result.prices.append(price)
        result.due.append(run if ends_run else 0)
        run = 0 if ends_run else run
        result.owed.append(run)
    return result


def _tig_price(statement: Statement) -> int:
    """Only the first word of a line is looked up, so neither a predicated instruction nor a second one is priced."""
    if statement.kind is not Kind.INSTRUCTION or not statement.lead.rstrip(" \t").endswith("\n"):
        return 0
    return _TIG_REPORTS * _tig_table().get(statement.text.split(None, 1)[0], 0)


@cache
def _tig_table() -> dict[str, int]:
    table: dict[str, int] = json.loads((Path(__file__).parent / "tig-costs.json").read_bytes())["prices"]
    return table
