"""What a thread pays for each statement of a function, under each profile."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ptx_fuel.analysis import prices, upstream
from ptx_fuel.ptx.module import Function
from ptx_fuel.ptx.statements import Kind, PtxError, Statement

# These have TIG's prices, so some of their instructions cost nothing.
TIG_PRICED = ("tig", "tig-strict")


class CostTable(NamedTuple):
    """Each list has an entry for each statement of the body."""

    due: Sequence[int]  # what a thread pays on reaching it
    owed: Sequence[int]  # what a thread pays besides, if it leaves the function there


def statement_prices(function: Function, profile: str) -> list[int]:
    """For each statement of the body. An instruction that has no price is refused under every profile."""
    for statement in function.instructions():
        if not prices.is_known(statement.opcode):
            problem = f"{function.name} has the unknown instruction {statement.name}"
            raise PtxError(statement.line, problem, "correct it, or upgrade gpuforge if PTX has gained it")
    return [_price(statement, profile) if statement.kind is Kind.INSTRUCTION else 0 for statement in function.body]


def cost_table(function: Function, profile: str) -> CostTable:
    """Under `tig` the cost depends on the whole module's text, so `upstream.bills` gives it instead."""
    each = statement_prices(function, profile)
    if profile not in TIG_PRICED:
        return CostTable(each, [0] * len(each))
    # A run of statements is paid for at its end, all of it, even by a thread that jumped into its middle.
    due, owed, run = [], [], 0
    for statement, price in zip(function.body, each, strict=True):
        run += price
        # TIG's script looks for the letters, so `calibrate_param_0` ends a run too.
        ends_run = statement.text == "ret;" or "bra" in statement.text
        due.append(run if ends_run else 0)
        run = 0 if ends_run else run
        owed.append(run)
    return CostTable(due, owed)


def _price(instruction: Statement, profile: str) -> int:
    if profile in TIG_PRICED:
        return upstream.line_price(instruction.text) if instruction.lead.rstrip(" \t").endswith("\n") else 0
    return 1 if profile == "count" else prices.weighted(instruction.name)
