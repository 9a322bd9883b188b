"""PyPI, reached through pip, so that the user's index, proxy and certificates apply."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path

from gpuforge.base import processes
from gpuforge.base.pins import Package
from gpuforge.errors import BuildError, MismatchError, MissingError

WHEELS_ONLY = ("--no-deps", "--only-binary=:all:")


def pip(python: str | Path, arguments: Sequence[str | Path], *, step: str) -> None:
    """Run pip in that interpreter. It has one exit code for every failure, so its words decide ours."""
    options = ["--quiet", "--disable-pip-version-check", "--no-input", "--no-cache-dir"]
    done = processes.run([python, "-I", "-m", "pip", *arguments, *options], step=step, check=False)
    if not done.returncode:
        return
    cause = processes.describe_failure(step, done)
    if "DO NOT MATCH THE HASHES" in done.stderr:
        raise MismatchError(cause, "check your pip mirror: it serves another file than the pinned one")
    if "No space left on device" in done.stderr:
        raise BuildError(cause, "free some disk space and run again")
    raise MissingError(cause, "connect to the network, or point pip at a mirror that has it (PIP_INDEX_URL)")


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
    arguments = ["download", *WHEELS_ONLY, "--ignore-requires-python", f"--dest={folder}", *tags, *requirements]
    pip(sys.executable, arguments, step=f"downloading {' '.join(requirements)}")
