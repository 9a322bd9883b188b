"""Environments for a version of CPython, and the link through which a nox session uses one."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from gpuforge.base import files, locations
from gpuforge.provision import interpreters
from gpuforge.provision.interpreters import Interpreter
from gpuforge.store import venvs


def ensure(version: str, lock: str | None) -> Path:
    """The interpreter of an environment with CPython `version` and the packages of `pins/locks/LOCK.txt`."""
    return venvs.python_in(_ensure(Interpreter(version, interpreters.ensure(version)), lock, compiled=True))


def link(environment: Path, base: Interpreter, lock: str | None) -> None:
    """Let another environment of `base` import the lock's packages from the cache, and gpuforge's own."""
    # Sessions write bytecode as they go, which is quicker than compiling every module now.
    locked = [_site_packages(_ensure(base, lock, compiled=False), base)] if lock else []
    # gpuforge comes last, because when it is installed, so are packages of other versions beside it.
    calls = [*(("site.addsitedir", folder) for folder in locked), ("sys.path.append", locations.PACKAGES)]
    # The lines are ASCII, because Python reads a .pth file in the locale's encoding.
    lines = (f"import os, site, sys; {call}(os.fsdecode({os.fsencode(folder)!r}))\n" for call, folder in calls)
    content, path = "".join(lines).encode("ascii"), _site_packages(environment, base) / "gpuforge.pth"
    if not path.exists() or path.read_bytes() != content:
        files.write(path, content)


def _ensure(base: Interpreter, lock: str | None, *, compiled: bool) -> Path:
    """Our pip runs on every CPython that gpuforge itself runs on, but need not on an older one."""
    return venvs.ensure(base.path, lock, own_pip=base.is_at_least("3.11"), compiled=compiled)


def _site_packages(environment: Path, base: Interpreter) -> Path:
    return environment / ("Lib" if sys.platform == "win32" else f"lib/python{base.version}") / "site-packages"
