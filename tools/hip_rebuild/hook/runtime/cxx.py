"""A C++ compiler driver over our clang and lld, for the command lines that Inductor writes for g++ or cl."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from . import toolchain

_TAKES_A_VALUE = ("-o", "-x", "-D", "-I", "-include", "-isystem", "-Xclang")
# Older releases pass these to any compiler, and clang refuses them.
_GCC_ONLY = ("-fno-tree-loop-vectorize", "-fexcess-precision=fast")
_OBJECTS = (".o", ".obj", ".a")
# cl's options that change the code. Its others are about warnings, debugging and its own runtime.
_CL_OPTIONS = {
    "/c": ["-c"],
    "/D": ["-D"],
    "/I": ["-I"],
    "/O1": ["-O1"],
    "/O2": ["-O3"],
    "/Od": ["-O0"],
    "/arch:AVX2": ["-mavx2", "-mfma", "-mf16c"],
    "/arch:AVX512": ["-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw", "-mfma", "-mf16c"],
    "/openmp": ["-fopenmp"],
}
# cl neither fuses a multiplication with an addition nor assumes strict aliasing, and Inductor counts on that.
_CL_DEFAULTS = ("-ffp-contract=off", "-fno-strict-aliasing", "-D_USE_MATH_DEFINES")
# A precompiled header must stay valid when the same headers are installed again, with new times.
_PRECOMPILING = ("-Xclang", "-fno-pch-timestamp", "-fpch-instantiate-templates")


def main(arguments: Sequence[str], cwd: str | None) -> tuple[int, str]:
    """Returns the exit code and the output."""
    if arguments[0] in ("--version", "-v", "/help"):
        # Inductor names a precompiled header after this text, and such a header holds the paths of ours.
        return 0, f"gpuforge's clang {toolchain.settings()['key']} in {str(toolchain.HERE)!a}\n"
    arguments = [argument for argument in arguments if argument not in _GCC_ONLY]
    if toolchain.WINDOWS:
        arguments = [*_CL_DEFAULTS, *_from_cl(arguments)]
    try:
        if "c++-header" in arguments:
            return 0, toolchain.clang("c++", [*_PRECOMPILING, *arguments], cwd)
        if "-c" in arguments or "-E" in arguments:
            return 0, toolchain.clang("c++", arguments, cwd)
        with tempfile.TemporaryDirectory() as work:
            _compile_and_link(arguments, cwd, Path(work))
        return 0, ""
    except toolchain.Failure as failure:
        return 1, failure.output
    except OSError as error:
        return 1, f"gpuforge: the hook's compiler cannot run ({error}): install gpuforge-triton again"


def _from_cl(arguments: Sequence[str]) -> Iterator[str]:
    for argument in arguments:
        if argument.startswith(("/Fe", "/Fo")):
            yield from ("-o", argument[3:])
        elif argument.startswith("/std:"):
            yield argument.replace("/std:", "-std=")
        elif argument.startswith("/LIBPATH:"):
            yield argument.replace("/LIBPATH:", "-L", 1)
        elif argument.endswith(".lib"):
            yield f"-l{argument}"
        elif re.match("/[^/]", argument):  # A path on a network share begins with two slashes.
            yield from _CL_OPTIONS.get(argument, [])
        else:
            yield argument


def _compile_and_link(arguments: Sequence[str], cwd: str | None, work: Path) -> None:
    options, files, folders, libraries, for_linker = [], [], [], [], []
    output = ""
    rest = iter(arguments)
    for argument in rest:
        if argument == "-o":
            output = next(rest)
        elif argument in _TAKES_A_VALUE:
            options += [argument, next(rest)]
        elif argument.startswith("-L"):
            folders.append(argument[2:])
        elif argument.startswith("-l"):
            libraries.append(argument[2:])
        elif argument.startswith("-Wl,"):
            for_linker += argument.split(",")[1:]
        elif argument.startswith("-"):
            options.append(argument)
        else:
            files.append(os.path.join(cwd or "", argument))

    objects = []
    for number, file in enumerate(files):
        objects.append(file if file.endswith(_OBJECTS) else str(work / f"{number}.o"))
        if not file.endswith(_OBJECTS):
            toolchain.clang("c++", [*options, "-c", file, "-o", objects[-1]], cwd)
    inputs = [*objects, *_runtime(objects, work), *for_linker]
    libraries = [*(name for name in libraries if name != "gomp"), "stdc++"]
    toolchain.link(Path(cwd or "", output), inputs, folders, libraries, work)


def _runtime(objects: Sequence[str], work: Path) -> list[str]:
    """What puts OpenMP on the threads that PyTorch already has, and on Windows lets its MSVC libraries link."""
    source = toolchain.HERE / "include" / ("msvc_runtime.cpp" if toolchain.WINDOWS else "kmpc_on_gomp.cpp")
    glue = work / "glue.o"
    glue.write_bytes(toolchain.built_once("c++", "-c", str(source)))
    if toolchain.WINDOWS:
        openmp = toolchain.import_library("libiomp5md.dll", rb"(?:__kmpc|omp_[gs]et|omp_in)_\w+", objects, work)
        return [str(glue), openmp, "-nodefaultlib"]
    # conda-forge's libgomp is a link to LLVM's runtime, which has the same functions.
    return [str(glue), *(toolchain.loaded_libraries("libgomp") or toolchain.loaded_libraries("libi?omp5?[.]"))[:1]]
