"""What each tool's jobs take from the registries, as `pins/needs/TOOL.json` declares it, and fetching that ahead."""

from __future__ import annotations

import fnmatch
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.markers import Marker
from packaging.version import Version

from gpuforge.base import console, digests, locations, lock_files, pins
from gpuforge.errors import UsageError
from gpuforge.provision import downloads, interpreters, toolchains
from gpuforge.store import wheels

_SHAPE = {
    "pythons": [r"3\.\d+"],
    "locks?": [str],
    "toolchains?": [str],
    "optional?": [str],
    "platforms?": {str: [str]},
    "default_release?": str,
}
_RELEASES_SHAPE = {"default": str, "releases": dict}


class Needs(NamedTuple):
    # The versions of CPython that the tool's sessions and environments run on.
    pythons: list[str]
    locks: list[str]
    # The toolchains of a job with the default options.
    toolchains: list[str]
    # Every pinned file that a job may ask for.
    packages: list[pins.Package]


def of(tool: str) -> Needs:
    """A toolchain that is not pinned for this platform is left out, since no job can use it here."""
    declared = pins.load(f"needs/{tool}", _SHAPE)
    usual = _toolchains(tool, declared.get("toolchains", []))
    others = _toolchains(tool, [*declared.get("optional", []), *(f"python-{each}" for each in declared["pythons"])])
    packages = [package for name in usual + others for package in toolchains.packages(name)]
    for name, platforms in declared.get("platforms", {}).items():
        packages += pins.packages_in([toolchains.load(name)["packages"].get(platform) for platform in platforms])
    if "default_release" in declared:
        pin = pins.load(declared["default_release"], _RELEASES_SHAPE)
        packages += pins.packages_in(pin["releases"].get(pin["default"]))
    pins.refuse_unknown(declared.get("locks", []), lock_files.names())
    return Needs(declared["pythons"], declared.get("locks", []), usual, packages)


def fetch(tools: Sequence[str]) -> None:
    """Download all that the tools' jobs may need, and unpack what a job with the default options would."""
    wanted = list(map(of, tools))
    downloads.fetch_all(list({package["file"]: package for needs in wanted for package in needs.packages}.values()))
    # For each lock, the CPythons that may install it. The lock `runner` is the .venv of `./run`.
    pythons: dict[str, set[str]] = {"runner": set()}
    for needs in wanted:
        lacking = [f"python-{version}" for version in needs.pythons if not interpreters.find(version)]
        for name in needs.toolchains + list(filter(toolchains.is_pinned, lacking)):
            toolchains.ensure(name)
        for lock in needs.locks:
            pythons.setdefault(lock, set()).update(needs.pythons)
    # A console script makes its environments on the CPython that it runs on, so that one counts too.
    running = f"{sys.version_info.major}.{sys.version_info.minor}"
    for lock, versions in pythons.items():
        with console.progress(f"fetching the wheels of the lock {lock}"), wheels.kept(lock_files.read(lock)) as folder:
            gather(folder, lock, [*versions, running])


def key(tools: Sequence[str]) -> str:
    """A name for a cache that holds these tools' needs. It depends on the pins, but not on how they were saved."""
    pinned = {path.relative_to(locations.PINS).as_posix(): pins.read(path) for path in locations.PINS.rglob("*.json")}
    locked = {name: lock_files.read(name) for name in lock_files.names()}
    digest = digests.of_data([sorted(set(tools)), pinned, locked])
    return f"gpuforge-{locations.LAYOUT}-{toolchains.host()}-{digest[:16]}"


def gather(folder: Path, lock: str, versions: Sequence[str]) -> None:
    """Add to `folder` the lock's wheels for its oldest CPython, and for those of these `versions` that it serves."""
    entries, oldest = lock_files.read(lock), lock_files.oldest_python(lock)
    for version in sorted({oldest, *(each for each in versions if Version(each) > Version(oldest))}):
        # pip would judge the markers by the Python that it runs on.
        python = {"python_version": version, "python_full_version": f"{version}.99"}
        wanted = [each for each in entries if not each.marker or Marker(each.marker).evaluate(python)]
        wheels.gather(folder, [each._replace(marker="") for each in wanted], version)


def _toolchains(tool: str, patterns: Sequence[str]) -> list[str]:
    found: list[str] = []
    for pattern in patterns:
        if not (names := fnmatch.filter(toolchains.names(), pattern)):
            raise UsageError(f"pins/needs/{tool}.json: no toolchain is named {pattern}", pins.RESTORE)
        found += filter(toolchains.is_pinned, names)
    return found
