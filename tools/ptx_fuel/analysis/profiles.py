"""What a thread pays for each statement of a function, under each profile."""

from __future__ import annotations

from ptx_fuel.analysis import prices, upstream
from ptx_fuel.ptx.module import Function
from ptx_fuel.ptx.statements import Kind, PtxError, Statement

# These profiles have TIG's prices, under which some instructions cost nothing.
TIG_PRICED = ("tig", "tig-strict")


def statement_prices(function: Function, profile: str) -> list[int]:
    """The price of each statement of the body. An unknown instruction is refused under every profile."""
    for statement in function.instructions():
        if statement.opcode not in prices.BY_OPCODE:
            problem = f"{function.name} has the unknown instruction {statement.name}"
            raise PtxError(statement.line, problem, "correct it, or upgrade gpuforge if PTX has gained it")
    return [_price(statement, profile) if statement.kind is Kind.INSTRUCTION else 0 for statement in function.body]


def cost_table(function: Function, each: list[int], profile: str) -> tuple[list[int], list[int]]:
    """From each statement's price: what a thread pays on reaching it, and what it also pays if it finishes there.

    Under `tig` that depends on the whole module, so `upstream.bills` is used instead.
    """
    if profile not in TIG_PRICED:
        return each, [0] * len(each)
    # TIG splits a body into runs of statements. A thread that reaches the end of a run pays for all of it, even if it
    # jumped into the middle.
    due, owed, run = [], [], 0
    for statement, price in zip(function.body, each, strict=True):
        run += price
        # TIG's script finds a branch by the letters "bra", so a name such as `calibrate_param_0` ends a run too.
        ends_run = statement.text == "ret;" or "bra" in statement.text
        due.append(run if ends_run else 0)
        run = 0 if ends_run else run
        owed.append(run)
    return due, owed


def _price(instruction: Statement, profile: str) -> int:
    if profile in TIG_PRICED:
        return upstream.line_price(instruction.text) if instruction.lead.rstrip(" \t").endswith("\n") else 0
    return 1 if profile == "count" else prices.weighted(instruction.name)
