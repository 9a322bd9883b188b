"""From the user's options to exactly what is to be built."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import NamedTuple

from gpuforge.base import console, digests, receipts, text
from gpuforge.errors import UsageError
from gpuforge.provision import toolchains
from hip_rebuild import releases
from hip_rebuild.backends import BACKENDS, CUDA, HIP, Backend
from hip_rebuild.helper import manifests, msvc, recipes
from hip_rebuild.helper.manifests import Manifest
from hip_rebuild.helper.recipes import Recipe
from hip_rebuild.releases import Catalogue, Release

# The largest release is a twentieth of this.
_WHEEL_LIMIT = 1 << 30


class Request(NamedTuple):
    backend: Backend
    python: str
    release: Release
    recipe: Recipe
    # Other releases that the helper is good for.
    others: tuple[Release, ...] = ()
    # The user's own copy of the release's wheel, known to have the right hash.
    wheel_file: Path | None = None
    manifest: Manifest | None = None

    @property
    def binary(self) -> str:
        return self.backend.binary(self.python)

    @property
    def title(self) -> str:
        return f"the {self.backend.name.upper()} helper of Triton {self.release.version} for CPython {self.python}"

    def inputs(self) -> dict[str, str]:
        """The hash of each file that it is built from."""
        inputs = {wheel["file"]: wheel["sha256"] for wheel in (self.release.wheel, self.release.headers)}
        if self.manifest:
            inputs["manifest"] = digests.of_data(self.manifest.fields)
        if compiler := self.recipe.unpinned.get("compiler"):
            inputs[compiler.name] = digests.of_file(compiler)
        return inputs | toolchains.inputs(*self.recipe.toolchains.values())

    def key(self) -> str:
        """A hash of all that decides the output. MSVC and the SDK lie in folders that are named for their versions."""
        tools = list(map(toolchains.identity, self.recipe.toolchains.values()))
        sources = [self.backend, self.release, self.others, self.inputs()]
        return digests.of_data([digests.of_package(__file__), self.recipe, tools, sources])

    def arguments(self, folder: Path) -> list[str]:
        """The command line that builds this again, when it is run in `folder`."""
        argv = ["--backend", self.backend.name, "--triton", self.release.version, "--python", self.python]
        # A wheel that only a manifest pins may be in no registry.
        paths = {"--manifest": self.manifest.path, "--wheel": self.wheel_file} if self.manifest else {}
        if places := self.recipe.unpinned:
            clang_cl = places["compiler"] if self.recipe.facts["compiler"] == "clang-cl" else None
            paths |= {"--msvc": places["msvc"], "--sdk": places["sdk"], "--clang-cl": clang_cl}
            argv += ["--sdk-version", str(self.recipe.facts["windows_sdk"])]
        for flag, path in paths.items():
            if path:
                argv += [flag, receipts.relative(path, folder)]
        return [*argv, "--output", receipts.OUTPUT]


def resolve(options: argparse.Namespace) -> list[Request]:
    """One request for each backend that the options name."""
    manifest = manifests.read(options.manifest) if options.manifest else None
    if manifest:
        for name, stated in (("backend", manifest.backend.name), ("python", manifest.python)):
            if (chosen := getattr(options, name)) not in (None, "all", stated):
                cause = f"{manifest.path} describes {manifest.fields['binary']}, which does not fit --{name} {chosen}"
                raise UsageError(cause, f"pass --{name} {stated}, or another manifest")
        return [_request(options, manifest.backend, manifest.python, manifest)]
    backends = list(BACKENDS.values()) if options.backend == "all" else [BACKENDS.get(options.backend, CUDA)]
    if len(backends) > 1 and options.triton in releases.pinned(HIP, HIP.python).unported:
        console.note(f"the HIP backend of triton-windows {options.triton} does not run on Windows, so it is left out")
        backends.remove(HIP)
    return [_request(options, backend, options.python or backend.python, None) for backend in backends]


def _request(options: argparse.Namespace, backend: Backend, python: str, manifest: Manifest | None) -> Request:
    catalogue = manifest.catalogue if manifest else releases.pinned(backend, python)
    release = _release(catalogue, python, options.triton, options.wheel)
    if options.msvc or options.sdk or options.sdk_version or options.clang_cl:
        recipe = msvc.recipe(backend, python, options, manifest.fields.get("build_options", []) if manifest else [])
    else:
        recipe = recipes.cross(backend, python)
    others = tuple(map(catalogue.named, release.also_serves))
    return Request(backend, python, release, recipe, others, options.wheel, manifest)


def _release(catalogue: Catalogue, python: str, version: str | None, wheel: Path | None) -> Release:
    if not wheel:
        return catalogue.named(version)
    text.refuse_large(wheel, _WHEEL_LIMIT)
    digest = digests.of_file(wheel)
    for release in [catalogue.named(version)] if version else catalogue.releases.values():
        if release.wheel["sha256"] == digest:
            return release

    from hip_rebuild.helper import wheels  # It is too heavy for an unchanged rerun.

    raise wheels.why_refused(wheel, digest, catalogue, python, version)
