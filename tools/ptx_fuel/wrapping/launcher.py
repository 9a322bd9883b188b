"""Running the real nvcc so that each PTX file is metered between cicc, which writes it, and the steps that read it.

`nvcc --dryrun` gives the variables that nvcc's profile would set. nvcc then runs with those in place of its profile,
and with our cicc in place of its own. Everything else, from dependency files to linking, is still done by nvcc.
"""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from gpuforge.base import locations, processes
from gpuforge.errors import BuildError, MissingError
from gpuforge.store import cache
from ptx_fuel.compiling import steps, toolchain

# The settings for our cicc, as JSON.
SETTINGS = "PTX_FUEL_CICC"
# The programs called nvcc that are running already. One of them may be the user's script that calls us.
_CALLERS = "PTX_FUEL_NVCC_CALLERS"
_USERS_PATH = "PTX_FUEL_NVCC_PATH"
_CICC = re.compile(r'(?:"\$CICC_PATH/cicc"|cicc) ')


def run(arguments: Sequence[str], nvcc: str | None, profile: str, lines: bool) -> int:
    """nvcc's exit code. As a compiler launcher, we get the compiler as the first argument."""
    if arguments and re.fullmatch(r"nvcc[\d.-]*", os.path.basename(arguments[0])):
        nvcc, arguments = arguments[0], arguments[1:]
    callers = [path for path in os.environ.get(_CALLERS, "").split(os.pathsep) if path]
    program, *flags = _compiler(nvcc, callers)
    arguments = [*flags, *arguments]
    environment = os.environ | {_CALLERS: os.pathsep.join([*callers, os.path.realpath(program)])}
    environment.setdefault(_USERS_PATH, os.environ.get("PATH", os.defpath))
    plan = None if callers else _plan([program, *arguments], environment)
    compiles = [line for line in plan.lines if _CICC.match(line)] if plan else []
    if not plan or not compiles or {"--dryrun", "-dryrun"}.intersection(arguments):
        return processes.call([program, *arguments], env=environment)

    folder = plan.variables.get("CICC_PATH")
    path = plan.variables.get("PATH", os.defpath)
    cicc = os.path.join(folder, "cicc") if folder else shutil.which("cicc", path=path)
    ours = str(_cicc_folder())
    environment |= plan.variables | {"CICC_PATH": ours, "PATH": os.pathsep.join([ours, path])}
    environment[SETTINGS] = json.dumps({"cicc": cicc, "profile": profile, "lines": lines})
    needs_lines = lines and not re.search(" -g | -generate-line-info ", compiles[0])
    return processes.call([program, "--dont-use-profile", *["-lineinfo"] * needs_lines, *arguments], env=environment)


def _compiler(named: str | None, callers: Sequence[str]) -> list[str]:
    """The user's nvcc, or else the pinned one with the flags that it needs."""
    if named:
        if found := shutil.which(named):
            return [found]
        raise MissingError(f"there is no program {named}", "check its path")
    # Under a script that calls us, PATH has gained the toolkit's folders.
    for folder in os.environ.get(_USERS_PATH, os.environ.get("PATH", os.defpath)).split(os.pathsep):
        found = shutil.which("nvcc", path=folder)
        if found and os.path.realpath(found) not in callers:
            return [found]
    pinned = toolchain.Toolchain().available()
    program = pinned.nvcc()
    # Its profile looks for the libraries in lib64, and its packages have them in lib.
    return [str(program), f"-L{program.parents[1] / 'lib'}", *toolchain.host_compiler(pinned)]


def _plan(command: Sequence[str], environment: dict[str, str]) -> steps.Steps | None:
    """None if nvcc refuses the arguments. It then says so itself, with its own exit code."""
    try:
        return steps.plan(command, environment=environment)
    except BuildError:
        return None


def _cicc_folder() -> Path:
    start = f"import sys; sys.path.insert(0, {str(locations.PACKAGES)!r}); from ptx_fuel.wrapping import cicc"
    script = f'#!/bin/sh\nexec {shlex.join([sys.executable, "-P", "-c", f"{start}; sys.exit(cicc.main())"])} "$@"\n'

    def write(folder: Path) -> None:
        (folder / "cicc").write_bytes(os.fsencode(script))
        (folder / "cicc").chmod(0o755)

    return cache.entry("cicc", script, write)
