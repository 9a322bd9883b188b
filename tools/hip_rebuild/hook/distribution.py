"""The distribution gpuforge-triton: each of its files, for one system. `wheel` zips them, and `install` writes them."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from gpuforge import __version__
from gpuforge.base import digests, receipts, text
from gpuforge.base.pins import Package
from gpuforge.base.receipts import Receipt
from gpuforge.provision import archives, downloads, toolchains
from hip_rebuild import TOOL, releases
from hip_rebuild.backends import HIP, PYTHONS, abi
from hip_rebuild.helper import edits, recipes, wheels

PACKAGE = "gpuforge_triton"
PTH = "gpuforge_triton_hook.pth"
INFO = f"{PACKAGE}-{__version__}.dist-info"
RECORD = f"{INFO}/RECORD"
Files = Iterator[tuple[str, bytes]]

_HERE = Path(__file__).parent
_LIBC = "ziglang/lib/libc/include"
_LINUX_HEADERS = ("x86-linux-gnu", "generic-glibc", "x86-linux-any", "any-linux-any")
_MINGW_CXX = ("libgcc_eh.a", "libwinpthread.a")
# gcc, MSVC and TinyCC only warn of these, and Triton's sources are written for them.
_LENIENT = ("-w", "-Wno-int-conversion", "-Wno-incompatible-pointer-types", "-Wno-incompatible-function-pointer-types")
# Headers for other processors, and the largest of Windows' own, which are for services, media and drivers.
_UNUSED_OF_WINDOWS = (
    "mshtm msxml?. iads comsvcs oledb tapi rtccore mqoai activdbg uiautomation taskschd wbem xps sapi "
    "d2d d3d dwrite dx GL mf strmif tuner wmp wmsdk ddk windows.*."
)
_UNUSED = (
    *(f"ziglang/lib/include/{name}*" for name in ("arm", "altivec", "hexagon", "hvx", "ppc_", "vecint", "l*sxintrin")),
    *(f"{_LIBC}/any-windows-any/{name}*" for name in _UNUSED_OF_WINDOWS.split()),
    # Some of these have names that differ only in case, which not every file system can hold.
    f"{_LIBC}/any-linux-any/linux/netfilter*",
)
_ZIG_LICENCES = {
    "zig.txt": "ziglang/LICENSE",
    "LLVM.txt": "ziglang/lib/libcxx/LICENSE.TXT",
    "musl.txt": "ziglang/lib/libc/musl/COPYRIGHT",
    "glibc.txt": "ziglang/lib/libc/glibc/LICENSES",
    "MinGW-w64.txt": recipes.MINGW_LICENCE,
}
_METADATA = f"""\
Metadata-Version: 2.4
Name: gpuforge-triton
Version: {__version__}
Summary: Lets Triton and torch.compile work on a machine that has no C or C++ compiler
Requires-Python: >={PYTHONS[0]}
"""
_WHEEL = "Wheel-Version: 1.0\nGenerator: gpuforge\nRoot-Is-Purelib: false\n"


class Distribution(NamedTuple):
    windows: bool

    @property
    def tag(self) -> str:
        """The compiler is linked statically, so any glibc that Triton's own wheels run on will do."""
        return "py3-none-win_amd64" if self.windows else "py3-none-manylinux_2_17_x86_64"

    @property
    def wheel_name(self) -> str:
        return f"{PACKAGE}-{__version__}-{self.tag}.whl"

    @property
    def compiler(self) -> str:
        """The one file that is a program, within the package."""
        return "ziglang/zig.exe" if self.windows else "ziglang/zig"

    def suffixes(self) -> list[str]:
        """How the names of extension modules end, in each CPython whose headers it has."""
        if self.windows:
            return [f".{abi(python)}-win_amd64.pyd" for python in PYTHONS]
        return [f".cpython-{python.replace('.', '')}-x86_64-linux-gnu.so" for python in PYTHONS]

    def inputs(self) -> dict[str, str]:
        """The pinned files that it is made from."""
        packages = [self._zig(), releases.pinned(HIP, HIP.python).named().headers] if self.windows else [self._zig()]
        return {each["file"]: each["sha256"] for each in packages} | toolchains.inputs(*self._toolchains().values())

    def key(self) -> str:
        """A hash of everything that decides its files. Nothing is fetched."""
        ours = [*_own_files(), *_sources(_HERE / "licences"), ("", wheels.read_source(Path(__file__)))]
        pinned = [self.inputs(), *map(toolchains.identity, self._toolchains().values())]
        hashes = [(name, digests.of_bytes(content)) for name, content in ours]
        return digests.of_data([self.wheel_name, hashes, self._settings(), pinned])

    def files(self) -> Files:
        """Each file by its name in a site folder. RECORD is the last."""
        record = ""
        for name, content in self._unrecorded_files():
            encoded = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
            record += f"{name},sha256={encoded},{len(content)}\n"
            yield name, content
        yield RECORD, f"{record}{RECORD},,\n".encode()

    def _unrecorded_files(self) -> Files:
        hashes = {}
        for name, content in self._package_files():
            hashes[name] = digests.of_bytes(content)
            yield f"{PACKAGE}/{name}", content
        programs = [] if self.windows else [self.compiler]
        receipt = Receipt(TOOL, self.key(), hashes, ["install"], self.inputs(), programs=programs)
        yield f"{PACKAGE}/{receipts.NAME}", receipt.to_bytes()
        yield PTH, f"import {PACKAGE}\n".encode()

        metadata = _METADATA
        for name, content in sorted(self._licences()):
            metadata += f"License-File: {name}\n"
            yield f"{INFO}/licenses/{name}", content
        yield f"{INFO}/METADATA", metadata.encode()
        yield f"{INFO}/WHEEL", f"{_WHEEL}Tag: {self.tag}\n".encode()

    def _package_files(self) -> Files:
        yield from _own_files()
        yield "hook.json", text.to_json({"format": 2, "key": self.key(), **self._settings()})
        headers = ("any-windows-any",) if self.windows else _LINUX_HEADERS
        wanted = archives.matcher([self.compiler, "ziglang/lib/include/*", *(f"{_LIBC}/{name}/*" for name in headers)])
        unused = archives.matcher(_UNUSED)
        with archives.opened(downloads.fetch(self._zig())) as zig:
            for name in sorted(zig.namelist()):
                if wanted(name) and not unused(name) and not name.endswith("/"):
                    yield name, zig.read(name)

        for python in PYTHONS:
            yield from _tree(self._find(python, "Python.h").parent, f"python/{python}")
        yield from _tree(self._find("c++", "iostream").parent, "c++")
        yield "lib/libstdc++.a", self._find("c++", "libstdc++.a").read_bytes()
        if self.windows:
            for python in PYTHONS:
                library = self._find(python, "python3??.lib")
                yield f"python/{python}/{library.name}", library.read_bytes()
            yield from ((f"lib/{name}", self._find("c++", name).read_bytes()) for name in _MINGW_CXX)
            yield from ((f"lib/{name}", self._find("mingw", name).read_bytes()) for name in recipes.RUNTIME)
            yield from _tree(self._find("c++", "pthread.h").parent, "winpthreads")
            # Triton 3.5 and 3.6 compile against HIP's headers, and their wheels have none.
            yield from _tree(_hip_headers() / "hip", "include/hip")

    def _licences(self) -> Files:
        yield from _sources(_HERE / "licences")
        with archives.opened(downloads.fetch(self._zig())) as zig:
            yield from ((name, zig.read(member)) for name, member in _ZIG_LICENCES.items())
        yield from ((f"CPython-{python}.txt", self._find(python, "LICENSE*.txt").read_bytes()) for python in PYTHONS)
        if self.windows:
            yield "HIP.txt", b"".join((_hip_headers() / HIP.header).read_bytes().partition(b"*/")[:2])
            yield "winpthreads.txt", self._find("c++", "pthread.h").read_bytes().partition(b"#ifndef")[0]

    def _settings(self) -> Mapping[str, object]:
        """What hook.json says of the compiler. `{hook}` stands for the package's folder."""
        zig = f"{{hook}}/{self.compiler}"
        triple = "x86_64-w64-mingw32" if self.windows else "x86_64-conda-linux-gnu"
        cxx = ["-std=gnu++17", "-isystem{hook}/c++", f"-isystem{{hook}}/c++/{triple}", "-isystem{hook}/c++/backward"]
        if self.windows:
            options = [option for option in recipes.OPTIONS if not option.startswith("-std=")]
            options += [each.replace("-isystem{zig}", "-idirafter{hook}") for each in recipes.SYSTEM_HEADERS]
            # include/ comes last, so that ROCm's own headers win over the ones that we carry.
            return {
                "suffixes": self.suffixes(),
                "compile": [zig, "clang", *options, *_LENIENT, "-idirafter{hook}/include"],
                "languages": {"c": ["-std=gnu11"], "c++": [*cxx, "-isystem{hook}/winpthreads"]},
                "import_library": [zig, "dlltool", "-m", "i386:x86-64"],
                "link": [zig, "lld-link", *recipes.DLL_OPTIONS, "-libpath:{hook}/lib"],
                "runtime": [*recipes.RUNTIME, "libstdc++.a", *_MINGW_CXX],
                "hip_edits": edits.HIP_EDITS,
            }
        options = ["--target=x86_64-unknown-linux-gnu", "--no-default-config", "-nostdinc", "-O2", "-fPIC", *_LENIENT]
        headers = ["ziglang/lib/include", *(f"{_LIBC}/{name}" for name in _LINUX_HEADERS), "include"]
        # The start files of gcc would define __dso_handle, which C++ passes to __cxa_atexit.
        link = ["-m", "elf_x86_64", "-shared", "--eh-frame-hdr", "-Bsymbolic", "--defsym=__dso_handle=__ehdr_start"]
        return {
            "suffixes": self.suffixes(),
            "compile": [zig, "clang", *options, *(f"-idirafter{{hook}}/{folder}" for folder in headers)],
            "languages": {"c": ["-std=gnu17"], "c++": cxx},
            "link": [zig, "ld.lld", *link, "-z", "defs", "--warn-unresolved-symbols", "--error-limit=0"],
        }

    def _zig(self) -> Package:
        """The build for the target, which need not be the host's."""
        package: Package = toolchains.load("zig")["packages"]["win-64" if self.windows else "linux-64"][0]
        return package

    def _toolchains(self) -> dict[str, str]:
        """The toolchain for the headers of each CPython, for "c++", and on Windows for "mingw"."""
        pythons = {python: f"{'windows' if self.windows else 'linux'}-python-{python}-headers" for python in PYTHONS}
        if self.windows:
            return {**pythons, "c++": "mingw-libstdcxx", "mingw": recipes.TOOLCHAINS["mingw"]}
        return {**pythons, "c++": "linux-libstdcxx-headers"}

    def _find(self, toolchain: str, pattern: str) -> Path:
        """The file of that name that is nearest to the top of a toolchain."""
        found = toolchains.ensure(self._toolchains()[toolchain]).rglob(pattern)
        return min(found, key=lambda path: (len(path.parts), path.as_posix()))


def _hip_headers() -> Path:
    return wheels.sources(HIP, releases.pinned(HIP, HIP.python).named(), None) / HIP.folder / "include"


def _own_files() -> Files:
    yield from _sources(_HERE / "runtime")
    yield from _sources(_HERE / "c", "include/")
    yield from _sources(recipes.C_SOURCES, "include/")


def _sources(folder: Path, prefix: str = "") -> Files:
    """A checkout on Windows may have other line ends, and sorts paths otherwise. Neither must change the wheel."""
    names = sorted(path.name for path in folder.iterdir() if path.suffix in (".py", ".h", ".cpp", ".txt"))
    return ((prefix + name, wheels.read_source(folder / name)) for name in names)


def _tree(source: Path, folder: str) -> Files:
    names = sorted(path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file())
    return ((f"{folder}/{name}", (source / name).read_bytes()) for name in names)
