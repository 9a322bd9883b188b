"""The build that WanGP's own script runs: the user's MSVC or clang-cl, and Windows SDK."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

from gpuforge.errors import MissingError, UsageError
from hip_rebuild.backends import CUDA, HIP, Backend
from hip_rebuild.helper.recipes import PYTHON_HEADERS, Recipe

SDK_VERSION = "10.0.22000.0"
_OPTIONS = ("/O2", "/LD", "/MT", "/DNDEBUG", "/std:c11", "/Brepro", "/FImalloc.h", "/Dalloca=_alloca")
_PROGRAMS = "bin/Hostx64/x64"


def recipe(backend: Backend, python: str, options: argparse.Namespace, given_flags: Sequence[str]) -> Recipe:
    """`given_flags` are a manifest's. They apply if they are MSVC's, and not those of a cross build."""
    version = options.sdk_version or SDK_VERSION
    places = _locate(options, backend, version)
    strict = "-Werror=implicit-function-declaration" if options.clang_cl else "/we4013"
    flags = list(given_flags) if "/LD" in given_flags else [*_OPTIONS, strict]
    command = [
        *("{compiler}", f"{backend.module}.c", "/nologo", *flags, "/wd4819"),
        *("/I{triton}/include", "/I{python}/include", f"/Fo{backend.module}.obj", "/link"),
        *(["/LIBPATH:{triton}/lib/x64", "cuda.lib"] if backend == CUDA else []),
        *("/LIBPATH:{python}/libs", f"python{python.replace('.', '')}.lib"),
        *(f"/OUT:{backend.binary(python)}", f"/IMPLIB:{backend.module}.lib", "/Brepro"),
    ]
    headers = [f"{{sdk}}/Include/{version}/{part}" for part in ("ucrt", "shared", "um")]
    libraries = [f"{{sdk}}/Lib/{version}/{part}/x64" for part in ("ucrt", "um")]
    environment = {
        "PATH": f"{{msvc}}/{_PROGRAMS}",
        "INCLUDE": ";".join(["{msvc}/include", *headers]),
        "LIB": ";".join(["{msvc}/lib/x64", *libraries]),
    }
    compiler = "clang-cl" if options.clang_cl else "MSVC"
    facts = {"compiler": compiler, "msvc_toolset": places["msvc"].name, "windows_sdk": version, "build_options": flags}
    return Recipe([command], {"python": PYTHON_HEADERS.format(python)}, facts, places, environment)


def _locate(options: argparse.Namespace, backend: Backend, sdk_version: str) -> dict[str, Path]:
    """The compiler and the folders that the options name, known to be there."""
    if not (options.msvc and options.sdk):
        raise UsageError(
            "a build with MSVC or clang-cl needs both --msvc and --sdk",
            "pass both, or leave out --msvc, --sdk, --sdk-version and --clang-cl to use the pinned toolchain",
        )
    if backend == HIP and not options.clang_cl:
        raise UsageError("MSVC cannot compile HIP's headers", "pass ROCm's clang-cl.exe as --clang-cl")
    msvc, sdk = options.msvc.resolve(), options.sdk.resolve()
    # A link is not followed, because clang picks its mode by its name.
    compiler = options.clang_cl.absolute() if options.clang_cl else msvc / _PROGRAMS / "cl.exe"
    if not (msvc / "include").is_dir():
        raise MissingError(f"{msvc} is not an MSVC toolset", "pass the folder VC/Tools/MSVC/VERSION as --msvc")
    if not compiler.is_file():
        raise MissingError(f"there is no compiler {compiler}", "install the x64 build tools, or check the path")
    versions = sorted(folder.parent.name for folder in sdk.glob("Include/*/ucrt"))
    if sdk_version not in versions:
        fix = f"pass --sdk-version {versions[-1]}" if versions else "pass the folder Windows Kits/10 as --sdk"
        raise MissingError(f"{sdk} has no Windows SDK {sdk_version}", fix)
    return {"compiler": compiler, "msvc": msvc, "sdk": sdk}
