"""What a nox session does: run a module in an environment made from the pins, in the user's own directory.

nox's own environments are not used: they cannot provision a pinned CPython, and are not safe in parallel.
"""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import nox

from gpuforge import console, environments, places, processes
from gpuforge.doors import runner
from gpuforge.errors import INTERRUPTED, UsageError

# nox looks for uv before every session, and says so; these sessions have no use for it.
logging.getLogger("nox").addFilter(lambda record: record.msg != "uv binary not found.")


def tool(session: nox.Session, python: str, lock: str | None, module: str, words: Sequence[str]) -> None:
    """Run a tool. nox would turn every failure into exit code 1, so a failure ends it at once, with the tool's code."""
    if code := _run(session, python, lock, ["-I", "-m", module, *words], Path(session.invoked_from), {}):
        sys.exit(code)


def chore(session: nox.Session, python: str, lock: str, *commands: Sequence[str]) -> None:
    """Run `python -m COMMAND` on the checkout. After a failure, nox goes on to the other sessions."""
    if places.INSTALLED:
        error = UsageError(f"{session.name} works on gpuforge's own source", "run it in a checkout")
        console.note(f"error: {error}")
        sys.exit(error.exit_code)
    for command in commands:
        code = _run(session, python, lock, ["-m", *command], places.PROJECT, {"GPUFORGE_PYTHON": sys.executable})
        if code >= INTERRUPTED:
            sys.exit(code)
        if code:
            session.error(f"{command[0]} ended with exit code {code}")
        if not runner.is_equipped():
            return  # the whole session has been run elsewhere


def _run(
    session: nox.Session, python: str, lock: str | None, arguments: Sequence[str], cwd: Path, env: Mapping[str, str]
) -> int:
    def run() -> int:
        os.chdir(session.invoked_from)  # nox has moved to the noxfile, but a relative $GPUFORGE_CACHE is the user's
        if not runner.is_equipped():
            return processes.call(runner.command("nox", runner.nox_arguments([session.name], session.posargs)))
        settings = {**os.environ, "GPUFORGE_CACHE": str(places.cache()), **env}
        return processes.call([environments.ensure(python, lock), *arguments], cwd=cwd, env=settings)

    return console.guard(run)
