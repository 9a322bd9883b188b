"""`doctor`: what this machine can do, and what to install for the rest. It downloads and changes nothing."""

from __future__ import annotations

import argparse
import ctypes
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

from gpuforge.base import command_line, console, locations
from gpuforge.errors import ForgeError
from gpuforge.provision import downloads, interpreters, toolchains

_SESSION_PYTHONS = ("3.11", "3.12")


def parser() -> argparse.ArgumentParser:
    result = command_line.Parser(prog="gpuforge doctor", description="Say what this machine can do.")
    result.add_argument("--json", action="store_true", help="print one JSON object")
    return result


def main(argv: Sequence[str] | None = None) -> int:
    return console.guard(lambda: _report(parser().parse_args(argv)))


def _report(options: argparse.Namespace) -> None:
    found = [(tool, ability, ready, detail) for tool, ability, (ready, detail) in _examine()]
    rows = [("yes" if ready else "NO", tool, ability, detail) for tool, ability, ready, detail in found]
    abilities = [dict(zip(("tool", "ability", "ready", "detail"), each, strict=True)) for each in found]
    details = {"platform": toolchains.host(), "abilities": abilities}
    console.result(console.table(rows), details, as_json=options.json)


def _examine() -> Iterator[tuple[str, str, tuple[bool, str]]]:
    """Each tool's abilities: whether the machine has it, and then what it would use, or else what to install."""
    yield "all", "keep a cache", _cache()
    for version in _SESSION_PYTHONS:
        own = interpreters.find(version)
        yield "all", f"run on CPython {version}", (True, str(own)) if own else _pinned(f"python-{version}")
    yield "hip_rebuild", "build helpers", _pinned("zig")
    windows = sys.platform == "win32"
    yield "hip_rebuild", "--load-test", (True, "Windows") if windows else _program("wine", "Wine (apt install wine)")
    yield "ptx_fuel", "compile and meter", _pinned("nvcc")
    gpu = _gpu()
    yield "ptx_fuel", "run and bench", gpu
    yield "ptx_fuel", "exec and budget", _pinned("cupti") if gpu[0] else gpu
    yield "triton_pins", "check out", _program("git", "git (apt install git)")
    linux = sys.platform == "linux"
    yield "rocm_jax", "audit and repair", (linux, "pinned tools" if linux else "use a Linux machine or container")
    yield "rocm_jax", "build wheels", _rocm()
    yield "rr_native", "compile and check", _pinned("glslang")
    yield "rr_native", "build from the DLL", _d4r({})
    yield "rr_native", "dump a capture", _d4r({"an AMD GPU and its driver, and ZLUDA": Path("/dev/kfd")})


def _cache() -> tuple[bool, str]:
    try:
        existing = locations.nearest_existing(locations.cache())
        first, *read_only = locations.stores()
    except ForgeError as error:
        return False, error.fix
    if read_only:
        return True, f"{locations.cache()}, which is read-only, so new work goes to {first.parent}"
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        return False, f"cannot write to {existing}: set GPUFORGE_CACHE to another folder"
    return True, f"{locations.cache()}, {shutil.disk_usage(existing).free / 1e9:.1f} GB free"


def _pinned(toolchain: str) -> tuple[bool, str]:
    try:
        cached = toolchains.is_cached(toolchain) or all(map(downloads.is_cached, toolchains.packages(toolchain)))
    except ForgeError as error:
        return False, error.fix
    return True, f"pinned {toolchain}, {'in the cache' if cached else 'downloaded at first use'}"


def _program(name: str, package: str) -> tuple[bool, str]:
    found = shutil.which(name)
    return bool(found), found or f"install {package}"


def _gpu() -> tuple[bool, str]:
    count = ctypes.c_int()
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False, "install an NVIDIA GPU and its driver"
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) or not count.value:
        return False, "the NVIDIA driver finds no GPU: check nvidia-smi"
    extra = "" if find_spec("cuda") else "; outside a task or session, install the extra `gpu` too"
    return True, f"{count.value} GPU(s){extra}"


def _rocm() -> tuple[bool, str]:
    found = sorted(Path("/opt").glob("rocm*/bin/hipcc"))
    return bool(found), str(found[-1].parents[1]) if found else "install ROCm under /opt, or name it with --rocm-path"


def _d4r(also: dict[str, Path]) -> tuple[bool, str]:
    checkout = Path(os.environ.get("D4R_DIR", "."))
    wanted = {"a d4r checkout (set D4R_DIR)": checkout / "engine" / "rr", **also}
    missing = [what for what, path in wanted.items() if not path.exists()]
    return not missing, f"install {' and '.join(missing)}" if missing else str(checkout.resolve())
