"""PyPI, reached through pip, so that the user's index, proxy and certificates apply."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from gpuforge.base import pip, processes
from gpuforge.base.pins import Package
from gpuforge.errors import MismatchError

_OUR_PIP = (sys.executable, "-I", "-m", "pip")


def install(python: Path, version: str, requirements: Iterable[object], *, step: str, compile_now: bool = True) -> None:
    """Install the lines of a lock into the environment of `python`, which is CPython `version` and needs no pip.

    Our own pip does it where it runs on that version. An older CPython is first given the pip that it came with.
    """
    from importlib.metadata import metadata

    from packaging.specifiers import SpecifierSet

    command: processes.Command = [*_OUR_PIP, "--python", python]
    if version not in SpecifierSet(metadata("pip")["Requires-Python"]):
        processes.run([python, "-I", "-m", "ensurepip"], step="installing pip", env=pip.environment(), keep_locks=True)
        command = [python, "-I", "-m", "pip"]
    pip.install(command, requirements, step=step, compile_now=compile_now)


def download(package: Package, folder: Path) -> None:
    """Put that very wheel in `folder`, whichever platform it is for."""
    python, abi, platforms = package["file"].removesuffix(".whl").split("-")[-3:]
    python = python.split(".")[-1]
    tags = [f"--implementation={python[:2]}", f"--abi={abi}", *(f"--platform={tag}" for tag in platforms.split("."))]
    if len(python) > len("py3"):
        tags.append(f"--python-version={python[2:]}")
    download_matching([f"{package['name']}=={package['version']}"], tags, folder)
    if not (folder / package["file"]).exists():
        offered = ", ".join(path.name for path in folder.iterdir())
        raise MismatchError(f"pip found {offered}, but {package['file']} is pinned", "check your pip mirror")


def download_matching(requirements: Sequence[str], tags: Sequence[str], folder: Path) -> None:
    arguments = ["download", *pip.WHEELS_ONLY, "--ignore-requires-python", f"--dest={folder}", *tags, *requirements]
    pip.run(_OUR_PIP, arguments, step=f"downloading {' '.join(requirements)}")
