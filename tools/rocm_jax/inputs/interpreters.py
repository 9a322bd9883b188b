"""Finding CPython interpreters. Each is run before it is believed: a version manager's shim may lead nowhere."""

import functools
import glob
import os
import re
import sys
from typing import Iterator, List, NamedTuple, Optional, Sequence

from gpuforge.base import processes
from gpuforge.errors import ForgeError, MissingError
from rocm_jax.inputs.jax_tree import numbers

_MANYLINUX = "/opt/python"
_QUESTION = """
import importlib.util, sys
print("answer", sys.implementation.name, "%d.%d" % sys.version_info[:2], bool(importlib.util.find_spec("ensurepip")))
"""
_OLDEST_FOR_TOOLS = "3.10"


class Interpreter(NamedTuple):
    path: str
    version: str
    has_ensurepip: bool


def find(version: str, named: Sequence[str]) -> Interpreter:
    """CPython X.Y: among those `named`, else in manylinux's place, else on PATH, else the one that is running."""
    tag = "cp" + version.replace(".", "")
    manylinux = f"{_MANYLINUX}/{tag}-{tag}/bin"
    on_path = _on_path(f"python{version}")
    for each in _working([*named, f"{manylinux}/python", *on_path, sys.executable, *_of_the_session()]):
        if each.version == version:
            return each
    raise MissingError(
        f"there is no working CPython {version} in {manylinux} or on PATH",
        "install it, name it with --python, or change --python-versions",
    )


def for_tools(named: Sequence[str]) -> Interpreter:
    """Any CPython that can hold the repair tools."""
    manylinux = sorted(glob.glob(f"{_MANYLINUX}/cp3??-cp3??/bin/python"))
    on_path = [*_on_path("python3"), *_on_path("python3.[1-9][0-9]")]
    for each in _working([*named, sys.executable, *_of_the_session(), *manylinux, *on_path]):
        if each.has_ensurepip and numbers(each.version) >= numbers(_OLDEST_FOR_TOOLS):
            return each
    raise MissingError(
        f"the repair tools need CPython {_OLDEST_FOR_TOOLS} or newer with venv, and none was found",
        "install one (on Debian, with python3-venv), and put it on PATH or name it with --python",
    )


def check_named(path: str) -> None:
    if not _ask(path):
        raise MissingError(f"--python {path} is not a working CPython", "name the interpreter's executable")


def _of_the_session() -> List[str]:
    """A nox session runs this tool on 3.6, and names the newer Python that runs nox. There may be no other."""
    return list(filter(None, [os.environ.get("GPUFORGE_PYTHON")]))


def _on_path(pattern: str) -> Iterator[str]:
    for folder in os.get_exec_path():
        yield from sorted(glob.glob(os.path.join(glob.escape(os.path.abspath(folder)), pattern)))


def _working(candidates: Sequence[str]) -> Iterator[Interpreter]:
    return filter(None, map(_ask, candidates))


@functools.lru_cache(maxsize=None)
def _ask(path: str) -> Optional[Interpreter]:
    try:
        said = processes.stream([path, "-I", "-c", _QUESTION], step=f"running {path}", timeout=30)
    except (ForgeError, OSError):
        return None
    answer = re.search(r"answer cpython (\S+) (\w+)", said)
    return Interpreter(path, answer.group(1), answer.group(2) == "True") if answer else None
