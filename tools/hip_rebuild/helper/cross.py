"""The default build, from any host: the clang and lld inside zig, on a prebuilt MinGW runtime.

`zig cc` would compile its own C runtime first, which takes over a minute, and keep caches of its own.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from gpuforge.provision import toolchains
from hip_rebuild.backends import CUDA, Backend
from hip_rebuild.helper import recipes
from hip_rebuild.helper.recipes import Recipe

TOOLCHAINS = {"zig": "zig", "mingw": "mingw-runtime"}
# The recipe for CUDA reads this file, which `driver_exports` makes.
DRIVER_EXPORTS = "nvcuda.def"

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
_MINGW_LIBRARIES = "{mingw}/Library/x86_64-w64-mingw32/sysroot/usr/lib"
RUNTIME = ("dllcrt2.o", "libmingw32.a", "libgcc.a", "libmingwex.a", "libucrt.a", "libkernel32.a")


def recipe(backend: Backend, python: str) -> Recipe:
    headers = ["-I{python}/include"]
    libraries = ["-libpath:{python}/libs", f"python{python.replace('.', '')}.lib"]
    commands, sources = [], []
    if backend == CUDA:
        # The wheel's cuda.lib is a static loader that needs MSVC's runtime. A delay-loaded import does the same job.
        sources = ["nvcuda_fallback.h"]
        headers += ["-include", *sources]
        libraries += ["nvcuda.lib", "-delayload:nvcuda.dll"]
        commands.append([_ZIG, "dlltool", "-m", "i386:x86-64", "-d", DRIVER_EXPORTS, "-l", "nvcuda.lib"])
    return Recipe(
        commands=[*commands, *dll(f"{backend.module}.c", backend.binary(python), headers, libraries)],
        toolchains={**TOOLCHAINS, "python": recipes.python_headers(python)},
        environment={},
        sources=sources,
        licences={"MINGW_LICENSE.txt": "{zig}/ziglang/lib/libc/mingw/COPYING"},
        facts={"compiler": "clang (zig), MinGW-w64", "build_options": OPTIONS},
    )


def dll(source: str, output: str, headers: Sequence[str] = (), libraries: Sequence[str] = ()) -> list[list[str]]:
    """The commands that compile one C file and link it. Its import library is named after `source`."""
    stem = source.removesuffix(".c")
    compiler = [_ZIG, "clang", *OPTIONS, *SYSTEM_HEADERS, "-I{triton}/include", *headers]
    folders = [f"-libpath:{_MINGW_LIBRARIES}", f"-libpath:{_libgcc_folder()}"]
    linker = [_ZIG, "lld-link", *DLL_OPTIONS, *folders, f"-out:{output}", f"-implib:{stem}.lib"]
    return [[*compiler, "-c", source, "-o", f"{stem}.o"], [*linker, f"{stem}.o", *libraries, *RUNTIME]]


def driver_exports(cuda_header: str) -> str:
    """A module definition with every function of cuda.h. The linker imports only those that the helper calls."""
    return "\n".join(["LIBRARY nvcuda.dll", "EXPORTS", *sorted(set(re.findall(r"cu[A-Z]\w*", cuda_header))), ""])


def _libgcc_folder() -> str:
    versions = {package["name"]: package["version"] for package in toolchains.packages(TOOLCHAINS["mingw"])}
    return f"{{mingw}}/Library/lib/gcc/x86_64-w64-mingw32/{versions['libgcc-devel_win-64']}"
