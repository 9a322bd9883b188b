"""Running our scripts in the target: directly, or under Wine if it is a Windows program and this is not Windows."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from gpuforge.base import processes
from gpuforge.errors import BuildError, UsageError
from hip_rebuild.backends import PYTHONS
from hip_rebuild.target import wine

_MAIN = Path(__file__).with_name("scripts") / "main.py"
_TIMEOUT_SECONDS = 600
_IN_AN_ENVIRONMENT = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe")
SUPPORTED = f"use a standard CPython {PYTHONS[0]} to {PYTHONS[-1]} on Windows x64, or on Linux x86-64 with glibc"
_FIX = "pass the Python that runs Triton, or its environment's folder, as --python-exe"


class Facts(NamedTuple):
    """What a target says about itself. Paths are as it names them."""

    python: str
    suffix: str
    libc: str
    # The folders whose .pth files it reads. The hook goes in the first.
    sites: Sequence[str]
    # An embedded Python reads none until its ._pth file says so.
    reads_pth: bool
    starts_hook: bool
    # The versions of the libraries that it has.
    triton: str | None
    torch: str | None
    # The name and the version of the Triton that torch's metadata requires.
    torch_needs: Sequence[str] | None


class Interpreter(NamedTuple):
    path: Path
    environment: Mapping[str, str]

    @property
    def windows(self) -> bool:
        return wine.NATIVE or self.path.suffix.lower() == ".exe"

    @property
    def triton_name(self) -> str:
        return "triton-windows" if self.windows else "triton"

    def inner(self, path: Path) -> str:
        """How the target names a path of ours."""
        return wine.windows_path(path) if self.windows else str(path.absolute())

    def outer(self, path: str) -> Path:
        """How we name a path of the target's."""
        return wine.host_path(path, self.environment) if self.windows else Path(path)

    def ask(self, script: str, job: Mapping[str, object], step: str, cwd: Path | None = None) -> tuple[Any, str]:
        """Run a module of scripts/, with no bytecode written. Returns its answer, and all else that was printed."""
        command = [*(wine.launcher() if self.windows else []), str(self.path), "-B", self.inner(_MAIN), script]
        done = processes.run(
            [*command, json.dumps(job)], step=step, env=self.environment, cwd=cwd, timeout=_TIMEOUT_SECONDS, check=False
        )
        before, _, last = done.stdout.rstrip().rpartition("\n")
        if done.returncode:
            cause = f"{step} failed (exit code {done.returncode})\n{done.stdout}{done.stderr}".rstrip()
            raise BuildError(cause, f"correct what it reports, and check that {self.path} is a Python")
        try:
            return json.loads(last), before + done.stderr
        except ValueError:
            raise UsageError(f"{step} gave no answer\n{done.stdout}{done.stderr}".rstrip(), _FIX) from None

    def facts(self, byte_compile: str | None = None) -> Facts:
        """It may also write the bytecode of a folder, without which a read-only hook would start more slowly."""
        found, _ = self.ask("describe_target", {"byte_compile": byte_compile}, f"asking {self.path} about itself")
        if "too_old" in found:
            raise UsageError(f"{self.path} is Python {found['too_old']}, for which no toolchain is pinned", SUPPORTED)
        return Facts(**found)


@contextmanager
def opened(name: str | None) -> Iterator[Interpreter]:
    """The Python of that program or folder, or of the active environment."""
    name = name or os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    if not name:
        raise UsageError("nothing says which Python is meant, and no environment is active", _FIX)
    candidates = [*(os.path.join(name, inner) for inner in _IN_AN_ENVIRONMENT), name, shutil.which(name) or name]
    found = next(filter(os.path.isfile, candidates), None)
    if not found:
        cause = f"the folder {name} has no Python" if os.path.isdir(name) else f"there is no program {name}"
        raise UsageError(cause, _FIX)
    # The path is not resolved, because the link in a virtual environment leads to another Python.
    target = Interpreter(Path(found).absolute(), os.environ)
    with wine.session(os.environ) if target.windows else nullcontext(os.environ) as environment:
        yield target._replace(environment=environment)
