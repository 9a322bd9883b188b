"""A recipe is a build as data. Its commands name folders as `{placeholders}`, so it reads the same on any machine.

The default recipe works from any host: it runs the clang and lld inside zig, on a prebuilt MinGW runtime. `zig cc`
would compile its own C runtime first, which takes over a minute, and keep caches of its own.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from gpuforge.provision import toolchains
from hip_rebuild.backends import CUDA, Backend

C_SOURCES = Path(__file__).with_name("c")
TOOLCHAINS = {"zig": "zig", "mingw": "mingw-runtime"}
# The toolchain with the target's Python.h and import library.
PYTHON_HEADERS = "windows-python-{}-headers"
MINGW_LICENCE = "ziglang/lib/libc/mingw/COPYING"

_CUDA_FALLBACK = "nvcuda_fallback.h"
_ZIG = "{zig}/ziglang/zig"
OPTIONS = (
    "--target=x86_64-w64-windows-gnu",
    "-O2",
    "-std=gnu11",
    "-DNDEBUG",
    "-DMS_WIN64=",  # Before 3.12, Python.h defines it for MSVC only, and without it assumes 32 bits.
    "-D__MSVCRT_VERSION__=0xE00",  # This selects the Universal CRT, which CPython uses too.
    "-D_WIN32_WINNT=0x0A00",
    "-Werror=implicit-function-declaration",
)
SYSTEM_HEADERS = (
    "--no-default-config",
    "-nostdinc",
    "-isystem{zig}/ziglang/lib/include",
    "-isystem{zig}/ziglang/lib/libc/include/any-windows-any",
)
DLL_OPTIONS = (
    "-lldmingw",
    "-lldignoreenv",
    "-dll",
    "-Brepro",
    "-entry:DllMainCRTStartup",
    "-alternatename:__image_base__=__ImageBase",
)
RUNTIME = ("dllcrt2.o", "libmingw32.a", "libgcc.a", "libmingwex.a", "libucrt.a", "libkernel32.a")


class Recipe(NamedTuple):
    commands: Sequence[Sequence[str]]
    # The pinned toolchain behind each placeholder. `{triton}` is always there too: the backend's folder of headers.
    toolchains: Mapping[str, str]
    # What the manifest says of the compiler.
    facts: Mapping[str, object]
    # The user's own compiler and folders behind the other placeholders. With any, the build is not pinned.
    unpinned: Mapping[str, Path] = {}
    # The compiler gets these variables, and none of the user's that could change what it writes.
    environment: Mapping[str, str] = {}


def expand(template: str, places: Mapping[str, Path]) -> str:
    """Fill in the placeholders, in one pass: braces in a user's path stay as they are."""
    return re.sub(r"\{(\w+)\}", lambda found: str(places.get(found[1], found[0])), template)


def cross(backend: Backend, python: str) -> Recipe:
    headers = ["-I{python}/include"]
    libraries = ["-libpath:{python}/libs", f"python{python.replace('.', '')}.lib"]
    commands = []
    if backend == CUDA:
        # The wheel's cuda.lib is a static loader that needs MSVC's runtime. A delay-loaded import does the same job.
        headers += ["-include", _CUDA_FALLBACK]
        libraries += ["nvcuda.lib", "-delayload:nvcuda.dll"]
        commands.append([_ZIG, "dlltool", "-m", "i386:x86-64", "-d", "nvcuda.def", "-l", "nvcuda.lib"])
    return Recipe(
        commands=[*commands, *dll(f"{backend.module}.c", backend.binary(python), headers, libraries)],
        toolchains={**TOOLCHAINS, "python": PYTHON_HEADERS.format(python)},
        facts={"compiler": "clang (zig), MinGW-w64", "build_options": OPTIONS},
    )


def dll(source: str, output: str, headers: Sequence[str] = (), libraries: Sequence[str] = ()) -> list[list[str]]:
    """The commands that compile one C file and link it. Its import library is named after `source`."""
    stem = source.removesuffix(".c")
    versions = {package["name"]: package["version"] for package in toolchains.packages(TOOLCHAINS["mingw"])}
    folders = [
        "-libpath:{mingw}/Library/x86_64-w64-mingw32/sysroot/usr/lib",
        "-libpath:{mingw}/Library/lib/gcc/x86_64-w64-mingw32/" + versions["libgcc-devel_win-64"],
    ]
    compiler = [_ZIG, "clang", *OPTIONS, *SYSTEM_HEADERS, "-I{triton}/include", *headers]
    linker = [_ZIG, "lld-link", *DLL_OPTIONS, *folders, f"-out:{output}", f"-implib:{stem}.lib"]
    return [[*compiler, "-c", source, "-o", f"{stem}.o"], [*linker, f"{stem}.o", *libraries, *RUNTIME]]


def cuda_sources(cuda_header: str) -> dict[str, bytes]:
    """What the cross build for CUDA reads besides the helper's source."""
    # The definition has every function of cuda.h, and the linker imports only those that the helper calls.
    exports = ["LIBRARY nvcuda.dll", "EXPORTS", *sorted(set(re.findall(r"cu[A-Z]\w*", cuda_header))), ""]
    return {"nvcuda.def": "\n".join(exports).encode(), _CUDA_FALLBACK: (C_SOURCES / _CUDA_FALLBACK).read_bytes()}
