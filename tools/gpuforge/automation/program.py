"""The `gpuforge` command: invoke, with our tasks, from any directory."""

from __future__ import annotations

import sys
from typing import Any

import invoke

from gpuforge import __version__, errors
from gpuforge.base import locations
from gpuforge.base.system import streams


class _Config(invoke.Config):
    @staticmethod
    def global_defaults() -> dict[str, Any]:
        defaults = invoke.Config.global_defaults()
        defaults["tasks"]["search_root"] = str(locations.PROJECT)
        return defaults


def main() -> int:
    program = invoke.Program(
        __version__, name="gpuforge", binary="gpuforge", binary_names=["gpuforge"], config_class=_Config
    )
    streams.prepare()
    try:
        try:
            program.run(["gpuforge", *(sys.argv[1:] or ["--list"])])
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        streams.drop_unwritten()
        return errors.CLOSED_PIPE
    return 0
