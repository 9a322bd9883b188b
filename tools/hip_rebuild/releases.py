"""The releases of triton-windows that a helper may be built from."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from gpuforge.base import pins
from gpuforge.base.pins import Package
from gpuforge.errors import UsageError
from hip_rebuild import TOOL
from hip_rebuild.backends import Backend

# The files by whose hashes WanGP's loader knows a release, under its names for those hashes.
SOURCE_FIELDS = {"driver_source_sha256": "driver.c", "driver_python_sha256": "driver.py"}
_RECORDED = {"driver_source_sha256?": str, "driver_python_sha256?": str, "helpers?": {str: str}}
_RELEASE = {
    "wheels": {str: {"file": str, "sha256": str, "version": r"\d+\.\d+\..+"}},
    "also_serves?": [str],
    "headers_from?": {str: str},
    "without?": [str],
    "recorded?": {str: _RECORDED},
}
_SHAPE = {"default": str, "releases": {str: _RELEASE}}


class Release(NamedTuple):
    """One release, as it concerns one backend on one CPython. A hash is None where none is recorded."""

    wheel: Package
    # The wheel that has the backend's headers: not every release ships HIP's.
    headers: Package
    # Those of SOURCE_FIELDS that are recorded.
    source_hashes: Mapping[str, str]
    # Other releases that can use this one's helper.
    also_serves: tuple[str, ...]
    # What the edits, and the cross build, are known to give.
    edited_sha256: str | None = None
    helper_sha256: str | None = None

    @property
    def version(self) -> str:
        return self.wheel["version"]

    @property
    def has_launcher(self) -> bool:
        """Whether the helper launches kernels. Earlier releases compile a launcher for each kernel instead."""
        return tuple(map(int, self.version.split(".")[:2])) >= (3, 7)


class Catalogue(NamedTuple):
    """The releases on offer for one backend on one CPython."""

    # Who pins them, for messages.
    origin: str
    default: str
    releases: Mapping[str, Release]
    # Pinned releases in which this backend does not run on Windows.
    unported: tuple[str, ...] = ()

    def named(self, version: str | None = None) -> Release:
        version = version or self.default
        fix = f"use one of {', '.join(self.releases)}"
        if version in self.unported:
            cause = f"the HIP backend of triton-windows {version} does not run on Windows, so it has no helper"
            raise UsageError(cause, fix)
        if version not in self.releases:
            cause = f"triton-windows {version} is not pinned by {self.origin}"
            raise UsageError(cause, f"{fix}, or pin it in a manifest and pass --manifest")
        return self.releases[version]


def load() -> dict[str, Any]:
    data = pins.load(TOOL, _SHAPE)
    for version, pin in data["releases"].items():
        for other in [*pin.get("headers_from", {}).values(), *pin.get("also_serves", ())]:
            if other not in data["releases"]:
                raise UsageError(f"pins/{TOOL}.json: {version} names {other}, which is not pinned", pins.RESTORE)
    return data


def pinned(backend: Backend, python: str, data: Mapping[str, Any] | None = None) -> Catalogue:
    """Our own catalogue, from `data` if the pins are already at hand."""
    data = data or load()
    releases = {}
    unported = tuple(version for version, pin in data["releases"].items() if backend.name in pin.get("without", ()))
    for version, pin in data["releases"].items():
        if version in unported or python not in pin["wheels"]:
            continue
        recorded = pin.get("recorded", {}).get(backend.name, {})
        headers_pin = data["releases"][pin.get("headers_from", {}).get(backend.name, version)]
        releases[version] = Release(
            wheel=pin["wheels"][python],
            headers=headers_pin["wheels"].get(python, pin["wheels"][python]),
            source_hashes={field: recorded[field] for field in SOURCE_FIELDS if field in recorded},
            also_serves=tuple(pin.get("also_serves", ())),
            helper_sha256=recorded.get("helpers", {}).get(python),
        )
    return Catalogue("gpuforge", data["default"], releases, unported)
