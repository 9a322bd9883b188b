"""`hip-rebuild record`, for maintainers: build the pinned helpers, and write down their hashes in pins/."""

from __future__ import annotations

import argparse
from typing import Any

from gpuforge.base import console, digests, files, locations, pins, text
from gpuforge.errors import UsageError
from gpuforge.provision import archives, downloads
from hip_rebuild import TOOL, releases
from hip_rebuild.backends import BACKENDS, HIP, Backend
from hip_rebuild.helper import build, recipes, wheels
from hip_rebuild.helper.request import Request


def run(options: argparse.Namespace) -> None:
    version = options.triton
    if locations.INSTALLED:
        raise UsageError("record changes gpuforge's own pins, and this is an installed copy", "run it in a checkout")
    data = releases.load()
    if version:
        pins.refuse_unknown([version], list(data["releases"]))
    changed = []
    for name in [version] if version else data["releases"]:
        pin = data["releases"][name]
        # The old hashes are set aside first, so that no build is held to the hashes that it replaces.
        before = pin.pop("recorded", {})
        _note_hip_support(pin, data["default"])
        backends = [backend for backend in BACKENDS.values() if backend.name not in pin.get("without", ())]
        pin["recorded"] = {backend.name: _hashes(data, name, backend) for backend in backends}
        if pin["recorded"] != before:
            changed.append(name)
    path = locations.PINS / f"{TOOL}.json"
    files.write(path, text.to_json(data))

    console.note(f"new hashes for {', '.join(changed)}" if changed else "no hash changed")
    console.result([path], {"path": path, "changed": changed}, as_json=options.json)


def _note_hip_support(pin: dict[str, Any], default: str) -> None:
    """Some releases have a HIP backend that was never ported to Windows, and some ship none of HIP's headers."""
    with archives.opened(downloads.fetch(next(iter(pin["wheels"].values())))) as wheel:
        names, source = wheel.namelist(), f"{HIP.folder}/driver.c"
        if source not in names or b"<windows.h>" not in wheel.read(source):
            pin["without"] = [HIP.name]
        elif f"{HIP.folder}/include/{HIP.header}" not in names:
            pin.setdefault("headers_from", {HIP.name: default})


def _hashes(data: dict[str, Any], version: str, backend: Backend) -> dict[str, object]:
    helpers = {}
    for python in data["releases"][version]["wheels"]:
        release = releases.pinned(backend, python, data).named(version)
        request = Request(backend, python, release, recipes.cross(backend, python))
        helpers[python] = digests.of_file(build.helper(request) / request.binary)
    # A release's wheels all have the same sources; a build for a CPython whose wheel differed would be refused.
    return {**wheels.driver_hashes(backend, wheels.sources(backend, release, None)), "helpers": helpers}
