"""WanGP's manifest: read in place of our pins, and written for its loader."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gpuforge.base import shapes, text
from gpuforge.base.pins import Package
from gpuforge.errors import UsageError
from hip_rebuild import releases
from hip_rebuild.backends import BACKENDS, CUDA, PYTHONS, Backend, abi
from hip_rebuild.releases import SOURCE_FIELDS, Catalogue, Release

FORMAT = 1
_FIX = "correct the manifest, or leave out --manifest to use gpuforge's pins"
_VERSION = r"[0-9]{1,4}\.[0-9]{1,4}(\.[0-9A-Za-z.+]{1,40})?"
_TARGETS = {backend.binary(python): (backend, python) for backend in BACKENDS.values() for python in PYTHONS}
_SHAPE = {"binary": str, "built_from": str, "builds": {str: {"wheel_sha256": str}}, "build_options?": [r"[\w -~]*"]}
# Fields that describe one binary, and so are never carried over to another.
_OF_ONE_BINARY = ("msvc_toolset", "windows_sdk", "compiler_version", "hip_library_sha256")


class Manifest(NamedTuple):
    path: Path
    backend: Backend
    python: str
    catalogue: Catalogue
    # All of it, with hashes in lower case.
    fields: Mapping[str, Any]


def read(path: Path) -> Manifest:
    fields = _with_clean_hashes(path, text.read_versioned(path, FORMAT))
    shapes.check(fields, _SHAPE, f"{path} is not a usable manifest", _FIX)
    _require(path, fields["binary"] in _TARGETS, f'"binary" must be one of {", ".join(_TARGETS)}')
    _require(path, fields["built_from"] in fields["builds"], '"built_from" must name a release in "builds"')
    backend, python = _TARGETS[fields["binary"]]

    ours = releases.pinned(backend, python).releases
    found = {}
    for version, build in fields["builds"].items():
        _require(path, re.fullmatch(_VERSION, version), f'"{version}" in "builds" is not a version')
        build = fields["builds"][version] = _with_clean_hashes(path, build)
        file = f"triton_windows-{version}-{abi(python)}-{abi(python)}-win_amd64.whl"
        wheel = Package(name="triton-windows", version=version, file=file, sha256=build["wheel_sha256"])
        stated = {"driver_python_sha256": fields.get("driver_python_sha256"), **build}
        known = ours[version] if version in ours and ours[version].wheel == wheel else Release(wheel, wheel, {}, ())
        # Our HIP adapter is not WanGP's, so of the edited sources only CUDA's can be held to the manifest.
        edited_applies = backend == CUDA and version == fields["built_from"]
        found[version] = known._replace(
            source_hashes={field: stated[field] for field in SOURCE_FIELDS if stated.get(field)},
            also_serves=tuple(other for other in fields["builds"] if other != version),
            edited_sha256=fields.get("build_source_sha256") if edited_applies else None,
        )
    return Manifest(path, backend, python, Catalogue(str(path), fields["built_from"], found), fields)


def compose(facts: Mapping[str, object], served: Sequence[Release], given: Manifest | None) -> dict[str, Any]:
    """The manifest of a helper that was built from `served[0]`. What we do not own is carried over from `given`."""
    carried = {name: value for name, value in given.fields.items() if name not in _OF_ONE_BINARY} if given else {}
    builds = {}
    for release in sorted(served, key=lambda release: release.version):
        ours = {"wheel": release.wheel["file"], "wheel_sha256": release.wheel["sha256"], **release.source_hashes}
        builds[release.version] = carried.get("builds", {}).get(release.version, {}) | ours
    return {
        **carried,
        "format": FORMAT,
        **facts,
        "built_from": served[0].version,
        "driver_python_sha256": served[0].source_hashes["driver_python_sha256"],
        "builds": builds,
    }


def _with_clean_hashes(path: Path, fields: dict[str, Any]) -> dict[str, Any]:
    hashes = {name: str(value).strip().lower() for name, value in fields.items() if name.endswith("_sha256")}
    for name, value in hashes.items():
        _require(path, re.fullmatch(r"[0-9a-f]{64}", value), f'"{name}" must be 64 hexadecimal digits')
    return fields | hashes


def _require(path: Path, holds: object, rule: str) -> None:
    if not holds:
        raise UsageError(f"{path} is not a usable manifest: {rule}", _FIX)
