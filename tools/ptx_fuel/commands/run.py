"""`run`: launch one kernel under a limit."""

from __future__ import annotations

import argparse
import ctypes
import struct
from pathlib import Path

from gpuforge.base import console, text
from gpuforge.errors import BuildError, UsageError
from ptx_fuel import contract
from ptx_fuel.analysis.admission import source_name
from ptx_fuel.commands import arguments
from ptx_fuel.commands.arguments import number
from ptx_fuel.compiling import pipeline, toolchain
from ptx_fuel.compiling.sources import Settings, Sources
from ptx_fuel.driver import Argument, Buffer, Device, DriverError, Program
from ptx_fuel.ptx.module import Function, Parameter, parse
from ptx_fuel.totals import with_limit

_FLOATS = {"f32": "f", "f64": "d"}
# This leaves room for the frame that passes the stated stack, and for what the kernel itself holds.
_STACK_MARGIN = 4096


def declare(parser: argparse.ArgumentParser) -> None:
    arguments.add_common(parser, "weighted")
    arguments.add_input(parser)
    add = parser.add_argument
    add("kernel", metavar="KERNEL", help="its name")
    add("arguments", nargs="*", metavar="ARG", help="a number, zeros:BYTES or file:PATH, for each parameter")
    add("--grid", type=_shape, default=[1], metavar="X[,Y,Z]", help="blocks (default: 1)")
    add("--block", type=_shape, default=[1], metavar="X[,Y,Z]", help="threads in a block (default: 1)")
    add("--shared", type=number, default=0, metavar="BYTES", help="dynamic shared memory (default: 0)")
    add("--cooperative", action="store_true", help="run all blocks at once (default: if the kernel uses grid.sync)")
    add("--limit", type=number, default=2**64 - 1, metavar="FUEL", help="the limit (default: none)")
    add("--seed", type=number, default=0, help="the signature's first value (default: 0)")
    arguments.add_skip(parser)
    arguments.add_stack(parser, 4096)


def main(options: argparse.Namespace) -> int:
    sources, compilers = (
        arguments.input_of(options),
        toolchain.choose(options.nvcc, options.ptxas, prefer_installed=True),
    )
    device, name = Device(), options.kernel
    ptx = _metered(sources, Settings(options.profile, options.arch, options.skip, options.stack), compilers)
    with pipeline.located(sources):
        kernel = _kernel(ptx, name)
    parameters = kernel.parameters()
    if len(parameters) != len(options.arguments):
        wanted = f"{len(parameters)} arguments ({', '.join(each.type for each in parameters)})"
        raise UsageError(f"{name} takes {wanted}, and has {len(options.arguments)}", "give one for each")
    values = [_argument(device, *pair) for pair in zip(options.arguments, parameters, strict=True)]
    device.set_stack(options.stack + _STACK_MARGIN)
    program = Program(device, with_limit(ptx, options.limit))
    program.initialize(options.seed)
    # A grid's barrier is found through %envreg, which only a cooperative launch sets.
    cooperative = options.cooperative or any("%envreg" in statement.text for statement in kernel.instructions())
    program.launcher(kernel.name, options.grid, options.block, values, options.shared, cooperative=cooperative)()
    try:
        totals = program.totals()
    except DriverError as error:
        fix = "check its arguments, and whether it needs --cooperative; the limit also stops some kernels with a trap"
        raise BuildError(f"{name} failed on the GPU: {error.name}", fix) from None
    shown = {"fuel": totals.fuel, "signature": f"{totals.signature:#018x}", "status": totals.status}
    console.result(console.table([(name, str(value)) for name, value in shown.items()]), shown, as_json=options.json)
    return 1 if totals.error else 0


def _shape(argument: str) -> list[int]:
    shape = [number(part) for part in argument.split(",")]
    if len(shape) > 3 or not all(0 < size < 1 << 31 for size in shape):
        raise argparse.ArgumentTypeError(f"{argument!r} is not one to three sizes, such as 16,16")
    return shape


def _metered(sources: Sources, settings: Settings, compilers: toolchain.Toolchain) -> str:
    """PTX that is metered already runs as it is."""
    if sources.is_ptx and contract.LIMIT in (ptx := text.read_text(sources.base / sources.files[0])):
        return ptx
    metered = pipeline.make(sources, settings, compilers.available())
    for message in metered.warnings:
        console.warn(message)
    return metered.text


def _kernel(ptx: str, name: str) -> Function:
    kernels = [function for function in parse(ptx).definitions().values() if function.is_kernel]
    found = [each for each in kernels if each.name == name]
    found = found or [each for each in kernels if source_name(each.name) == name]
    if len(found) != 1:
        names = (each.name for each in found or kernels if each.name not in contract.KERNELS)
        raise UsageError(f"{len(found) or 'no'} kernels are called {name}", f"choose from: {', '.join(names)}")
    return found[0]


def _argument(device: Device, given: str, parameter: Parameter) -> Argument:
    kind, _, value = given.partition(":")
    fix = "give a number, or zeros:BYTES or file:PATH for a pointer; a structure needs the Python API"
    try:
        if kind in ("zeros", "file") and parameter.type in ("u64", "b64", "s64"):
            return Buffer(device, Path(value).read_bytes() if kind == "file" else int(value, 0))
        if parameter.type in _FLOATS:
            content = struct.pack(_FLOATS[parameter.type], float(given))
        elif parameter.type != "b8":
            number = int(given, 0)
            content = number.to_bytes(int(parameter.type[1:]) // 8, "little", signed=number < 0)
        else:
            raise ValueError
    except (ValueError, OverflowError):
        raise UsageError(f"{given!r} does not fit the {parameter.type} parameter {parameter.name}", fix) from None
    return ctypes.create_string_buffer(content)
