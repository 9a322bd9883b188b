"""What the collector needs of this machine: a GPU, a CUPTI library that suits its driver, and a C compiler."""

from __future__ import annotations

import ctypes
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from gpuforge.base import digests, processes
from gpuforge.errors import MissingError
from gpuforge.provision import toolchains
from gpuforge.store import cache

_SOURCES = Path(__file__).parent
_OLDEST_DRIVER = 12040  # for cuFuncGetName
_PINNED_CUPTI_MAJOR = 13
_NOT_INITIALIZED = 3
_FIX = "run this on a machine with one"
INJECTION = "CUDA_INJECTION64_PATH"


def has_started() -> bool:
    """Whether this process has called cuInit."""
    return bool(_driver().cuCtxGetCurrent(ctypes.byref(ctypes.c_void_p())) != _NOT_INITIALIZED)


def start_cuda() -> None:
    _check(str(_driver().cuInit(0)))


def probe_gpu() -> Callable[[], None]:
    """Tries CUDA in another process, and returns the function that waits for it and raises `MissingError`.

    Starting CUDA in this one would fix its CUDA_VISIBLE_DEVICES, and keep its forked children from the GPU.
    """
    _driver()
    script = "import ctypes, os; print(ctypes.CDLL('libcuda.so.1').cuInit(0), flush=True); os._exit(0)"
    plain = {name: value for name, value in os.environ.items() if name != INJECTION}
    probe = subprocess.Popen([sys.executable, "-I", "-S", "-c", script], stdout=subprocess.PIPE, text=True, env=plain)
    return lambda: _check(probe.communicate()[0].strip() or "unknown")


def driver_version() -> int:
    """The CUDA version of the driver, such as 13000."""
    version = ctypes.c_int()
    _driver().cuDriverGetVersion(ctypes.byref(version))
    if version.value < _OLDEST_DRIVER:
        found = f"{version.value // 1000}.{version.value % 1000 // 10}"
        raise MissingError(f"the NVIDIA driver is for CUDA {found}", "install one for CUDA 12.4 or later")
    return version.value


def cupti(driver: int) -> str:
    """The library to load where the program has loaded none. A CUPTI of a later CUDA than the driver's cannot work."""
    if chosen := os.environ.get("PTX_FUEL_CUPTI"):
        if not os.path.isfile(chosen):
            raise MissingError(f"PTX_FUEL_CUPTI names {chosen}, which is not a file", "correct it, or unset it")
        return os.path.abspath(chosen)
    for major in range(driver // 1000, 11, -1):
        for folder in _cupti_folders():
            if os.path.isfile(library := folder / f"libcupti.so.{major}"):
                return os.path.abspath(library)
    fix = "install CUDA's CUPTI, or set PTX_FUEL_CUPTI to the path of its libcupti.so"
    if driver // 1000 < _PINNED_CUPTI_MAJOR:
        raise MissingError("there is no CUPTI library for this CUDA 12 driver", fix)
    try:
        return str(toolchains.ensure("cupti") / f"nvidia/cu13/lib/libcupti.so.{_PINNED_CUPTI_MAJOR}")
    except MissingError as error:
        raise MissingError(f"there is no CUPTI library, and fetching one failed: {error.cause}", fix) from None


def collector() -> Path:
    """The collector's shared library, compiled once for this machine's C library."""
    sources = {path.name: digests.of_file(path) for path in sorted(_SOURCES.glob("*.[ch]"))}
    own = shutil.which("cc") or shutil.which("gcc")

    def build(folder: Path) -> None:
        compiler = own or toolchains.ensure("gxx") / "bin/gcc"
        options = ["-std=gnu11", "-shared", "-fPIC", "-O2", "-pthread", "-fvisibility=hidden", "-Wl,-z,nodelete"]
        files = [_SOURCES / name for name in sources if name.endswith(".c")]
        argv: list[str | Path] = [compiler, *options, *files, "-ldl", "-o", folder / "libptx-fuel.so"]
        processes.run(argv, step="compiling the collector", fix="install a working C compiler, such as gcc")

    return cache.entry("collectors", [sources, own, platform.machine(), platform.libc_ver()], build) / "libptx-fuel.so"


def _check(error: str) -> None:
    if error != "0":
        raise MissingError(f"there is no usable NVIDIA GPU (cuInit fails with error {error})", _FIX)


def _driver() -> ctypes.CDLL:
    if sys.platform != "linux":
        raise MissingError("counting a program's launches needs Linux and an NVIDIA GPU", _FIX)
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise MissingError("there is no usable NVIDIA GPU (the driver's libcuda.so.1 cannot be loaded)", _FIX) from None


def _cupti_folders() -> Iterator[Path]:
    for packages in sys.path:
        yield from (Path(packages, "nvidia", name, "lib") for name in ("cu13", "cuda_cupti"))
    nvcc = shutil.which("nvcc")
    toolkits = [*map(os.environ.get, ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")), "/usr/local/cuda"]
    for toolkit in filter(None, [nvcc and Path(nvcc).resolve().parent.parent, *toolkits]):
        yield from (Path(toolkit, name) for name in ("extras/CUPTI/lib64", "lib64", "lib"))
    yield from map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")))
    yield Path(f"/usr/lib/{platform.machine()}-linux-gnu")
