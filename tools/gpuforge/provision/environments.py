"""Virtual environments in the cache, each reused until its lock file or its interpreter changes."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from gpuforge.base import console, files, locations, processes
from gpuforge.provision import interpreters, pypi, requirements
from gpuforge.provision.interpreters import Interpreter
from gpuforge.store import cache


def ensure(version: str, lock: str | None) -> Path:
    """The interpreter of an environment with CPython `version` and the packages of `pins/locks/LOCK.txt`."""
    return python_in(_ensure(Interpreter(version, interpreters.ensure(version)), lock, compile_now=True))


def link(environment: Path, base: Interpreter, lock: str | None) -> None:
    """Let another environment of `base` import the lock's packages from the cache, and gpuforge's own."""
    # Sessions write bytecode as they go, which is quicker than compiling every module now.
    locked = [_site_packages(_ensure(base, lock, compile_now=False), base)] if lock else []
    # gpuforge comes last, because when it is installed, so are packages of other versions beside it.
    lines = [*_calls("site.addsitedir", locked), *_calls("sys.path.append", [locations.PACKAGES])]
    content, path = "".join(lines).encode("ascii"), _site_packages(environment, base) / "gpuforge.pth"
    if not path.exists() or path.read_bytes() != content:
        files.write(path, content)


def python_in(environment: Path) -> Path:
    return environment / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def _ensure(base: Interpreter, lock: str | None, *, compile_now: bool) -> Path:
    locked = [*map(str, requirements.entries(lock))] if lock else []
    status = base.path.stat()
    key = [base.path.resolve(), status.st_size, status.st_mtime_ns, locked, locations.cache()]

    def make(folder: Path) -> None:
        with console.progress(f"making the {lock or 'bare'} environment on CPython {base.version}"):
            processes.run([base.path, "-I", "-m", "venv", "--without-pip", folder], step="making an environment")
            if locked:
                step = "installing the locked requirements"
                pypi.install(python_in(folder), base.version, locked, step=step, compile_now=compile_now)

    return cache.entry("environments", key, make)


def _site_packages(environment: Path, base: Interpreter) -> Path:
    return environment / ("Lib" if sys.platform == "win32" else f"lib/python{base.version}") / "site-packages"


def _calls(function: str, folders: Sequence[Path]) -> list[str]:
    """Lines of a .pth file. They are ASCII, because Python reads that file in the locale's encoding."""
    return [f"import os, site, sys; {function}(os.fsdecode({os.fsencode(folder)!r}))\n" for folder in folders]
