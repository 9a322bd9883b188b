"""`example`: `build`, on a bundled tree like TIG's."""

from __future__ import annotations

import argparse
from pathlib import Path

from ptx_fuel.commands import arguments, build
from ptx_fuel.compiling import tig

_ROOT = Path(__file__).parents[1] / "example"
_CHALLENGE, _ALGORITHM = "closest_point", "linear_scan"


def declare(parser: argparse.ArgumentParser) -> None:
    arguments.add_common(parser, "tig")
    output = tig.output(Path("build/ptx_fuel"), _CHALLENGE, _ALGORITHM)
    parser.set_defaults(root=_ROOT, challenge=_CHALLENGE, algorithm=_ALGORITHM, output=output)
    parser.set_defaults(extra_cu_files=[], skip=[], stack=None)


def main(options: argparse.Namespace) -> None:
    build.main(options)
