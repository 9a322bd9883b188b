"""`build_ptx`: `ptx-fuel build` under the name that TIG's `build_algorithm` calls."""

from __future__ import annotations

from collections.abc import Sequence

from gpuforge.base import console
from gpuforge.base.command_line import Parser
from ptx_fuel.commands import build


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(prog="build_ptx", description="Compile and meter an algorithm in TIG's tree.")
    build.declare(parser)
    options = parser.parse_args(argv)
    return console.guard(lambda: build.main(options))


if __name__ == "__main__":
    raise SystemExit(main())
