"""The runner is the interpreter that invoke and nox run in. A user's own copy of either hands over to `.venv`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.util import find_spec

from gpuforge.base import locations

_NEEDED = ("filelock", "invoke", "nox", "pip", "rattler", "yaml")


def is_equipped() -> bool:
    return locations.INSTALLED or all(map(find_spec, _NEEDED))


def command(module: str, arguments: Sequence[str]) -> list[str]:
    """The command line that runs `module` in `.venv`, from an interpreter that is not equipped."""
    return [sys.executable, str(locations.PROJECT / "run"), "--module", module, *arguments]


def nox_arguments(sessions: Sequence[str], words: Sequence[str]) -> list[str]:
    return ["--noxfile", str(locations.PROJECT / "noxfile.py"), "--sessions", *sessions, "--", *words]
