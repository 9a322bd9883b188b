"""Metering a module for a host that keeps TIG's contract."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Set
from typing import NamedTuple

from gpuforge.errors import UsageError
from ptx_fuel import contract
from ptx_fuel.analysis import admission, plan, profiles, upstream, waiting
from ptx_fuel.analysis.calls import Calls
from ptx_fuel.emit import module as emit_module
from ptx_fuel.emit.function import BodyWriter
from ptx_fuel.emit.host_totals import HostTotals
from ptx_fuel.emit.options import Options
from ptx_fuel.ptx.module import Module
from ptx_fuel.ptx.signatures import Signatures

LARGEST_STACK = 512 << 10  # CUDA's limit on a thread's local memory


class Metered(NamedTuple):
    text: str
    functions: list[str]
    warnings: list[str]
    needs_linking: bool  # whether it calls a skipped function that is in another module


class Findings(NamedTuple):
    """What a user should know about one function's bill."""

    lost: str  # under TIG's prices, a sentence on what the network does not charge for, or nothing
    uncharged: bool  # under TIG's prices, whether the network charges nothing at all for it
    waiting_loops: list[int]  # the lines of the PTX where its loops that wait on another thread go round again
    varies: bool  # whether it has such a loop, or may call a function that has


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
    bills = _bills(module, profile, skipped)
    options = Options(profile, HostTotals(), module.architecture, module.has_warp_sums, stack)
    warnings = list(_warnings(_findings(module, metered, calls, bills), profile))

    known, bodies = Signatures(module), {}
    for each in plan.plans(module, metered, profile, calls, bills if profile == "tig" else {}):
        name = each.function.name
        bodies[name] = BodyWriter(each, options, calls, known).body()
        if each.function.is_kernel and each.may_stop and each.stop.traps:
            warnings.append(f"{name} waits for a fixed number of threads, so the limit stops it with a trap")
    # After a declaration, TIG's script does not recognise the next function as one to skip, and charges for it.
    mistaken = {name: bill for name, bill in bills.items() if profile == "tig" and name not in metered and bill.reports}
    charges = {name: sum(bill.due.values()) for name, bill in mistaken.items() if name in contract.KERNELS}
    for name in sorted(mistaken.keys() - charges.keys()):
        warnings.append(f"TIG's network charges for {name}, which is skipped here: a declaration hides its name")
    return Metered(
        text=emit_module.text(module, bodies, options, calls, registers, charges),
        functions=[name for name in defined if name in metered],
        warnings=warnings,
        needs_linking=not all(map(admission.is_system_call, skipped - defined.keys())),
    )


def findings(module: Module, profile: str, skip: Iterable[str] = ()) -> dict[str, Findings]:
    """For each function that would be metered."""
    metered, skipped = admission.metered_names(module, skip)
    return _findings(module, metered, Calls(module, metered), _bills(module, profile, skipped))


def _bills(module: Module, profile: str, skipped: Set[str]) -> dict[str, upstream.Bill]:
    return upstream.bills(module, {*skipped, *contract.KERNELS}) if profile in profiles.TIG_PRICED else {}


def _findings(
    module: Module, metered: Set[str], calls: Calls, bills: Mapping[str, upstream.Bill]
) -> dict[str, Findings]:
    loops = waiting.waiting_loops(module, metered, calls)
    varying = calls.reaching(name for name, lines in loops.items() if lines)
    return {
        name: Findings(
            lost=bills[name].problem if bills else "",
            uncharged=bool(bills) and not bills[name].reports,
            waiting_loops=lines,
            varies=name in varying,
        )
        for name, lines in loops.items()
    }


def _warnings(found: Mapping[str, Findings], profile: str) -> Iterator[str]:
    for name, each in found.items():
        if each.lost:
            yield each.lost if profile == "tig" else f"{name} is metered here, but {each.lost}"
        if each.waiting_loops:
            lines = ", ".join(map(str, each.waiting_loops))
            yield f"{name} has a loop that waits on another thread, so its count can vary (PTX line {lines})"
