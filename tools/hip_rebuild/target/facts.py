"""What a target says about itself, and the reasons to refuse one."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from gpuforge.errors import MismatchError, MissingError, UsageError
from hip_rebuild.backends import PYTHONS, Backend, abi
from hip_rebuild.releases import Release
from hip_rebuild.target.interpreter import Interpreter

OLDEST_TRITON = (3, 1)
_SUPPORTED = f"use a standard CPython {PYTHONS[0]} to {PYTHONS[-1]} on Windows x64, or on Linux x86-64 with glibc"
_COMPILER = Path(__file__).parents[1] / "hook" / "runtime" / "compiler.py"


class HelperSource(NamedTuple):
    """What Triton passes to its compile step for one backend's helper."""

    # The hash by which the hook finds a prebuilt helper for it.
    key: str
    # Its bytes, read as Latin-1.
    source: str
    include_dirs: Sequence[str]
    libraries: Sequence[str]
    # The hash of driver.c as it is in the wheel, by which our pins know it.
    driver_source_sha256: str


class Facts(NamedTuple):
    """Paths are as the target names them."""

    python: str
    suffix: str
    libc: str
    # The folders whose .pth files it reads. The hook goes in the first.
    sites: Sequence[str]
    # An embedded Python reads none until its ._pth file says so.
    reads_pth: bool
    # `triton.__version__`, and the version of the distribution if that is triton-windows.
    triton: str | None
    release: str | None
    import_error: str | None
    helpers: Mapping[str, HelperSource]
    # Why a backend has no entry in `helpers`.
    obstacles: Mapping[str, str]
    has_build_step: bool = False
    cache: str | None = None


def gather(target: Interpreter) -> Facts:
    job = {"compiler": target.inner(_COMPILER)}
    found = target.ask_with_scratch("describe_target", job, f"asking {target.path} about its Triton").value
    if "too_old" in found:
        raise UsageError(f"{target.path} is Python {found['too_old']}, for which no toolchain is pinned", _SUPPORTED)
    return Facts(**found | {"helpers": {name: HelperSource(**each) for name, each in found["helpers"].items()}})


def require_python(target: Interpreter, facts: Facts) -> None:
    digits = abi(facts.python).removeprefix("cp")
    standard = f".cp{digits}-win_amd64.pyd" if target.windows else f".cpython-{digits}-x86_64-linux-gnu.so"
    if facts.python not in PYTHONS or facts.suffix != standard or not (target.windows or facts.libc == "glibc"):
        raise UsageError(
            f"{target.path} is Python {facts.python} and loads *{facts.suffix}, for which no toolchain is pinned",
            _SUPPORTED,
        )


def require_triton(target: Interpreter, facts: Facts) -> None:
    distribution = "triton-windows" if target.windows else "triton"
    if facts.import_error:
        raise MissingError(
            f"{target.path} cannot import its Triton: {facts.import_error}",
            f"install what that names (Triton 3.1 and 3.2 need setuptools), or reinstall {distribution} there",
        )
    if not facts.triton:
        raise MissingError(f"{target.path} has no {distribution}", "install it there, or name the Python that has it")
    if tuple(map(int, re.findall(r"\d+", facts.triton)[:2])) < OLDEST_TRITON or not facts.has_build_step:
        raise UsageError(
            f"Triton {facts.triton} has no compile step that the hook can replace",
            f'upgrade it to the release that suits your PyTorch: pip install -U "{distribution}>=3.1,<3.10"',
        )


def require_release(target: Interpreter, facts: Facts, option: str) -> None:
    if not (target.windows and facts.release):
        raise UsageError(f"{option} needs triton-windows, and {target.path} has another Triton", f"leave out {option}")


def require_source(target: Interpreter, facts: Facts, backend: Backend, release: Release) -> None:
    if release.driver_source_sha256 not in (None, facts.helpers[backend.name].driver_source_sha256):
        cause = f"{backend.folder}/driver.c in {target.path} is not that of release {release.version}"
        raise MismatchError(cause, "reinstall triton-windows in that Python")
