"""The compiler that lives with the target: which pinned files it consists of, and how the hook calls it."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import NamedTuple

from gpuforge.base import files
from gpuforge.base.pins import Package
from gpuforge.provision import archives, downloads, toolchains
from hip_rebuild.backends import abi
from hip_rebuild.helper import cross, recipes

_PRELUDE = Path(__file__).with_name("c") / "windows_prelude.h"
_ZIG = "{hook}/ziglang/zig"
_LIBC = "ziglang/lib/libc/include"
_LINUX_HEADERS = ("x86-linux-gnu", "generic-glibc", "x86-linux-any", "any-linux-any")
# gcc, MSVC and TinyCC only warn of these, and Triton's sources are written for them.
_LENIENT = ("-w", "-Wno-int-conversion", "-Wno-incompatible-pointer-types", "-Wno-incompatible-function-pointer-types")
# Headers for other processors, and the largest of Windows' own, which are for browsers, speech, graphics and drivers.
_UNUSED = (
    *(
        f"ziglang/lib/include/{name}*"
        for name in ("arm", "altivec", "hexagon", "hvx", "ppc_", "vecintrin", "l*sxintrin")
    ),
    *(f"{_LIBC}/any-windows-any/{name}*" for name in ("mshtm", "sapi", "d3d", "GL", "ddk", "msxml?.")),
)


class Toolchain(NamedTuple):
    windows: bool
    python: str

    @property
    def zig(self) -> Package:
        """The build for the target, which under Wine is not the host's."""
        [package] = toolchains.load("zig")["packages"]["win-64" if self.windows else "linux-64"]
        wheel: Package = package
        return wheel

    @property
    def parts(self) -> dict[str, str]:
        """The other pinned toolchains that are copied, by their folder in the hook."""
        if self.windows:
            return {"python": recipes.python_headers(self.python), "mingw": cross.TOOLCHAINS["mingw"]}
        return {"python": f"linux-python-{self.python}-headers", "c++": "linux-libstdcxx-headers"}

    def inputs(self) -> dict[str, str]:
        return {self.zig["file"]: self.zig["sha256"], **toolchains.inputs(*self.parts.values())}

    def commands(self) -> dict[str, object]:
        """What hook.json says of the compiler. `{hook}` stands for the hook's folder."""
        return self._windows_commands() if self.windows else self._linux_commands()

    def unpack(self, folder: Path) -> None:
        """Copy the files, and never link them, so that they outlive gpuforge's cache."""
        headers = ("any-windows-any",) if self.windows else _LINUX_HEADERS
        keep = ["ziglang/zig", "ziglang/zig.exe", "ziglang/lib/include/*", *(f"{_LIBC}/{name}/*" for name in headers)]
        keep += [
            "ziglang/LICENSE",
            "ziglang/lib/libc/mingw/COPYING" if self.windows else "ziglang/lib/libc/glibc/LICENSES",
        ]
        archives.extract(downloads.fetch(self.zig), folder, keep)
        unused = archives.matcher(_UNUSED)
        for path in list(folder.rglob("*")):
            if unused(path.relative_to(folder).as_posix()):
                files.discard(path)

        parts = {name: toolchains.ensure(toolchain) for name, toolchain in self.parts.items()}
        if self.windows:
            _copy_tree(parts["python"] / "include", folder / "python")
            runtime = [path for path in parts["mingw"].rglob("*") if path.name in cross.RUNTIME]
            _copy([*runtime, *parts["python"].glob("libs/*.lib")], folder / "lib")
            _copy([_PRELUDE, recipes.C_SOURCES / "nvcuda_fallback.h"], folder / "include")
        else:
            _copy_tree(parts["python"] / "include" / f"python{self.python}", folder / "python")
            _copy_tree(next(parts["c++"].rglob("iostream")).parent, folder / "c++")

    def _windows_commands(self) -> dict[str, object]:
        zig = f"{_ZIG}.exe"
        headers = [option.replace("{zig}", "{hook}") for option in cross.SYSTEM_HEADERS]
        # include/ also has HIP's headers if the wheel has none. It comes last, so that ROCm's own win.
        headers += ["-isystem{hook}/python", "-idirafter{hook}/include", "-include", _PRELUDE.name]
        options = [option for option in cross.OPTIONS if not option.startswith("-std=")]
        return {
            "compile": [zig, "clang", *options, *_LENIENT, *headers],
            "languages": {"c": ["-std=gnu11"], "c++": ["-std=gnu++17"]},
            "import_library": [zig, "dlltool", "-m", "i386:x86-64"],
            "link": [zig, "lld-link", *cross.DLL_OPTIONS, "-libpath:{hook}/lib"],
            "runtime": [f"python{abi(self.python)[2:]}.lib", *cross.RUNTIME],
        }

    def _linux_commands(self) -> dict[str, object]:
        options = ["--target=x86_64-unknown-linux-gnu", "--no-default-config", "-nostdinc", "-O2", "-fPIC", *_LENIENT]
        headers = ["python", "ziglang/lib/include", *(f"{_LIBC}/{name}" for name in _LINUX_HEADERS)]
        library = ["-isystem{hook}/c++", "-isystem{hook}/c++/x86_64-conda-linux-gnu"]
        # The start files of gcc would define this symbol, which C++ passes to __cxa_atexit.
        link = ["-m", "elf_x86_64", "-shared", "--eh-frame-hdr", "-Bsymbolic", "--defsym=__dso_handle=__ehdr_start"]
        return {
            "compile": [_ZIG, "clang", *options, *(f"-idirafter{{hook}}/{folder}" for folder in headers)],
            "languages": {"c": ["-std=gnu17"], "c++": ["-std=gnu++17", *library]},
            "link": [_ZIG, "ld.lld", *link, "-z", "defs", "--warn-unresolved-symbols", "--error-limit=0"],
        }


def _copy_tree(source: Path, folder: Path) -> None:
    shutil.copytree(source, folder, copy_function=shutil.copyfile)


def _copy(sources: list[Path], folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for file in sources:
        shutil.copyfile(file, folder / file.name)
