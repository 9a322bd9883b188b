"""What our nox sessions call in the place of `session.install` and `session.run`.

A session's environment is nox's own, under `.nox/`. The packages of its lock are installed once, in the cache, and
the environment links to them. So making it again is quick and needs no network, and sessions with one lock share them.
"""

from __future__ import annotations

import contextlib
import locale
import os
import re
import shutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

import nox
import nox.command
from nox.virtualenv import ProcessEnv, VirtualEnv

from gpuforge.automation import internals, runner
from gpuforge.base import console, digests, locations, lock_files, locks, text
from gpuforge.errors import UsageError
from gpuforge.provision import environments, interpreters, toolchains

T = TypeVar("T")

# It is written last, and names what the environment was made from. Without it, the environment is made again.
_STAMP = "gpuforge-stamp"
_OLDEST_WITHOUT_A_LOCK = "3.6"

# nox works in the noxfile's folder, but relative paths in arguments and settings are relative to where it was started.
_user_directory = os.curdir


def configure() -> None:
    """Have nox take missing interpreters from the pins, and make environments safely. A noxfile calls this once."""
    internals.on_starting_sessions(_start, _create)
    if runner.has_dependencies():  # Any other nox only hands over, and may be too old for these settings.
        nox.options.reuse_venv = "yes"
        nox.options.error_on_missing_interpreters = True


def install(session: nox.Session, lock: str | None) -> None:
    """Give the session gpuforge and the packages of `pins/locks/LOCK.txt`, if its CPython is new enough for them."""

    def link() -> None:
        python = interpreters.describe(_python(session))
        oldest = lock_files.oldest_python(lock) if lock else _OLDEST_WITHOUT_A_LOCK
        if not python or not python.is_at_least(oldest):
            found = f"CPython {python.version}" if python else "that interpreter"
            raise UsageError(f"{session.name} cannot run on {found}", f"choose CPython {oldest} or later, with venv")
        if session.venv_backend != "none" and not internals.skips_installing(session):
            environments.link(Path(session.virtualenv.location), python, lock)

    _reported(link)


def run_tool(session: nox.Session, module: str, *argv: str) -> None:
    """Run `python -m MODULE` in the user's directory, and with the user's PATH, since paths are theirs."""
    isolated = [] if session.venv_backend == "none" else ["-I"]
    _run(session, [*isolated, "-m", module, *argv], None, {})


def run_on_source(session: nox.Session, module: str, *argv: str, programs: Mapping[str, str] = {}) -> None:
    """Run `python -m MODULE` in the checkout.

    `programs` names, for each program that it needs, the toolchain to use if the machine lacks that program.
    """

    def search_path() -> list[str]:
        lacking = sorted({toolchain for program, toolchain in programs.items() if not shutil.which(program)})
        return [*os.get_exec_path(), *(str(toolchains.ensure(toolchain) / "bin") for toolchain in lacking)]

    # Without bytecode, which containers often turn off, each program that a test starts would compile gpuforge anew.
    env = {"PATH": os.pathsep.join(_reported(search_path)), "PYTHONDONTWRITEBYTECODE": ""}
    _run(session, ["-m", module, *argv], str(locations.PROJECT), env)


def _run(session: nox.Session, arguments: list[str], cwd: str | None, env: Mapping[str, str]) -> None:
    if internals.skips_running(session):
        session.log("Skipping the run, as --install-only is set.")
        return

    # A tool on CPython 3.6 has the runner do what needs a newer Python.
    whole = {**env, "GPUFORGE_PYTHON": sys.executable}
    _fail_on(_reported(lambda: runner.call([str(_python(session)), *arguments], cwd=cwd, env=whole)))


def _python(session: nox.Session) -> Path:
    if session.venv_backend == "none":
        return Path(sys.executable)
    return Path(session.bin, "python.exe" if sys.platform == "win32" else "python")


def _reported(action: Callable[[], T]) -> T:
    """The action's result. An error is printed as a tool would print it, and fails the session with its exit code."""
    results = []
    with contextlib.chdir(_user_directory):
        _fail_on(console.guard(lambda: results.append(action())))
    return results[0]


def _fail_on(code: int) -> None:
    if code:
        internals.exit_nox_with(code)
        raise KeyboardInterrupt if code in runner.INTERRUPTED else nox.command.CommandFailed


def _start(directory: str) -> None:
    """A user's own nox may lack our dependencies, or be too old. The pinned one then runs its whole command line."""
    if not runner.has_dependencies():
        line = runner.Command("nox", sys.argv[1:]).line
        sys.exit(console.guard(lambda: runner.call(line, cwd=directory)))
    global _user_directory
    _user_directory = directory


def _create(environment: ProcessEnv) -> None:
    _reported(lambda: _create_virtualenv(environment) if isinstance(environment, VirtualEnv) else environment.create())


def _create_virtualenv(environment: VirtualEnv) -> None:
    # In the C locale, CPython 3.6 cannot start from a path with accents. Later releases use UTF-8 there anyway.
    if environment.interpreter == "3.6" and locale.setlocale(locale.LC_CTYPE) in ("C", "POSIX"):
        os.environ["LC_ALL"] = "C.UTF-8"
    if environment.venv_backend == "venv":
        environment.venv_params.append("--without-pip")  # The pip that comes with CPython is not pinned.
    folder = Path(environment.location)
    stamp = folder / _STAMP
    interpreter = _interpreter(environment, is_new=not (environment.reuse_existing and stamp.exists()))
    made_from = digests.of_data([folder, interpreter, digests.stamp(interpreter.stat())[:2]])
    with locks.held(f"{folder}.lock", f"the environment {folder}"):
        if not environment.reuse_existing or text.read_if_any(stamp) != made_from:
            environment.reuse_existing = False
            stamp.unlink(missing_ok=True)
        if environment.create():
            stamp.write_text(made_from)


def _interpreter(environment: VirtualEnv, *, is_new: bool) -> Path:
    """For `--download-python`, to download is to take the pinned one."""
    version, download, found = environment.interpreter or "", environment.download_python, None
    if re.fullmatch(r"3\.\d+", version):
        if download != "always":
            found = interpreters.find(version, retry=is_new)  # A shim that leads nowhere is slow to say so.
        if not found and download != "never" and interpreters.is_pinned(version):
            found = interpreters.pinned(version)
        environment.download_python = "never"  # nox may look further, but what it would download is not pinned.
    return internals.base_interpreter(environment, found)
