"""The `gpuforge` command: invoke, with our tasks, from any directory."""

from __future__ import annotations

import sys

import invoke.main

from gpuforge import __version__
from gpuforge.base import locations


def main() -> None:
    # `forwarding` finds the running program under this name, as it does when `invoke` itself is the command.
    invoke.main.program = invoke.Program(__version__, name="gpuforge", binary="gpuforge", binary_names=["gpuforge"])
    words = sys.argv[1:] or ["--list"]
    invoke.main.program.run(["gpuforge", "--search-root", str(locations.PROJECT), *words])
