"""The runner is the interpreter that invoke and nox run in. One that lacks our dependencies hands over to `.venv`."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import sys
import threading
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import NamedTuple

from gpuforge.base import digests, locations, wrapped
from gpuforge.base.system import interrupts
from gpuforge.errors import UsageError

# What a command exits with after SIGHUP, Ctrl-C or SIGTERM. No further task or session runs after that.
INTERRUPTED = (129, 130, 143)
_DEPENDENCIES = ("invoke", "nox", "pip", "rattler", "requests", "truststore", "yaml")


class Command(NamedTuple):
    """`python -m MODULE ARGUMENTS` in the runner."""

    module: str
    arguments: Sequence[str]

    @property
    def line(self) -> list[str]:
        start = ["-P", "-m"] if has_dependencies() else [str(locations.PROJECT / "run"), "--module"]
        return [sys.executable, *start, self.module, *self.arguments]

    def run(self) -> int:
        """nox runs in this process where it can, since starting it anew takes longer than an up-to-date tool does."""
        # nox changes the whole process's directory and arguments, so it cannot run in several threads at once.
        if self.module != "nox" or not has_dependencies() or threading.current_thread() is not threading.main_thread():
            return call(self.line)
        from nox import main  # It is slow to import, and listing the tasks does not need it.

        log = logging.getLogger()
        with contextlib.chdir(os.curdir), contextlib.ExitStack() as restore:  # Later tasks see none of its changes.
            restore.callback(log.setLevel, log.level)
            restore.callback(setattr, log, "handlers", list(log.handlers))
            restore.callback(setattr, sys, "argv", sys.argv)
            restore.callback(os.environ.update, dict(os.environ))
            restore.callback(os.environ.clear)
            sys.argv = ["nox", *self.arguments]
            main()
        return 0


def call(argv: Sequence[str], *, cwd: str | None = None, env: Mapping[str, str] = {}) -> int:
    """Run a command as a shell would, with `env` added to ours. It may be wrapping a user's program."""
    return interrupts.exit_code(wrapped.call(argv, cwd=cwd, env=wrapped.environment() | dict(env)))


@functools.cache
def has_dependencies() -> bool:
    return locations.INSTALLED or all(map(find_spec, _DEPENDENCIES))


def nox(sessions: Sequence[str], argv: Sequence[str]) -> Command:
    """The command that runs these sessions of our noxfile."""
    if not locations.home():  # nox cannot start without a home directory, which a container's user may lack.
        os.environ["HOME"] = str(locations.store())
    options = ["--noxfile", str(locations.PROJECT / "noxfile.py")]
    if locations.INSTALLED or not os.access(locations.PROJECT, os.W_OK):
        options += ["--envdir", str(locations.store() / "sessions" / digests.of_data(locations.PROJECT)[:8])]
    return Command("nox", [*options, "--sessions", *sessions, "--", *argv])


def builtin(name: str, argv: Sequence[str]) -> Command:
    """A module of `gpuforge.commands`. It needs no session, because the runner has all that it uses."""
    return Command("gpuforge.commands", [name, *argv])


def nox_on_source(sessions: Sequence[str], argv: Sequence[str]) -> Command:
    if locations.INSTALLED:
        raise UsageError(f"{sessions[0]} works on gpuforge's own source", "run it in a checkout")
    return nox(sessions, argv)
