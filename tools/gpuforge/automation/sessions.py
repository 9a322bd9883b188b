"""What a nox session does: run a module in an environment made from the pins, in the user's own directory.

nox's own environments are not used: they cannot provision a pinned CPython, and are not safe in parallel.
"""

from __future__ import annotations

import logging
import os
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence

import nox

from gpuforge.automation import runner
from gpuforge.base import console, locations, processes
from gpuforge.errors import BuildError, UsageError
from gpuforge.provision import environments, toolchains

# nox looks for uv before every session, and says so; these sessions have no use for it.
logging.getLogger("nox").addFilter(lambda record: record.msg != "uv binary not found.")


def tool(session: nox.Session, python: str, lock: str | None, module: str, words: Sequence[str]) -> None:
    """Run a tool. nox would turn every failure into exit code 1, so a failure ends it at once, with the tool's code."""

    def run() -> int:
        return processes.call([environments.ensure(python, lock), "-I", "-m", module, *words])

    if code := _in_runner(session, run):
        sys.exit(code)


def chore(
    session: nox.Session, python: str, lock: str, *commands: Sequence[str], programs: Mapping[str, str] = {}
) -> None:
    """Run each `python -m COMMAND` on the checkout. If one fails, nox goes on to the other sessions.

    `programs` names, for each program that the commands need, the toolchain that stands in if the machine lacks it.
    """

    def run() -> int:
        if locations.INSTALLED:
            raise UsageError(f"{session.name} works on gpuforge's own source", "run it in a checkout")
        lacking = sorted({toolchain for program, toolchain in programs.items() if not shutil.which(program)})
        path = [*os.get_exec_path(), *(str(toolchains.ensure(toolchain) / "bin") for toolchain in lacking)]
        env = {
            "PATH": os.pathsep.join(path),
            "GPUFORGE_CACHE": str(locations.cache()),
            "GPUFORGE_PYTHON": sys.executable,
        }
        interpreter = environments.ensure(python, lock)
        for command in commands:
            if code := processes.call([interpreter, "-m", *command], cwd=locations.PROJECT, env=os.environ | env):
                return code
        return 0

    code = _in_runner(session, run)
    if code == BuildError.exit_code:
        session.error("see above")
    if code:
        sys.exit(code)


def _in_runner(session: nox.Session, run: Callable[[], int]) -> int:
    os.chdir(session.invoked_from)  # nox has moved to the noxfile, but relative paths are the user's
    if runner.is_equipped():
        return console.guard(run)
    again = runner.command("nox", runner.nox_arguments([session.name], session.posargs))
    return console.guard(lambda: processes.call(again))
