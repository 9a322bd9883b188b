"""The build that WanGP's own script runs: the user's MSVC or clang-cl, and Windows SDK."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gpuforge.base import digests
from gpuforge.errors import MissingError, UsageError
from hip_rebuild.backends import CUDA, HIP, Backend
from hip_rebuild.helper import recipes
from hip_rebuild.helper.recipes import Recipe

SDK_VERSION = "10.0.22000.0"
_OPTIONS = ("/O2", "/LD", "/MT", "/DNDEBUG", "/std:c11", "/Brepro", "/FImalloc.h", "/Dalloca=_alloca")
_PROGRAMS = "bin/Hostx64/x64"


class Toolset(NamedTuple):
    msvc: Path
    sdk: Path
    sdk_version: str
    clang_cl: Path | None

    @property
    def compiler(self) -> Path:
        return self.clang_cl or self.msvc / _PROGRAMS / "cl.exe"

    def places(self) -> dict[str, Path]:
        return {"compiler": self.compiler, "msvc": self.msvc, "sdk": self.sdk}

    def identity(self) -> list[object]:
        """Toolsets and SDKs are installed under their version and never changed, so their paths stand for them."""
        return [self, digests.of_file(self.compiler)]


def toolset(options: argparse.Namespace, backend: Backend) -> Toolset | None:
    """The toolset that the options name, known to be there; or None for the cross build."""
    if not (options.msvc or options.sdk or options.sdk_version or options.clang_cl):
        return None
    if not (options.msvc and options.sdk):
        raise UsageError(
            "a build with MSVC or clang-cl needs both --msvc and --sdk",
            "pass both, or leave out --msvc, --sdk, --sdk-version and --clang-cl to use the pinned toolchain",
        )
    if backend == HIP and not options.clang_cl:
        raise UsageError("MSVC cannot compile HIP's headers", "pass ROCm's clang-cl.exe as --clang-cl")
    # A link is not followed, because clang picks its mode by its name.
    clang_cl = options.clang_cl and options.clang_cl.absolute()
    found = Toolset(options.msvc.resolve(), options.sdk.resolve(), options.sdk_version or SDK_VERSION, clang_cl)
    if not (found.msvc / "include").is_dir():
        raise MissingError(f"{found.msvc} is not an MSVC toolset", "pass the folder VC/Tools/MSVC/VERSION as --msvc")
    if not found.compiler.is_file():
        raise MissingError(f"there is no compiler {found.compiler}", "install the x64 build tools, or check the path")
    versions = sorted(folder.parent.name for folder in found.sdk.glob("Include/*/ucrt"))
    if found.sdk_version not in versions:
        fix = f"pass --sdk-version {versions[-1]}" if versions else "pass the folder Windows Kits/10 as --sdk"
        raise MissingError(f"{found.sdk} has no Windows SDK {found.sdk_version}", fix)
    return found


def recipe(backend: Backend, python: str, toolset: Toolset, given_options: Sequence[str]) -> Recipe:
    """`given_options` are a manifest's. They apply if they are MSVC's, and not those of a cross build."""
    strict = "-Werror=implicit-function-declaration" if toolset.clang_cl else "/we4013"
    options = list(given_options) if "/LD" in given_options else [*_OPTIONS, strict]
    command = [
        *("{compiler}", f"{backend.module}.c", "/nologo", *options, "/wd4819"),
        *("/I{triton}/include", "/I{python}/include", f"/Fo{backend.module}.obj", "/link"),
        *(["/LIBPATH:{triton}/lib/x64", "cuda.lib"] if backend == CUDA else []),
        *("/LIBPATH:{python}/libs", f"python{python.replace('.', '')}.lib"),
        *(f"/OUT:{backend.binary(python)}", f"/IMPLIB:{backend.module}.lib", "/Brepro"),
    ]
    headers = [f"{{sdk}}/Include/{toolset.sdk_version}/{part}" for part in ("ucrt", "shared", "um")]
    libraries = [f"{{sdk}}/Lib/{toolset.sdk_version}/{part}/x64" for part in ("ucrt", "um")]
    return Recipe(
        commands=[command],
        toolchains={"python": recipes.python_headers(python)},
        environment={
            "PATH": f"{{msvc}}/{_PROGRAMS}",
            "INCLUDE": ";".join(["{msvc}/include", *headers]),
            "LIB": ";".join(["{msvc}/lib/x64", *libraries]),
        },
        sources=[],
        licences={},
        facts={
            "compiler": "clang-cl" if toolset.clang_cl else "MSVC",
            "msvc_toolset": toolset.msvc.name,
            "windows_sdk": toolset.sdk_version,
            "build_options": options,
        },
    )
