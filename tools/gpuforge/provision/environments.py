"""Virtual environments in the cache, each reused until its lock file or its interpreter changes."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from gpuforge.base import console, locations, processes
from gpuforge.provision import interpreters, pypi, requirements
from gpuforge.store import cache


def ensure(version: str, lock: str | None) -> Path:
    """The interpreter of an environment with CPython `version`, `pins/locks/LOCK.txt` and gpuforge's own packages."""
    base = interpreters.ensure(version)
    locked = [*map(str, requirements.entries(lock))] if lock else []
    status = base.stat()
    key = [base, status.st_size, status.st_mtime_ns, locked, locations.PACKAGES, locations.cache()]

    def make(folder: Path) -> None:
        with console.progress(f"making the {lock or 'bare'} environment on CPython {version}"):
            _create(folder, base, version, locked)

    return _python(cache.entry("environments", key, make))


def _create(folder: Path, base: Path, version: str, locked: list[str]) -> None:
    processes.run([base, "-I", "-m", "venv", "--without-pip", folder], step="making a virtual environment")
    if locked:
        pypi.install(_python(folder), version, locked, step="installing the locked requirements")
    # Last on the path, so that the locked packages win; and in ASCII, because Python reads this file in the locale.
    site = folder / ("Lib" if sys.platform == "win32" else f"lib/python{version}") / "site-packages"
    line = f"import os, sys; sys.path.append(os.fsdecode({os.fsencode(locations.PACKAGES)!r}))\n"
    (site / "gpuforge.pth").write_text(line, encoding="ascii")


def _python(folder: Path) -> Path:
    return folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
