"""`diff`: how the work of two runs differs."""

from __future__ import annotations

import argparse
from pathlib import Path

from gpuforge.base import console
from gpuforge.errors import MismatchError, UsageError
from gpuforge.store import publish
from ptx_fuel.commands import arguments
from ptx_fuel.data import gate, names, runfile
from ptx_fuel.reporting.differences import Difference


def declare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("old", type=Path, metavar="OLD.json", help="a run, or the baseline of a test suite")
    add("new", type=Path, metavar="NEW.json", help="a later one")
    add("--fail-over", type=gate.percent, metavar="PERCENT", help="exit with 3 if any work grows by more than this")
    add("--markdown", nargs="?", const="-", metavar="FILE", help="write it for a pull request (default: to stdout)")
    arguments.add_top(parser)
    arguments.add_json(parser)


def main(options: argparse.Namespace) -> None:
    if is_saved := options.markdown not in (None, "-"):
        runfile.check_output(Path(options.markdown), "a comparison", "### GPU work")
    old, new = runfile.read(options.old), runfile.read(options.new)
    difference = Difference(old, new, options.fail_over)
    lines = difference.markdown if options.markdown == "-" else difference.text
    if is_saved:
        publish.file(
            Path(options.markdown), "\n".join([*difference.markdown(options.top), ""]).encode(errors="replace")
        )
    console.result(lines(options.top), difference.to_data(), as_json=options.json)
    if difference.over:
        grown = list(dict.fromkeys(test or names.label(growth.name) for test, growth in difference.over))
        cause = console.printable(f"work grew by more than {float(options.fail_over):g}% in: {console.listed(grown)}")
        raise MismatchError(cause, f"make them cheaper, or accept {options.new} as the new baseline")
    if difference.verdict == "unknown":
        cause = console.printable(f"whether work grew is unknown: {difference.unknown[0]}")
        raise UsageError(cause, "compare whole runs from one kind of machine, or make the new one the baseline")
