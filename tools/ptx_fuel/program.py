"""Metering a module of a whole program, whose host sets the limit at run time and reads a total for each kernel.

The module gets two symbols, which end in its tag. `__fuel_limit_TAG` is a 64-bit constant, and starts as no limit.
`__fuel_counters_TAG` is an array of 64-bit sums that start at zero, so two readings can be added or subtracted word by
word. A kernel is stopped when what its long-running threads have paid passes the limit, and stays stopped until the
array is zeroed or the limit is lifted.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from gpuforge.errors import UsageError
from ptx_fuel.analysis import admission, plan, waiting
from ptx_fuel.analysis import lines as line_analysis
from ptx_fuel.analysis.calls import Calls
from ptx_fuel.emit import module as emit_module
from ptx_fuel.emit.counter_array import CounterArray
from ptx_fuel.emit.function import BodyWriter
from ptx_fuel.emit.options import Options
from ptx_fuel.ptx.module import parse
from ptx_fuel.ptx.signatures import Signatures

PROFILES = ("weighted", "count")
LAYOUT_FORMAT = 1


class Counts(NamedTuple):
    kernels: dict[str, tuple[int, bool]]  # by symbol: the fuel, and whether the limit stopped it
    # By file and line: the most threads that reached one of its instructions, the instructions reached, their fuel.
    lines: dict[tuple[str, int], tuple[int, int, int]]


def meter_program(
    text: str,
    *,
    tag: str,
    profile: str = "weighted",
    lines: bool = False,
    relocatable: bool = False,
    registers: Mapping[str, int] = {},
) -> tuple[str, dict[str, Any]]:
    """The metered PTX, and the layout of its counters as JSON data.

    A device function is charged to the kernel that calls it. In a `relocatable` module, one that other modules can
    call keeps its parameters, and so has a total of its own. `registers` caps those of the kernels that it names.
    """
    if profile not in PROFILES:
        raise UsageError(f"a program cannot be metered under {profile!r}", f"choose from {', '.join(PROFILES)}")
    if not re.fullmatch(r"\w+", tag, re.ASCII):
        raise UsageError(f"the tag {tag!r} cannot be part of a symbol", "use letters and digits")
    module = parse(text.rstrip("\0"))
    admission.check_module(module)
    functions = module.definitions()
    calls = Calls(module, functions.keys(), relocatable=relocatable, counts_lines=lines)
    owners = [name for name in functions if name not in calls.sharing and name not in calls.straight]
    numbers = {name: number for number, name in enumerate(owners)}

    counters, line_map = dict[str, dict[int, int]](), list[list[list[int]]]()
    for name, function in functions.items() if lines else ():
        planned = line_analysis.plan_counters(function, profile)
        counters[name] = {each.position: number for number, each in enumerate(planned, len(line_map))}
        line_map += [[[*place, *sums] for place, sums in each.lines.items()] for each in planned]
    array = CounterArray(tag, len(owners), len(line_map))
    options = Options(profile, array, module.architecture, module.has_warp_sums)

    loops = waiting.waiting_loops(module, functions.keys(), calls)
    varying = calls.reaching(name for name, found in loops.items() if found)
    known, bodies, kernels = Signatures(module), {}, {}
    for each in plan.plans(module, functions.keys(), profile, calls):
        name = each.function.name
        bodies[name] = BodyWriter(each, options, calls, known, numbers.get(name, 0), counters.get(name, {})).body()
        if name in numbers:
            traps = each.may_stop and each.stop.traps
            kernel = each.function.is_kernel
            kernels[name] = {"number": numbers[name], "kernel": kernel, "varies": name in varying, "traps": traps}
    layout = {
        "format": LAYOUT_FORMAT,
        "tag": tag,
        "profile": profile,
        "size": array.size,
        "kernels": kernels,
        "files": {str(number): path for number, path in module.files().items()} if lines else {},
        # For each line counter, rows of a file's number, a line, and how many instructions of what price it stands for.
        "lines": line_map,
    }
    return emit_module.text(module, bodies, options, calls, registers), layout


def read_counters(layout: Mapping[str, Any], data: bytes) -> Counts:
    """What the bytes of a module's counters say. Instructions that have no source line are under ("", 0)."""
    if layout.get("format") != LAYOUT_FORMAT:
        raise UsageError("this program was metered by another version of ptx-fuel", "build it again")
    array = CounterArray(layout["tag"], len(layout["kernels"]), len(layout["lines"]))
    if len(data) != array.size:
        raise UsageError(f"the counters have {len(data)} bytes, and their layout {array.size}", "build it again")
    words = memoryview(data).cast("Q")
    kernels = {
        name: (array.fuel(words, each["number"]), array.is_stopped(words, each["number"]))
        for name, each in layout["kernels"].items()
    }
    lines: dict[tuple[str, int], tuple[int, int, int]] = {}
    for counter, rows in enumerate(layout["lines"]):
        threads = array.threads(words, counter)
        for file, line, instructions, price in rows:
            place = (layout["files"].get(str(file), ""), line) if line else ("", 0)
            hits, reached, fuel = lines.get(place, (0, 0, 0))
            lines[place] = max(hits, threads), reached + threads * instructions, fuel + threads * price
    return Counts(kernels, lines)
