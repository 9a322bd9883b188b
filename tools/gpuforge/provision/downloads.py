"""Pinned files, fetched through the user's own pip or conda settings and checked before use."""

from __future__ import annotations

from pathlib import Path

from gpuforge.base import console, digests
from gpuforge.base.pins import Package
from gpuforge.errors import MismatchError
from gpuforge.provision import pypi
from gpuforge.store import cache


def fetch(package: Package) -> Path:
    """The file in the cache, which is known to have the pinned hash."""
    key = [package["file"], package["sha256"]]
    return cache.entry("downloads", key, lambda folder: fetch_into(folder, package)) / package["file"]


def fetch_into(folder: Path, package: Package) -> None:
    """Ask the registry for the file, whatever the cache holds."""
    with console.progress(f"downloading {package['file']}"):
        if "subdir" in package:
            from gpuforge.provision import conda

            conda.download(package, folder)
        else:
            pypi.download(package, folder)
    found = digests.of_content(folder / package["file"])
    if found != package["sha256"]:
        raise MismatchError(
            f"the download of {package['file']} has SHA-256 {found}, but {package['sha256']} is pinned",
            "check your pip or conda mirror: it serves another file than the pinned one",
        )
