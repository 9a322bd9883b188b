"""The releases of triton-windows that a helper may be built from."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from gpuforge.base import pins
from gpuforge.base.pins import Package
from gpuforge.errors import UsageError
from hip_rebuild.backends import Backend

PINS = "hip_rebuild"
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
    driver_source_sha256: str | None
    driver_python_sha256: str | None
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

    def named(self, version: str) -> Release:
        if version in self.unported:
            raise UsageError(
                f"the HIP backend of triton-windows {version} does not run on Windows, so it has no helper",
                f"use one of {', '.join(self.releases)}",
            )
        if version not in self.releases:
            raise UsageError(
                f"triton-windows {version} is not pinned by {self.origin}",
                f"use one of {', '.join(self.releases)}, or pin it in a manifest and pass --manifest",
            )
        return self.releases[version]


def load() -> dict[str, Any]:
    data = pins.load(PINS, _SHAPE)
    for version, pin in data["releases"].items():
        for other in [*pin.get("headers_from", {}).values(), *pin.get("also_serves", ())]:
            if other not in data["releases"]:
                raise UsageError(f"pins/{PINS}.json: {version} names {other}, which is not pinned", pins.RESTORE)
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
            driver_source_sha256=recorded.get("driver_source_sha256"),
            driver_python_sha256=recorded.get("driver_python_sha256"),
            also_serves=tuple(pin.get("also_serves", ())),
            helper_sha256=recorded.get("helpers", {}).get(python),
        )
    return Catalogue("gpuforge", data["default"], releases, unported)
