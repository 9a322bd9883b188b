"""The meter's entry point: a parsed module goes in, and metered PTX comes out."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any, NamedTuple

from gpuforge.errors import UsageError
from ptx_fuel import contract
from ptx_fuel.analysis import admission, plan, profiles, upstream, waiting
from ptx_fuel.analysis.calls import Calls, is_system_call
from ptx_fuel.analysis.lines import LineMap, locations
from ptx_fuel.emit import module as emit_module
from ptx_fuel.emit.counter_array import CounterArray
from ptx_fuel.emit.function import BodyWriter
from ptx_fuel.emit.host_totals import HostTotals
from ptx_fuel.emit.options import Options
from ptx_fuel.ptx.module import Module
from ptx_fuel.ptx.prototypes import Prototypes

LAYOUT_FORMAT = 2
_LARGEST_STACK = 512 << 10  # This is CUDA's limit on a thread's local memory.


class Metered(NamedTuple):
    text: str
    functions: list[str]
    warnings: list[str]
    needs_linking: bool  # The module calls a skipped function that another module defines.
    layout: dict[str, Any]  # JSON data that says how to read the counters. It is empty without a tag.


class Findings(NamedTuple):
    """What a user should know about one function's fuel."""

    lost: str  # Under TIG's prices, a sentence that says what the network does not charge for. It may be empty.
    waiting_loops: list[int]  # The PTX lines of the back edges of loops that wait on another thread.
    varies: bool  # The function has such a loop, or may call a function that has one.


def meter(
    module: Module,
    profile: str,
    skip: Iterable[str] = (),
    stack: int | None = None,
    registers: Mapping[str, int] = {},
    *,
    tag: str | None = None,
    lines: bool = False,
    relocatable: bool = False,
    alarm: bool = True,
) -> Metered:
    """Meter the functions that `skip` does not name. `registers` maps kernels to the most registers they may use.

    Without a `tag`, the result keeps TIG's host contract. With one, it is a module of a whole program: each kernel has
    a total of its own in a `CounterArray`, and the host sets the limit at run time. `lines` then counts source lines
    too, and `relocatable` says that a device link will join the module to others. The `alarm`, with which the
    host stops kernels at a time of its choice, costs a few registers.
    """
    _check(profile, stack, tag)
    module = admission.admitted(module)
    defined = module.definitions()
    metered, skipped = (set(defined), set()) if tag else admission.metered_names(module, skip)
    calls = Calls(module, metered, relocatable=relocatable, counts_lines=lines)
    functions = [function for name, function in defined.items() if name in metered]
    if not tag:
        admission.check_functions(functions, calls, skipped)
    bills = _bills(module, profile, skipped)
    found = _findings(module, metered, calls, bills)
    warnings = list(_warnings(found, profile))

    # A device function is charged to the kernel that calls it, unless other modules can call it too.
    owners = [name for name in defined if name not in calls.sharing and name not in calls.straight]
    numbers = {name: number for number, name in enumerate(owners)}
    planner = plan.Planner(module, profile, calls, bills if profile == "tig" else {}, hashes_paths=not tag)
    plans: Iterable[plan.Plan] = planner.plans(functions)
    line_map, line_plans = LineMap(module), {}
    if lines:  # The addresses in every function depend on how many line counters there are in all.
        plans = list(plans)
        line_plans = {each.function.name: line_map.add(each) for each in plans}
    totals = CounterArray(tag, len(owners), line_map.counters, alarm) if tag else HostTotals()
    options = Options(profile, totals, module, calls, Prototypes(module), stack, numbers)

    retrying = calls.reaching(name for name, function in defined.items() if waiting.may_retry(function))
    bodies, kernels = {}, dict[str, dict[str, Any]]()
    for each in plans:
        name, is_kernel = each.function.name, each.function.is_kernel
        bodies[name] = BodyWriter(each, options, line_plans.get(name)).body()
        traps = each.may_stop and each.stop.traps
        if is_kernel and traps:
            warnings.append(f"{name} waits for a fixed number of threads, so the limit stops it with a trap")
        if name in numbers:
            kernels[name] = {"number": numbers[name], "kernel": is_kernel, "traps": traps}
            kernels[name] |= {"varies": found[name].varies, "retries": name in retrying}
        if name in numbers and lines:
            places = (chain[-1] for chain in locations(each.function, {}) if chain[-1][1])
            kernels[name]["place"] = next(places, None)

    # After a declaration, TIG's script does not recognise the next function as one to skip, and charges for it.
    mistaken = {name: bill for name, bill in bills.items() if profile == "tig" and name not in metered and bill.reports}
    charges = {name: sum(bill.due.values()) for name, bill in mistaken.items() if name in contract.KERNELS}
    for name in sorted(mistaken.keys() - charges.keys()):
        warnings.append(f"TIG's network charges for {name}, which is skipped here: a declaration hides its name")

    layout: dict[str, Any] = {}
    if isinstance(totals, CounterArray):
        layout = {"format": LAYOUT_FORMAT, "tag": tag, "profile": profile, "size": totals.size, "kernels": kernels}
        layout["files"] = {str(number): path for number, path in module.files().items()} if lines else {}
        layout |= {"counters": line_map.counters, "sums": line_map.sums, "blocks": line_map.blocks}
    return Metered(
        text=emit_module.text(options, bodies, registers, charges),
        functions=[function.name for function in functions],
        warnings=warnings,
        needs_linking=not all(map(is_system_call, skipped - defined.keys())),
        layout=layout,
    )


def findings(module: Module, profile: str, skip: Iterable[str] = ()) -> dict[str, Findings]:
    """The findings for each function that `meter` would meter."""
    metered, skipped = admission.metered_names(module, skip)
    return _findings(module, metered, Calls(module, metered), _bills(module, profile, skipped))


def _check(profile: str, stack: int | None, tag: str | None) -> None:
    if profile not in contract.PROFILES:
        raise UsageError(f"there is no profile {profile!r}", f"choose from {', '.join(contract.PROFILES)}")
    if stack is not None and not 0 < stack <= _LARGEST_STACK:
        raise UsageError(f"a stack of {stack} bytes is out of range", f"give 1 to {_LARGEST_STACK}")
    if tag and profile not in contract.PROGRAM_PROFILES:
        fix = f"choose from {', '.join(contract.PROGRAM_PROFILES)}"
        raise UsageError(f"a program cannot be metered under {profile!r}", fix)
    if tag and not re.fullmatch(r"\w+", tag, re.ASCII):
        raise UsageError(f"the tag {tag!r} cannot be part of a symbol", "use letters and digits")


def _bills(module: Module, profile: str, skipped: Set[str]) -> dict[str, upstream.Bill]:
    return upstream.bills(module, {*skipped, *contract.KERNELS}) if profile in profiles.TIG_PRICED else {}


def _findings(
    module: Module, metered: Set[str], calls: Calls, bills: Mapping[str, upstream.Bill]
) -> dict[str, Findings]:
    loops = waiting.waiting_loops(module, metered, calls)
    varying = calls.reaching(name for name, lines in loops.items() if lines)
    return {name: Findings(bills[name].problem if bills else "", loops[name], name in varying) for name in loops}


def _warnings(found: Mapping[str, Findings], profile: str) -> Iterator[str]:
    for name, each in found.items():
        if each.lost:
            yield each.lost if profile == "tig" else f"{name} is metered here, but {each.lost}"
        if each.waiting_loops:
            lines = ", ".join(map(str, each.waiting_loops))
            yield f"{name} has a loop that waits on another thread, so its count can vary (PTX line {lines})"
