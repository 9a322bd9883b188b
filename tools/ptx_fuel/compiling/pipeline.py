"""From sources to metered PTX that ptxas accepts."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuforge.base import console, text
from gpuforge.errors import UsageError
from gpuforge.store import cache
from ptx_fuel import metering
from ptx_fuel.compiling import compiler, ptxas, snapshots, tig
from ptx_fuel.compiling.sources import Settings, Sources
from ptx_fuel.compiling.toolchain import Toolchain
from ptx_fuel.ptx.module import Function, Module, parse
from ptx_fuel.ptx.statements import PtxError

# This is how nvcc names the parts of its mathematical library that it does not inline. No source defines them.
_LIBRARY = "__internal_"


def make(sources: Sources, settings: Settings, toolchain: Toolchain) -> metering.Metered:
    return meter(sources, compiler.to_ptx(sources, toolchain, settings.arch), settings, toolchain)


def meter(sources: Sources, compiled: compiler.Compiled, settings: Settings, toolchain: Toolchain) -> metering.Metered:
    def fill(folder: Path) -> None:
        with located(sources), console.progress(f"metering {sources.shown}"):
            module = parse(compiled.ptx)
            skip, warnings = unmetered(module, sources, settings, toolchain)
            metered = _checked(module, settings._replace(skip=skip), toolchain, sources)
            metered = metered._replace(warnings=[*warnings, *metered.warnings])
        (folder / "metered.json").write_bytes(text.to_json(metered))

    programs = toolchain.inputs(for_ptx=sources.is_ptx)
    key = [snapshots.of_tool(), compiled.key, sources.files[: sources.trusted], settings, programs]
    return metering.Metered(*json.loads((cache.result("metered", key, fill) / "metered.json").read_bytes()))


@contextmanager
def located(sources: Sources) -> Iterator[None]:
    """Name the file in a refusal."""
    try:
        yield
    except PtxError as error:
        place = f"{sources.shown}:{error.line}" if sources.is_ptx else f"{sources.shown} (line {error.line} of its PTX)"
        raise UsageError(f"{place}: {error.problem}", error.fix) from None


def unmetered(
    module: Module, sources: Sources, settings: Settings, toolchain: Toolchain
) -> tuple[list[str], list[str]]:
    """The functions to skip, and warnings about that choice."""
    trusted = _trusted_names(module, sources, settings.arch, toolchain)
    if settings.profile != "tig":
        return [*settings.skip, *trusted], []
    ignored = sorted(tig.ignored_names(sources) & module.definitions().keys())
    reason = "TIG's network would not charge for it: its name stands in the framework or the challenge"
    return [*settings.skip, *ignored], [f"{name} is skipped. {reason}" for name in ignored if name not in trusted]


def _trusted_names(module: Module, sources: Sources, arch: str | None, toolchain: Toolchain) -> list[str]:
    """Ask the compiler what the trusted files define by themselves. Nothing in a later file can add to that."""
    if not sources.trusted:
        return []

    def all_defined(files: Sources) -> dict[str, Function]:
        return parse(compiler.to_ptx(files, toolchain, arch, ["--keep-device-functions"]).ptx).definitions()

    trusted = all_defined(sources._replace(files=sources.files[: sources.trusted], trusted=0))
    names = [name for name in module.definitions() if name in trusted and not name.startswith(_LIBRARY)]
    if not all(trusted[name].is_kernel for name in names):
        # The symbol of a function that nvcc inlined is free for the taking. With that function kept, it clashes.
        all_defined(sources)
    return names


def _checked(module: Module, settings: Settings, toolchain: Toolchain, sources: Sources) -> metering.Metered:
    metered = metering.meter(module, settings.profile, settings.skip, settings.stack)
    arch = settings.arch or module.target
    if not settings.arch and module.architecture < (oldest := compiler.oldest_arch(toolchain)):  # ptxas has dropped it.
        arch = str(oldest)

    def registers(ptx: str) -> dict[str, int]:
        linking = ["-c"] if metered.needs_linking else []
        return ptxas.assemble([toolchain.ptxas(module.version), f"-arch=sm_{arch}", *linking], ptx).registers

    def registers_unmetered() -> dict[str, int]:
        try:
            return registers(module.source)
        except ptxas.Rejected as error:
            name = sources.shown if sources.is_ptx else f"the PTX of {sources.shown}"
            messages = error.messages.replace("checked.ptx", name)
            fix = "name a newer one with --ptxas" if "Unsupported .version" in messages else "correct what it reports"
            raise UsageError(f"ptxas rejects {name}\n{messages}", fix) from None

    try:
        counts = registers(metered.text)
    except ptxas.Rejected:
        registers_unmetered()  # If the fault is the user's, this names their line.
        raise
    counts = {name: counts[name] for name in metered.functions if name in counts}
    if caps := ptxas.caps(module, counts, registers_unmetered, relocatable=metered.needs_linking):
        metered = metering.meter(module, settings.profile, settings.skip, settings.stack, caps)
        registers(metered.text)
    return metered
