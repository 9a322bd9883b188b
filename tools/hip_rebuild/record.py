"""`hip-rebuild record`, for maintainers: build every pinned helper, and write down the hashes in pins/."""

from __future__ import annotations

from typing import Any

from gpuforge.base import console, digests, locations, pins, text
from gpuforge.errors import UsageError
from gpuforge.store import publish
from hip_rebuild import build, cross, releases, wheels
from hip_rebuild.backends import BACKENDS, PYTHONS, Backend
from hip_rebuild.request import Request


def run(*, as_json: bool) -> None:
    if locations.INSTALLED:
        raise UsageError("record changes gpuforge's own pins, and this is an installed copy", "run it in a checkout")
    data = pins.load(releases.PINS)
    # Set aside first, so that no build is held to the hashes that it replaces.
    before = {version: pin.pop("recorded", {}) for version, pin in data["releases"].items()}
    after = {version: {name: _hashes(data, version, BACKENDS[name]) for name in BACKENDS} for version in before}
    for version, recorded in after.items():
        data["releases"][version]["recorded"] = recorded
    path = locations.PINS / f"{releases.PINS}.json"
    publish.write(path, text.to_json(data))

    changed = [version for version in after if after[version] != before[version]]
    console.note(f"new hashes for {', '.join(changed)}" if changed else "no hash changed")
    console.result([path], {"path": path, "changed": changed}, as_json=as_json)


def _hashes(data: dict[str, Any], version: str, backend: Backend) -> dict[str, object]:
    helpers = {}
    for python in PYTHONS:
        release = releases.pinned(backend, python, data).named(version)
        request = Request(backend, python, release, cross.recipe(backend, python))
        helpers[python] = digests.of_file(build.helper(request) / request.binary)
    # A release's wheels all have the same sources; a build for a CPython whose wheel differed would be refused.
    return {**wheels.driver_hashes(backend, wheels.sources(backend, release, None)), "helpers": helpers}
