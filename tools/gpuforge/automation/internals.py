"""All that touches private parts of invoke or nox. Each function says why no public way will do.

`pyproject.toml` names the versions of both that this was tested with. Each library is imported where it is used,
because a user's own invoke may come without nox, and their own nox without invoke.
"""

from __future__ import annotations

import functools
import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    import nox
    from invoke import Program
    from nox.virtualenv import ProcessEnv, VirtualEnv


@functools.cache
def on_parsing_tasks(handler: Callable[[Program, Callable[[Program], None]], None]) -> None:
    """Let `handler` parse the tasks of every run of invoke. It is given invoke's own way to do that.

    A task has no say in how its arguments are parsed, and a `tasks.py` cannot choose the `Program` that loads it.
    """
    from invoke import Program

    original = Program.parse_tasks
    Program.parse_tasks = lambda self: handler(self, original)  # type: ignore[method-assign]


@functools.cache
def on_starting_sessions(start: Callable[[str], None], create: Callable[[ProcessEnv], None]) -> None:
    """Before each session, give `start` the directory that nox was started in, and let `create` make the environment.

    nox has no setting for where a missing interpreter comes from, and takes no lock while it makes an environment.
    """
    from nox import sessions, virtualenv

    def create_venv(self: sessions.SessionRunner) -> None:
        start(self.global_config.invoked_from)
        self.venv = virtualenv.get_virtualenv(
            *sessions.resolve_venv_backends(self.global_config, self.func),
            download_python=sessions.resolve_download_python(self.global_config, self.func),
            envdir=self.envdir,
            reuse_existing=self.reuse_existing_venv(),
            interpreter=self.func.python,
            venv_params=self.func.venv_params or (),
        )
        create(self.venv)

    sessions.SessionRunner._create_venv = create_venv  # type: ignore[method-assign]
    # Our environments have no use for uv, and no scripts whose first line a long path could break.
    noise = ("uv binary not found", "The virtualenv name was hashed", "The virtualenv path")
    logging.getLogger("nox").addFilter(lambda record: not str(record.msg).startswith(noise))


def base_interpreter(environment: VirtualEnv, chosen: Path | None) -> Path:
    """Have the environment made from `chosen`, or else from what nox itself finds, which it does not tell a noxfile."""
    environment._resolved = str(chosen) if chosen else None
    return Path(environment._resolved_interpreter)


def skips_running(session: nox.Session) -> bool:
    """`--install-only`, which nox tells only `session.run`. That passes on neither signals nor exit codes."""
    return bool(session._runner.global_config.install_only)


def skips_installing(session: nox.Session) -> bool:
    """`--no-install` on a reused environment, which nox tells only `session.install`. That cannot use our cache."""
    return bool(session._runner.global_config.no_install and session.virtualenv._reused)


def exit_nox_with(code: int) -> None:
    """Make nox exit with `code`, after its summary and its report. By itself it exits with 1 after any failure."""
    original = sys.exit

    def exit_once(_status: object = None) -> NoReturn:
        sys.exit = original
        original(code)  # After several failures this is the first one's `exit_once`, so the first decides.

    sys.exit = exit_once
