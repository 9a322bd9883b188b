"""Metering a whole module."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Set
from dataclasses import replace
from typing import NamedTuple

from gpuforge.errors import UsageError
from ptx_fuel import contract
from ptx_fuel.analysis import admission, profiles
from ptx_fuel.analysis.calls import Calls
from ptx_fuel.analysis.plan import Plan
from ptx_fuel.emit import calling_convention, counter, shards
from ptx_fuel.emit.counting import Account
from ptx_fuel.emit.function import weave
from ptx_fuel.ptx import editing
from ptx_fuel.ptx.module import Function, Module, parse
from ptx_fuel.ptx.signatures import Signatures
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
    calls, defined = Calls(module, metered), module.definitions()
    admission.check_functions([function for name, function in defined.items() if name in metered], calls, skipped)
    books = Account(counts_idle=profile == "tig", stack=stack)
    bodies, warnings = _bodies(module, metered, calls, books, profile)

    pieces = []
    last_setting = module.setting(".address_size")
    for item in module.items:
        if isinstance(item, Statement):
            pieces += ["" if _declared_global(item) else item.source]
            pieces += [_preamble(module, profile)] if item is last_setting else []
        elif item.name in shards.KERNELS:
            pieces += [_with_prologue(item)]
        else:
            pieces += [
                (calling_convention.header(item.header, books) if item.name in calls.threaded else item.header).source
            ]
            pieces += [f"\n.maxnreg {registers[item.name]}"] if item.body and item.name in registers else []
            pieces += [bodies[item.name]] if item.body and item.name in bodies else [each.source for each in item.body]
    for name, text in shards.KERNELS.items():
        pieces += [] if name in defined else ["\n", _with_prologue(parse(text).definitions()[name]), "\n"]
    needs_linking = bool(skipped - defined.keys() - admission.SYSTEM_CALLS)
    return Metered("".join(pieces), [name for name in defined if name in metered], warnings, needs_linking)


def _bodies(
    module: Module, metered: Set[str], calls: Calls, books: Account, profile: str
) -> tuple[dict[str, str], list[str]]:
    """The text of each body that changes, and the warnings. Only one function's plan is in memory at a time."""
    functions = {name: function for name, function in module.definitions().items() if name in metered}
    fixed = {name: _only_cost(function, profile) for name, function in functions.items() if name in calls.straight}
    known = Signatures(module)
    bodies, warnings, cost = {}, list[str](), 0
    for name, function in functions.items():
        plan = Plan(function, profile, calls, fixed)
        cost += plan.total_cost
        if cost > counter.LARGEST_COST:
            problem = f"with {name}, the module's static cost passes the limit of {counter.LARGEST_COST:,}"
            raise PtxError(function.header.line, problem, "split it into several modules")
        if name not in fixed:
            drains = any(statement.opcode == "wgmma" for statement in function.body)
            bodies[name] = weave(plan, replace(books, traps=name in calls.trapping, drains=drains), known)
        warnings += _warnings(plan, profile)
    return bodies, warnings


def _only_cost(function: Function, profile: str) -> int:
    tariff = profiles.tariff(function, profile)
    return sum(tariff.due) + tariff.owed[-1]


def _declared_global(directive: Statement) -> str | None:
    """Which of the host's globals it declares. They move to the top, since any function may need them."""
    found = [name for name in shards.GLOBALS if name in directive.operands and directive.name != ".section"]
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
    host = [declared.get(name, f".visible .global .align 8 .u64 {name};") for name in shards.GLOBALS]
    return "\n".join(["", "", f"{contract.MARK}: format 1, profile {profile}", *host, *shards.declarations(), ""])


def _with_prologue(kernel: Function) -> str:
    if not kernel.body:
        return kernel.source
    first = next(at for at, statement in enumerate(kernel.body) if at and statement.kind is not Kind.DIRECTIVE)
    texts = [statement.source for statement in kernel.body]
    # Left to itself, ptxas saves registers by loading the shards a few at a time.
    bounds = "" if kernel.is_bounded else "\n.maxntid 256\n.minnctapersm 1"
    return "".join(
        [kernel.header.source, bounds, *texts[:first], editing.inserted(shards.prologue(kernel)), *texts[first:]]
    )


def _warnings(plan: Plan, profile: str) -> Iterable[str]:
    function = plan.function
    if profile == "tig" and (reason := profiles.lost_upstream(function)):
        yield f"{function.name} is metered here, but TIG's own script loses it: {reason}"
    if function.is_kernel and plan.tests and function.name in plan.calls.trapping:
        yield f"{function.name} waits for a fixed number of threads, so the limit stops it with a trap"
