"""What nvcc runs in place of cicc under `ptx-fuel nvcc`: the real one, and then the meter on the PTX that it wrote."""

from __future__ import annotations

import json
import os
import sys
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from gpuforge.base import console, processes, text
from gpuforge.errors import UsageError
from ptx_fuel import instrument
from ptx_fuel.compiling import ptxas
from ptx_fuel.ptx.module import parse
from ptx_fuel.wrapping.launcher import SETTINGS


def main() -> int:
    return console.guard(lambda: _compile(sys.argv[1:], json.loads(os.environ[SETTINGS])))


def _compile(arguments: Sequence[str], settings: Mapping[str, Any]) -> int:
    values = dict(pairwise(arguments))
    source = values.get("--orig_src_file_name", "this module")
    if any(argument in ("-lto", "-olto", "--tile-only") or "optix-ir" in argument for argument in arguments):
        console.warn(
            f"{source} is not metered: with -dlto, --optix-ir or tile code alone, what runs is not made of PTX"
        )
        return processes.call([settings["cicc"], *arguments])
    if settings["lines"] and {"-g", "-generate-line-info"}.isdisjoint(arguments):
        arguments = [*arguments, "-generate-line-info"]
    with tempfile.TemporaryDirectory() as scratch:
        # Unmetered PTX never stands at the output's path, where a build that is killed would leave it as up to date.
        draft = Path(scratch, "plain.ptx")
        redirected = (str(draft) if flag == "-o" else argument for flag, argument in pairwise(["", *arguments]))
        if code := processes.call([settings["cicc"], *redirected]):
            return code
        plain = text.decoded(draft.read_bytes())
    try:
        metered = _metered(plain, settings, values["-arch"], relocatable="--device-c" in arguments)
    except UsageError as error:
        # The program must still build. `exec` lists the launches of these kernels, with the reason.
        console.warn(f"{source} is not metered: {error.cause}")
        metered = instrument.refused(plain, f"the meter refused it: {error.cause}")
    # It is written in place, as cicc would write it, so a stream is a valid output too.
    Path("/dev/stdout" if values["-o"] == "-" else values["-o"]).write_bytes(text.encoded(metered))
    return 0


def _metered(plain: str, settings: Mapping[str, Any], arch: str, *, relocatable: bool) -> str:
    """Meter a module, and cap the registers of any kernel whose largest block the meter would make smaller."""
    options = {"profile": settings["profile"], "lines": settings["lines"], "relocatable": relocatable}
    metered = instrument.instrument(plain, **options)
    # An older nvcc has no ptxas step for PTX that it does not assemble.
    default = [f"-arch={arch.replace('compute', 'sm')}", *(["-c"] if relocatable else [])]
    caps: dict[str, int] = {}
    try:
        for flags in settings["ptxas"].get(arch) or [default]:
            counts = _registers(flags, metered)
            found = ptxas.caps(parse(plain), counts, partial(_registers, flags, plain), relocatable=relocatable)
            caps |= {name: min(cap, caps.get(name, cap)) for name, cap in found.items()}
    except ptxas.Rejected:
        return metered  # nvcc runs ptxas next, and shows what it says.
    return instrument.instrument(plain, registers=caps, **options) if caps else metered


def _registers(flags: Sequence[str], ptx: str) -> dict[str, int]:
    return ptxas.assemble(["ptxas", *flags], ptx).registers
