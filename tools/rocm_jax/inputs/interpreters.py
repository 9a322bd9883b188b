"""Finding CPython interpreters. Each is run before it is believed: a version manager's shim may lead nowhere."""

import functools
import glob
import os
import re
import sys
from contextlib import suppress
from typing import Iterator, List, Sequence, Tuple

from gpuforge.base import processes
from gpuforge.errors import ForgeError, MissingError
from rocm_jax.inputs.jax_tree import numbers

_MANYLINUX = "/opt/python"
_QUESTION = """
import importlib.util, sys
print("answer", sys.implementation.name, "%d.%d" % sys.version_info[:2], bool(importlib.util.find_spec("ensurepip")))
"""
_OLDEST_FOR_TOOLS = "3.10"


def find(version: str, named: Sequence[str]) -> str:
    """CPython X.Y: among those `named`, else in manylinux's place, else on PATH, else the one that is running."""
    manylinux = "{0}/cp{1}-cp{1}/bin".format(_MANYLINUX, version.replace(".", ""))
    for path in [*named, f"{manylinux}/python", *_on_path(f"python{version}"), *_running()]:
        if ask(path)[0] == version:
            return path
    fix = "install it, name it with --python, or change --python-versions"
    raise MissingError(f"there is no working CPython {version} in {manylinux} or on PATH", fix)


def for_tools(named: Sequence[str]) -> Tuple[str, str]:
    """The version and the path of any CPython that can hold the repair tools."""
    manylinux = sorted(glob.glob(f"{_MANYLINUX}/cp3??-cp3??/bin/python"))
    for path in [*named, *_running(), *manylinux, *_on_path("python3"), *_on_path("python3.[1-9][0-9]")]:
        version, has_ensurepip = ask(path)
        if has_ensurepip and numbers(version) >= numbers(_OLDEST_FOR_TOOLS):
            return version, path
    fix = "install one (on Debian, with python3-venv), and put it on PATH or name it with --python"
    raise MissingError(f"the repair tools need CPython {_OLDEST_FOR_TOOLS} or newer with venv, and none was found", fix)


@functools.lru_cache(maxsize=None)
def ask(path: str) -> Tuple[str, bool]:
    """Its version, which is empty if it is not a working CPython, and whether it can give an environment pip."""
    with suppress(ForgeError, OSError):
        said = processes.stream([path, "-I", "-c", _QUESTION], step=f"running {path}", timeout=30)
        for version, has_ensurepip in re.findall(r"answer cpython (\S+) (\w+)", said):
            return version, has_ensurepip == "True"
    return "", False


def _running() -> List[str]:
    """A nox session runs this tool on 3.6, and names the newer Python that runs nox. There may be no other."""
    return [sys.executable, os.environ.get("GPUFORGE_PYTHON") or sys.executable]


def _on_path(pattern: str) -> Iterator[str]:
    for folder in os.get_exec_path():
        yield from sorted(glob.glob(os.path.join(glob.escape(os.path.abspath(folder)), pattern)))
