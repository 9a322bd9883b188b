"""A CPython of a given version: the machine's own if it has one, else the pinned one."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path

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
_NONE = "-"


def ensure(version: str) -> Path:
    """The executable of CPython `version`, such as "3.12"."""
    if own := find(version):
        return own
    prefix = toolchains.ensure(f"python-{version}")
    return prefix / ("python.exe" if sys.platform == "win32" else f"bin/python{version}")


def find(version: str) -> Path | None:
    """The machine's own CPython `version`, unless `GPUFORGE_PYTHONS=pinned` rules it out."""
    if os.environ.get("GPUFORGE_PYTHONS") == "pinned":
        return None
    candidates = [sys.executable] if version == f"{sys.version_info.major}.{sys.version_info.minor}" else []
    candidates += filter(None, (shutil.which(f"python{version}", path=folder) for folder in os.get_exec_path()))
    return next(filter(None, (_resolve(candidate, version) for candidate in candidates)), None)


def _resolve(candidate: str, version: str) -> Path | None:
    """The real interpreter behind `candidate`, which may be a version manager's shim that is slow, or leads nowhere."""
    question = ["interpreter", version, candidate]
    evidence = [digests.stamp(os.stat(candidate)), os.environ.get("PYENV_VERSION")]
    answer = memos.recall(question, evidence)
    if answer is None or (answer != _NONE and not os.path.exists(answer)):
        answer = _probe(candidate, version)
        memos.remember(question, evidence, answer)
    return None if answer == _NONE else Path(answer)


def _probe(candidate: str, version: str) -> str:
    try:
        done = processes.run([candidate, "-I", "-c", _PROBE], step=f"asking {candidate} for its version", timeout=60)
    except (ForgeError, OSError):
        return _NONE
    found, _, path = done.stdout.partition(" ")
    return path if found == version else _NONE
