"""A CPython of a given version: the machine's own if it has one, else the pinned one."""

from __future__ import annotations

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpuforge.base import digests, memos, processes
from gpuforge.errors import ForgeError
from gpuforge.provision import toolchains

# It prints nothing for an interpreter that cannot make an environment with pip, as Debian's cannot without a package.
_PROBE = """
import ensurepip, os, ssl, sys, sysconfig, venv
if sys.implementation.name == "cpython" and not sysconfig.get_config_var("Py_GIL_DISABLED"):
    path = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
    sys.stdout.buffer.write(b"%d.%d " % sys.version_info[:2] + os.fsencode(path))
"""


class Interpreter(NamedTuple):
    # Such as "3.12".
    version: str
    # The real executable, behind any shim or virtual environment.
    path: Path

    def is_at_least(self, version: str) -> bool:
        return [*map(int, self.version.split("."))] >= [*map(int, version.split("."))]


def ensure(version: str) -> Path:
    """The executable of CPython `version`."""
    return find(version) or pinned(version)


def is_pinned(version: str) -> bool:
    return f"python-{version}" in toolchains.names()


def pinned(version: str) -> Path:
    prefix = toolchains.ensure(f"python-{version}")
    return prefix / ("python.exe" if sys.platform == "win32" else f"bin/python{version}")


def find(version: str, *, retry: bool = True) -> Path | None:
    """The machine's own CPython `version`, unless `GPUFORGE_PYTHONS=pinned` rules it out."""
    if os.environ.get("GPUFORGE_PYTHONS") == "pinned":
        return None
    candidates = [sys.executable] if version == f"{sys.version_info.major}.{sys.version_info.minor}" else []
    candidates += filter(None, (shutil.which(f"python{version}", path=folder) for folder in os.get_exec_path()))
    described = filter(None, (describe(each, retry=retry) for each in candidates))
    return next((each.path for each in described if each.version == version), None)


def describe(executable: str | Path, *, retry: bool = True) -> Interpreter | None:
    """The CPython behind `executable`, which may be a version manager's shim that is slow, or leads nowhere.

    With `retry`, one that was unfit is asked again: installing python3-venv changes the answer, but not the executable.
    """
    question = ["interpreter", str(executable)]
    evidence = [digests.stamp(os.stat(executable)), os.environ.get("PYENV_VERSION")]
    answer = memos.recall(question, evidence)
    if answer is None or (not os.path.exists(answer.partition(" ")[2]) if answer else retry):
        answer = ""
        with suppress(ForgeError, OSError):
            answer = processes.run([executable, "-I", "-c", _PROBE], step=f"trying {executable}", timeout=60).stdout
        memos.remember(question, evidence, answer)
    version, _, path = answer.partition(" ")
    return Interpreter(version, Path(path)) if path else None
