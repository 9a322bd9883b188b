"""`bench`: the meter's overhead on the bundled kernels."""

from __future__ import annotations

import ctypes
import statistics
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from gpuforge.base import console, text
from gpuforge.errors import BuildError
from ptx_fuel import contract
from ptx_fuel.bench import workloads
from ptx_fuel.bench.workloads import Workload
from ptx_fuel.compiling import compiler, pipeline, sources
from ptx_fuel.compiling.sources import Settings
from ptx_fuel.compiling.toolchain import Toolchain
from ptx_fuel.driver import WORDS, Buffer, Device, Program
from ptx_fuel.emit import host_totals
from ptx_fuel.totals import with_limit

# This is a real limit, though no workload comes near it.
LIMIT = 10**14
_ROUNDS, _LAUNCHES = 9, 10
# A kernel keeps the GPU busy for this long, while the launches to be timed are queued behind it.
_HOLD_CYCLES = 2_000_000


def measure(
    settings: Settings, toolchain: Toolchain, baseline: Path | None, *, further: bool, tight: bool
) -> dict[str, Any]:
    """With `tight`, each kernel is also timed under a limit that equals its fuel."""
    device = Device()
    other = baseline and with_limit(text.read_text(baseline), LIMIT)
    toolchain = toolchain.available()
    inputs = Program(
        device, compiler.to_ptx(sources.single(workloads.DATA / "inputs.cu"), toolchain, settings.arch).ptx
    )
    suites = {}
    for suite in workloads.SUITES if further else ["workloads"]:
        source = sources.single(workloads.DATA / f"{suite}.cu", fast_math=True)
        plain = compiler.to_ptx(source, toolchain, settings.arch).ptx
        texts = {"unmetered": plain if contract.FINALIZE in plain else plain + host_totals.plain_contract()}
        metered = pipeline.make(source, settings, toolchain).text
        texts["metered"] = with_limit(metered, LIMIT)
        if other and suite == "workloads":
            tig = pipeline.make(source, settings._replace(profile="tig"), toolchain).text
            texts |= {"tig": with_limit(tig, LIMIT), "baseline": other}
        programs = {name: Program(device, ptx) for name, ptx in texts.items()}
        with console.progress(f"timing {suite}.cu"):
            loads = workloads.SUITES[suite]
            kernels = {each.kernel: _measured(each, programs, inputs, metered if tight else None) for each in loads}
        ratios = [found["ratio"] for found in kernels.values()]
        means = {name: statistics.geometric_mean(each[name] for each in ratios) for name in ratios[0]}
        suites[suite] = {"kernels": kernels, "geometric_mean": means}
    return {"device": device.name, "profile": settings.profile, "suites": suites}


def lines(results: Mapping[str, Any]) -> Iterator[str]:
    yield f"{results['device']}: kernel + finalize_kernel, time / unmetered; profile {results['profile']}"
    for name, suite in results["suites"].items():
        columns = list(suite["geometric_mean"])
        rows = [[f"{name}.cu", "unmetered", *columns, *(f"fuel: {column}" for column in columns)]]
        for kernel, found in suite["kernels"].items():
            ratios = (f"{found['ratio'][column]:.3f}" for column in columns)
            fuel = (str(found["fuel"][column]) for column in columns)
            rows.append([kernel, f"{found['microseconds']['unmetered']:.1f} us", *ratios, *fuel])
        means = (f"{mean:.3f}" for mean in suite["geometric_mean"].values())
        yield from ("", *console.table([*rows, ["geometric mean", "", *means, *[""] * len(columns)]]))


def _measured(
    workload: Workload, programs: Mapping[str, Program], inputs: Program, tight: str | None
) -> dict[str, Any]:
    """`tight` is metered PTX with no limit yet, if it is to be timed under a limit that equals its fuel."""
    times, fuel = _microseconds(workload, programs, inputs), {}
    for name, program in programs.items():
        if name != "unmetered":
            program.initialize()
            program.launcher(workload.kernel, workload.grid, workload.block, workloads.arguments(workload, inputs))()
            fuel[name] = program.totals().fuel
    ratio = {name: times[name] / times["unmetered"] for name in fuel}
    if tight:
        pair = {"unmetered": programs["unmetered"], "tight": Program(inputs.device, with_limit(tight, fuel["metered"]))}
        both = _microseconds(workload, pair, inputs, afresh=True)
        times["tight"], ratio["tight"], fuel["tight"] = (
            both["tight"],
            both["tight"] / both["unmetered"],
            fuel["metered"],
        )
    return {"microseconds": times, "ratio": ratio, "fuel": fuel}


def _microseconds(
    workload: Workload, programs: Mapping[str, Program], inputs: Program, *, afresh: bool = False
) -> dict[str, float]:
    """The median time of a kernel and its finalize_kernel under each metering.

    The meterings take turns on the same buffers, and launches are queued before the clock starts.
    With `afresh` every launch begins with initialize_kernel, so that a limit of one launch's fuel is enough.
    """
    arguments = workloads.arguments(workload, inputs)
    words = Buffer(inputs.device, WORDS.size * _LAUNCHES)
    hold = inputs.launcher("hold", [1], [1], [ctypes.c_int(_HOLD_CYCLES)])

    def measure(program: Program) -> float:
        launch = program.launcher(workload.kernel, workload.grid, workload.block, arguments)
        before = [program.launcher(contract.INITIALIZE, [1], [1], [ctypes.c_uint64(0)]), launch] if afresh else [launch]
        finalizers = (program.finalizer(words.address + offset) for offset in range(0, words.size, WORDS.size))
        timed = [step for finalize in finalizers for step in (*before, finalize)]
        words.clear()
        program.initialize()
        hold()
        launch()
        return inputs.device.milliseconds(timed) * 1000 / _LAUNCHES

    _warm_up, *rounds = ({name: measure(program) for name, program in programs.items()} for _ in range(1 + _ROUNDS))
    for name in (name for name, program in programs.items() if program.totals().error):
        raise BuildError(f"{workload.kernel} ran out of fuel ({name}), so its time means nothing", "raise the limit")
    return {name: statistics.median(each[name] for each in rounds) for name in programs}
