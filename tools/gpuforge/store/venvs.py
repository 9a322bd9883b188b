"""Virtual environments in the cache, each reused until its lock or its interpreter changes.

An environment holds its own path and its interpreter's, so a cache that has moved makes it again from the kept wheels.
"""

import os
import sys
from pathlib import Path
from typing import Optional

from gpuforge.base import console, locations, lock_files, pip, processes
from gpuforge.store import cache, wheels

_KIND = "environments"


def ensure(python: locations.StrPath, lock: Optional[str], *, own_pip: bool = False, compiled: bool = False) -> Path:
    """The folder of an environment of `python` with the packages of `pins/locks/LOCK.txt`.

    With `own_pip`, this process's pip installs them. Otherwise the environment gets the pip that `python` came with.
    """
    locked = lock_files.read(lock) if lock else []
    base = Path(os.path.realpath(python))
    status = base.stat()
    key = [base, status.st_size, status.st_mtime_ns, list(map(str, locked)), locations.cache()]

    def make(folder: Path) -> None:
        with console.progress(f"making the {lock or 'bare'} environment on {base.name}"):
            # venv could install pip too, but it hides why that failed.
            processes.run([base, "-I", "-m", "venv", "--without-pip", folder], step="making an environment")
            if locked:
                option = "--compile" if compiled else "--no-compile"
                wheels.install(_pip(python_in(folder), own_pip), locked, option, step=f"installing the lock {lock}")

    wheels.touch(locked)
    folder = cache.entry(_KIND, key, make)
    # If `python` is a version manager's shim, the CPython that it led to may have been removed.
    return folder if python_in(folder).exists() else cache.entry(_KIND, key, make, replace=True)


def python_in(environment: Path) -> Path:
    return environment / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def _pip(python: Path, own: bool) -> processes.Command:
    if own:
        return [*pip.OWN, "--python", python]
    processes.run([python, "-I", "-m", "ensurepip"], step="installing pip", env=pip.environment(), keep_locks=True)
    return [python, "-I", "-m", "pip"]
