"""Metering a whole module."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from gpuforge.errors import UsageError
from ptx_fuel import contract
from ptx_fuel.metering import admission, gauge, ledger, profiles
from ptx_fuel.metering.account import Account
from ptx_fuel.metering.calls import Calls
from ptx_fuel.metering.plan import Plan
from ptx_fuel.metering.weaving import weave
from ptx_fuel.ptx import editing
from ptx_fuel.ptx.module import Function, Module, parse
from ptx_fuel.ptx.statements import Kind, PtxError, Statement

LARGEST_STACK = 512 << 10  # CUDA's limit on a thread's local memory


class Metered(NamedTuple):
    text: str
    functions: list[str]
    warnings: list[str]
    needs_linking: bool  # whether it calls a skipped function that is in another module


def meter(
    module: Module, profile: str, skip: Iterable[str] = (), stack: int | None = None, registers: Mapping[str, int] = {}
) -> Metered:
    """`registers` caps those of the kernels that it names."""
    if profile not in contract.PROFILES:
        raise UsageError(f"there is no profile {profile!r}", f"choose from {', '.join(contract.PROFILES)}")
    if stack is not None and not 0 < stack <= LARGEST_STACK:
        raise UsageError(f"a stack of {stack} bytes is out of range", f"give 1 to {LARGEST_STACK}")
    admission.check_module(module)
    metered, skipped = admission.metered_names(module, skip)
    calls = Calls(module, metered)
    defined = module.definitions()
    fixed = {name: _only_cost(defined[name], profile) for name in sorted(calls.straight)}
    books = Account(counts_idle=profile == "tig", stack=stack)
    settings_end = module.setting(".address_size")
    result = Metered("", [], [], bool(skipped - defined.keys() - admission.SYSTEM_CALLS))
    pieces, cost = [], 0
    for item in module.items:
        if isinstance(item, Statement):
            pieces.append("" if _declared_global(item) else item.source)
            if item is settings_end:
                pieces.append(_preamble(module, profile))
        elif item.name in ledger.KERNELS:
            pieces.append(_with_prologue(item))
        else:
            header = (
                editing.with_arguments(item.header, books.parameters) if item.name in calls.threaded else item.header
            )
            pieces.append(header.source)
            if item.body and item.name in metered:
                admission.check_function(item, calls, defined.keys(), skipped)
                pieces.append(f"\n.maxnreg {registers[item.name]}" if item.name in registers else "")
                plan = Plan(item, profile, calls, fixed)
                cost += plan.total_cost
                if cost > gauge.LARGEST_COST:
                    problem = f"with {item.name}, the module's static cost passes the limit of {gauge.LARGEST_COST:,}"
                    raise PtxError(item.header.line, problem, "split it into several modules")
                if item.name in fixed:
                    pieces += (statement.source for statement in item.body)
                else:
                    pieces.append(weave(plan, replace(books, traps=item.name in calls.trapping)))
                result.functions.append(item.name)
                result.warnings.extend(_warnings(plan, profile))
            else:
                pieces += (statement.source for statement in item.body)
    for name, text in ledger.KERNELS.items():
        if name not in defined:
            pieces.append("\n" + _with_prologue(parse(text).definitions()[name]) + "\n")
    return result._replace(text="".join(pieces))


def _only_cost(function: Function, profile: str) -> int:
    tariff = profiles.tariff(function, profile)
    return sum(tariff.due) + tariff.owed[-1]


def _declared_global(directive: Statement) -> str | None:
    """Which of the host's globals it declares. They move to the top, since any function may need them."""
    found = [name for name in ledger.GLOBALS if name in directive.operands and directive.name != ".section"]
    if not found:
        return None
    if (
        ".global" not in directive.tokens
        or {".u64", ".b64", ".s64"}.isdisjoint(directive.tokens)
        or "," in directive.operands
    ):
        raise PtxError(directive.line, f"{found[0]} is not a 64-bit global of its own", "declare it so, or not at all")
    return found[0]


def _preamble(module: Module, profile: str) -> str:
    declared = {_declared_global(directive): directive.text for directive in module.directives()}
    host = [declared.get(name, f".visible .global .align 8 .u64 {name};") for name in ledger.GLOBALS]
    return "\n".join(["", "", f"{contract.MARK}: format 1, profile {profile}", *host, *ledger.declarations(), ""])


def _with_prologue(kernel: Function) -> str:
    if not kernel.body:
        return kernel.source
    first = next(at for at, statement in enumerate(kernel.body) if at and statement.kind is not Kind.DIRECTIVE)
    texts = [statement.source for statement in kernel.body]
    # Left to itself, ptxas saves registers by loading the shards a few at a time.
    is_bounded = not {".maxntid", ".reqntid", ".minnctapersm", ".maxnreg"}.isdisjoint(kernel.header.operands)
    bounds = "" if is_bounded else "\n.maxntid 256\n.minnctapersm 1"
    return "".join(
        [kernel.header.source, bounds, *texts[:first], editing.inserted(ledger.prologue(kernel)), *texts[first:]]
    )


def _warnings(plan: Plan, profile: str) -> Iterable[str]:
    function = plan.function
    if profile == "tig" and (reason := profiles.lost_upstream(function)):
        yield f"{function.name} is metered here, but TIG's own script loses it: {reason}"
    if function.is_kernel and plan.tests and function.name in plan.calls.trapping:
        yield f"{function.name} waits for a fixed number of threads, so the limit stops it with a trap"
