"""From a module's PTX to a metered cubin, with the ptxas and the options that made the original."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from gpuforge.base import processes
from gpuforge.binaries import cubins, elf, regions
from gpuforge.errors import MissingError
from gpuforge.provision import toolchains
from ptx_fuel import instrument
from ptx_fuel.compiling import ptxas
from ptx_fuel.loading.images import Refused, Source
from ptx_fuel.ptx.module import parse

# Before CUDA 13 a cubin does not record its options. These are the ones that JIT compilers vary.
_LIKELY_OPTIONS = ("", "-fmad false", "-O0", "-O0 -fmad false")
_PACKAGED_ASSEMBLERS = ("triton/backends/nvidia/bin/ptxas*", "torch/bin/ptxas", "nvidia/*/bin/ptxas")


class Assembler(NamedTuple):
    version: tuple[int, ...]
    path: str


def metered(source: Source, ptx: str, options: dict[str, Any], *, pid: int, driver: int) -> tuple[bytes, str]:
    """Returns the cubin, and the version of the ptxas that made it.

    `ptx` is the source's with any lines restored, and `options` are the meter's. The process `pid` loads it.
    The plain PTX is assembled too. Where the same ptxas is at hand, that must give the original's machine code: this
    finds options that the cubin does not record, and machine code that someone has edited.
    """
    text = cache(lambda: instrument.instrument(ptx, **options))
    refusal = Refused("its machine code is not what ptxas makes of its PTX")
    for command, must_match in _commands(source, _assemblers(pid, driver)):
        with ThreadPoolExecutor(1) as pool:  # The program is waiting, and the first command is nearly always right.
            reproduced = pool.submit(_assemble, source.ptx, command)
            try:
                result, plain = _assemble(text(), command), reproduced.result()
            except Refused as error:  # This ptxas may be too old for the PTX.
                refusal = error
                continue
        if not must_match or _machine_code(plain.cubin) == _machine_code(source.cubin):
            break
    else:
        raise refusal
    # A kernel that could be launched with 1,024 threads must still be.
    has_grown = any(count > max(64, plain.registers.get(name, 0)) for name, count in result.registers.items())
    if has_grown and (caps := ptxas.caps(parse(ptx), result.registers, lambda: plain.registers)):
        result = _assemble(instrument.instrument(ptx, **options, registers=caps), command)
    return result.cubin, _version_text(command[0])


def _commands(source: Source, assemblers: list[Assembler]) -> Iterator[tuple[list[str], bool]]:
    """The commands to try in turn, each with whether it must reproduce the original's machine code."""
    toolkit = cubins.read(regions.of_bytes(source.cubin)).toolkit if source.cubin else None
    same = [each for each in assemblers if each.version[:2] == toolkit]
    if source.options is None:
        if not same:
            release = ".".join(map(str, toolkit or ()))
            cause = f"its cubin does not record its options, and ptxas {release} is not here to find them"
            raise MissingError(cause, "")
        for each, likely in product(same, _LIKELY_OPTIONS):
            yield [each.path, "-lineinfo", "-arch", source.target, *likely.split()], True
        return
    options = [each for each in source.options if each not in ("-c", "-v")]
    exact = [each for each in same if f"V{_version_text(each.path)}\0".encode() in source.cubin]
    if exact and "-c" not in source.options:  # After `-c`, a linker has changed the code.
        yield [exact[0].path, *options], True
        return
    for each in same or assemblers:
        yield [each.path, *options], False
    yield [str(toolchains.ensure("ptxas") / "nvidia/cu13/bin/ptxas"), *options], False


def _assemble(ptx: str, command: list[str]) -> ptxas.Assembled:
    try:
        return ptxas.assemble(command, ptx)
    except ptxas.Rejected as error:
        first = re.search("(?:error|fatal) *: (.*)", error.messages)
        raise Refused(f"ptxas rejects it: {first[1] if first else error.messages[:200]}") from None


def _machine_code(cubin: bytes) -> dict[str, list[bytes]]:
    sections = elf.sections(regions.of_bytes(cubin)).items()
    return {name: [part.read() for part in parts if part] for name, parts in sections if name.startswith(".text.")}


def _assemblers(pid: int, driver: int) -> list[Assembler]:
    """Those beside the libraries that the process has loaded, and the machine's. The driver's own release is first."""
    mapped, environment = (os.fsdecode(Path(f"/proc/{pid}", name).read_bytes()) for name in ("maps", "environ"))
    packages = re.findall(r" (/.*)/(?:triton/_C|torch/lib|nvidia/[^/]+/lib)/", mapped)
    return _assemblers_in(frozenset(packages), environment, driver)


@cache
def _assemblers_in(packages: frozenset[str], environment: str, driver: int) -> list[Assembler]:
    found = [str(path) for each in packages for pattern in _PACKAGED_ASSEMBLERS for path in Path(each).glob(pattern)]
    variables = os.environ | dict(each.split("=", 1) for each in environment.split("\0") if "=" in each)
    toolkits = [*map(variables.get, ("CUDA_HOME", "CUDA_PATH")), "/usr/local/cuda"]
    toolkits += [f"{toolchains.ensure(pin)}/nvidia/cu13" for pin in ("nvcc", "ptxas") if toolchains.is_cached(pin)]
    named = [variables.get("TRITON_PTXAS_PATH"), "ptxas", *(f"{each}/bin/ptxas" for each in toolkits if each)]
    found += filter(None, (shutil.which(each, path=variables.get("PATH")) for each in named if each))
    versions = (Assembler(tuple(map(int, _version_text(path).split("."))), path) for path in set(found))
    release = (driver // 1000, driver % 1000 // 10)
    usable = (each for each in versions if 0 < each.version[0] <= release[0])
    return sorted(usable, key=lambda each: (each.version[:2] == release, each), reverse=True)


@cache
def _version_text(assembler: str) -> str:
    """Such as 13.0.88, or 0 for a program that does not say."""
    found = re.search(r", V(\d+\.\d+\.\d+)", processes.run([assembler, "--version"], step="ptxas", check=False).stdout)
    return found[1] if found else "0"
