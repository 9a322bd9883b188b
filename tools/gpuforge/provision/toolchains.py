"""One mechanism that turns `pins/toolchains/NAME.json` into a folder in the cache, when it is first needed."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

from gpuforge.base import console, digests, files, locations, pins
from gpuforge.base.pins import Package
from gpuforge.errors import MissingError
from gpuforge.store import cache

_SHAPE = {
    "source": "pypi|conda-forge",
    "requests?": [str],
    "dependencies?": bool,
    "target?": str,
    "keep?": [str],
    "packages": {str: [{"file": str, "sha256": str}]},
}


def host() -> str:
    """This machine's platform, as conda names it."""
    if sys.platform == "win32":
        return "win-64"  # Windows on Arm runs these too.
    system = "osx" if sys.platform == "darwin" else sys.platform
    machine = os.uname().machine
    return f"{system}-{'64' if machine == 'x86_64' else machine}"


def names() -> list[str]:
    return sorted(path.stem for path in (locations.PINS / "toolchains").glob("*.json"))


def load(name: str) -> dict[str, Any]:
    return pins.load(f"toolchains/{name}", _SHAPE)


def packages(name: str, pin: dict[str, Any] | None = None) -> list[Package]:
    """What the toolchain consists of on this machine. Pass its `pin` if that is already loaded."""
    pin = pin or load(name)
    found: list[Package] | None = pin["packages"].get(_platform(pin))
    if not found:
        raise MissingError(
            f"the toolchain {name} is not pinned for {_platform(pin)}",
            f"add that platform to pins/toolchains/{name}.json, and run the task `pins-update {name}`",
        )
    return found


def inputs(*names: str) -> dict[str, str]:
    """The packages of these toolchains, for a receipt's inputs."""
    return {package["file"]: package["sha256"] for name in names for package in packages(name)}


def identity(name: str) -> str:
    """A hash that changes when the toolchain does, for keys. Nothing is fetched."""
    pin = load(name)
    return digests.of_data([packages(name, pin), pin.get("keep")])


def ensure(name: str) -> Path:
    """The toolchain's folder: its wheels unpacked together, or a conda prefix."""
    return cache.entry("toolchains", identity(name), lambda folder: _install(name, folder))


def is_pinned(name: str) -> bool:
    """Whether there is such a toolchain for this machine."""
    return name in names() and bool((pin := load(name))["packages"].get(_platform(pin)))


def is_cached(name: str) -> bool:
    return cache.peek("toolchains", identity(name)) is not None


def _platform(pin: dict[str, Any]) -> str:
    return str(pin.get("target") or host())


def _install(name: str, folder: Path) -> None:
    from gpuforge.provision import archives, downloads  # These are slow to import, and a warm cache needs neither.

    pin = load(name)
    fetched = downloads.fetch_all(packages(name, pin))
    keep = pin.get("keep", archives.EVERYTHING)
    with console.progress(f"unpacking {name}"):
        if pin["source"] == "pypi":
            for wheel in fetched:
                archives.extract(wheel, folder, keep)
        else:
            from gpuforge.provision import conda  # Its libraries are slow to import.

            conda.install(fetched, _platform(pin), folder)
            wanted = archives.matcher(keep)
            top = locations.unlimited(folder)
            for parent, _, names in os.walk(top):
                for path in (os.path.join(parent, name) for name in names):
                    if not wanted(path[len(top) + 1 :].replace(os.sep, "/")):
                        files.discard(path)
