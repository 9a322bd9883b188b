"""`report`: what each function, loop and source line costs."""

from __future__ import annotations

import argparse
from pathlib import Path

from gpuforge.base import console
from ptx_fuel.commands import arguments
from ptx_fuel.compiling import toolchain
from ptx_fuel.compiling.sources import Settings


def declare(parser: argparse.ArgumentParser) -> None:
    arguments.add_common(parser, "weighted")
    arguments.add_input(parser)
    parser.add_argument("--html", nargs="?", const="-", metavar="FILE", help="write one page (default: to stdout)")


def main(options: argparse.Namespace) -> None:
    from ptx_fuel.reporting import costs, page, plain

    compilers = toolchain.choose(options.nvcc, options.ptxas)
    report = costs.of(arguments.input_of(options), Settings(options.profile, options.arch), compilers)
    if options.html is None:
        console.result(plain.lines(report), report.to_data(), as_json=options.json)
    elif options.html == "-":
        console.result([page.html(report)], report.to_data() | {"html": page.html(report)}, as_json=options.json)
    else:
        path = page.write(report, Path(options.html))
        console.result([path], report.to_data() | {"path": path}, as_json=options.json)
