"""Running a recipe: the helper, and all that travels with it, in a cache entry."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

from gpuforge.base import console, digests, processes, text
from gpuforge.binaries import pe, regions
from gpuforge.errors import BuildError, MismatchError
from gpuforge.provision import toolchains
from gpuforge.store import cache
from hip_rebuild.backends import DRIVER_DLLS, HIP, abi
from hip_rebuild.helper import edits, manifests, recipes, wheels
from hip_rebuild.helper.recipes import Recipe
from hip_rebuild.helper.request import Request
from hip_rebuild.releases import SOURCE_FIELDS

# What a program needs to start and to find scratch space. Others, such as CPATH or CL, could change what it writes.
_INHERITED = ("SYSTEMROOT", "SYSTEMDRIVE", "TEMP", "TMP", "TMPDIR")


def helper(request: Request) -> Path:
    """The folder with the finished build."""
    return cache.result("helpers", request.key(), lambda folder: _make(request, folder))


def places(recipe: Recipe, triton: Path) -> dict[str, Path]:
    """The folder behind each placeholder, given the backend's unpacked folder."""
    pinned = {placeholder: toolchains.ensure(name) for placeholder, name in recipe.toolchains.items()}
    return {"triton": triton, **pinned, **recipe.unpinned}


def run(recipe: Recipe, where: Mapping[str, Path], folder: Path, step: str) -> str:
    """Run its commands in `folder`. Returns a log that has placeholders for the paths of this machine."""
    environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    environment |= {name: recipes.expand(value, where) for name, value in recipe.environment.items()}
    log = "".join(f"{name}={value}\n" for name, value in recipe.environment.items())
    for command in recipe.commands:
        argv = [recipes.expand(argument, where) for argument in command]
        done = processes.run(argv, step=step, cwd=folder, env=environment)
        log += f"$ {shlex.join(command)}\n{done.stdout}{done.stderr}"
    for name, path in sorted(where.items(), key=lambda place: -len(str(place[1]))):
        log = log.replace(str(path), f"{{{name}}}")
    return log


def _make(request: Request, folder: Path) -> None:
    backend, recipe = request.backend, request.recipe
    unpacked = wheels.sources(backend, request.release, request.wheel_file)
    triton = unpacked / backend.folder
    edited, changes = edits.apply(wheels.read_source(triton / "driver.c"), backend, request.release)
    hashes = wheels.driver_hashes(backend, unpacked)
    _hold_to_pins(request, {**hashes, "build_source_sha256": digests.of_bytes(edited)})
    where = places(recipe, triton)

    header = text.read_text(triton / "include" / backend.header)
    sources = {f"{backend.module}.c": edited}
    if backend == HIP:
        sources[edits.ADAPTER] = (recipes.C_SOURCES / edits.ADAPTER).read_bytes()
    elif not recipe.unpinned:
        sources |= recipes.cuda_sources(header)
    scratch = folder / "scratch"
    _write(scratch, sources)
    with console.progress(f"building {request.title}"):
        log = run(recipe, where, scratch, f"building {request.binary}")
    try:
        binary = (scratch / request.binary).read_bytes()
        image = pe.read(regions.of_bytes(binary))
    except (FileNotFoundError, ValueError) as error:
        cause = f"the compiler did not write a Windows binary: {error}"
        raise BuildError(cause, "check its path and options") from None
    dependencies = [*image.needed, *(f"{name} (delay-loaded)" for name in image.delayed)]
    shutil.rmtree(scratch)

    licences = {
        "TRITON_LICENSE.txt": min(unpacked.glob(wheels.LICENCE)).read_bytes(),
        backend.notice: "".join(header.partition("*/\n")[:2]).encode(),
    }
    if not recipe.unpinned:
        licences["MINGW_LICENSE.txt"] = (where["zig"] / recipes.MINGW_LICENCE).read_bytes()
    facts = {
        "binary": request.binary,
        "binary_sha256": digests.of_bytes(binary),
        "platform": "win_amd64",
        "python_abi": abi(request.python),
        "dependencies": image.needed,
        "dynamic_dependencies": [DRIVER_DLLS[backend]],
        "authenticode_signed": False,
        "license": list(licences),
        **recipe.facts,
        "build_source_sha256": digests.of_bytes(edited),
        "source_changes": changes,
    }
    served = [request.release._replace(source_hashes=hashes), *request.others]
    records = {
        "driver-original.c": (triton / "driver.c").read_bytes(),
        "build.log": log.encode(errors="surrogateescape"),
        "dependencies.txt": "".join(f"{line}\n" for line in dependencies).encode(),
        backend.manifest: text.to_json(manifests.compose(facts, served, request.manifest)),
    }
    _write(folder, {request.binary: binary, **sources, **licences, **records})


def _hold_to_pins(request: Request, found: Mapping[str, str]) -> None:
    pinned = {**request.release.source_hashes, "build_source_sha256": request.release.edited_sha256}
    for field, digest in pinned.items():
        if digest not in (None, found[field]):
            file = f"the {SOURCE_FIELDS.get(field, 'edited source')} of {request.release.wheel['file']}"
            origin = request.manifest.path if request.manifest else "pins/hip_rebuild.json"
            fix = "check that the hash was recorded for this release and backend"
            raise MismatchError(f"{file} has SHA-256 {found[field]}, but {origin} has {digest}", fix)


def _write(folder: Path, files: Mapping[str, bytes]) -> None:
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
