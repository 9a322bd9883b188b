"""Which nvcc and ptxas to use: the pinned ones, or the user's.

An up-to-date rerun loads this and starts no program, so the two functions that do start one import what they need.
"""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from typing import NamedTuple

from gpuforge.base import console, digests, locations
from gpuforge.errors import MissingError
from gpuforge.provision import toolchains
from ptx_fuel.compiling.sources import OPTION_VARIABLES

_PIN, _TIG_PIN, _HOST_PIN = "nvcc", "nvcc-tig", "gxx"
# A .ptx file may come from a newer compiler than the pinned nvcc, whose own ptxas reads up to this version.
_NEWER_PTXAS_PIN, _NEWEST_PTX = "ptxas", (9, 0)
_PROGRAMS = {_PIN: "nvidia/cu13/bin", _TIG_PIN: "bin", _NEWER_PTXAS_PIN: "nvidia/cu13/bin"}
_NEWEST_GCC = {_PIN: 15, _TIG_PIN: 13}
_GPU_DRIVER = Path("/dev/nvidiactl")


class Toolchain(NamedTuple):
    """None stands for the pinned program."""

    own_nvcc: Path | None = None
    own_ptxas: Path | None = None
    pin: str = _PIN

    def key(self) -> list[object]:
        """What changes when the programs do. Unlike `inputs`, it covers every pin that might be used."""
        pins = (locations.PINS / "toolchains" / f"{name}.json" for name in (self.pin, _HOST_PIN, _NEWER_PTXAS_PIN))
        return [
            self,
            toolchains.host(),
            *(digests.of_file(path) for path in (self.own_nvcc, self.own_ptxas, *pins) if path),
        ]

    def inputs(self, *, for_ptx: bool = False) -> dict[str, str]:
        """Hashes for a receipt, with nothing fetched or started. `for_ptx` says that the source is PTX."""
        own = {"nvcc": self.own_nvcc, "ptxas": self.own_ptxas}
        pinned = {} if self.own_nvcc else toolchains.inputs(self.pin, *([_NEWER_PTXAS_PIN] if for_ptx else []))
        return pinned | {name: digests.of_file(path) for name, path in own.items() if path}

    def arguments(self) -> list[str]:
        own = {"--nvcc": self.own_nvcc, "--ptxas": self.own_ptxas}
        return [f"{option}={path}" for option, path in own.items() if path]

    def available(self) -> Toolchain:
        """This toolchain, fetched if need be. GPU hosts are often offline, and then their own will do."""
        if not self.own_nvcc:
            try:
                toolchains.ensure(self.pin)
            except MissingError as error:
                if not (_GPU_DRIVER.exists() and _on_path("nvcc")):
                    raise MissingError(error.cause, f"{error.fix}; or name your own compiler with --nvcc") from None
                console.warn("the pinned nvcc cannot be fetched, so this host's is used; `--nvcc nvcc` asks for that")
                return choose("nvcc", str(self.own_ptxas or ""))
        return self

    def nvcc(self) -> Path:
        return self.own_nvcc or toolchains.ensure(self.pin) / _PROGRAMS[self.pin] / "nvcc"

    def ptxas(self, ptx_version: tuple[int, int] = _NEWEST_PTX) -> Path:
        if ptx_version > _NEWEST_PTX and not self.own_ptxas:
            return toolchains.ensure(_NEWER_PTXAS_PIN) / _PROGRAMS[_NEWER_PTXAS_PIN] / "ptxas"
        return self.own_ptxas or self.nvcc().with_name("ptxas")


def choose(nvcc: str | None, ptxas: str | None, *, prefer_installed: bool = False) -> Toolchain:
    """A launch prefers the machine's own nvcc, because a driver cannot load PTX that is newer than itself."""
    own_nvcc = _program(nvcc) if nvcc else _on_path("nvcc") if prefer_installed else None
    own_ptxas = _program(ptxas) if ptxas else None
    if own_nvcc and not own_ptxas:
        own_ptxas = _on_path(str(own_nvcc.with_name("ptxas"))) or _on_path("ptxas") or _ptxas_of(own_nvcc)
    return Toolchain(own_nvcc, own_ptxas)


def for_tig(nvcc: str | None, ptxas: str | None) -> Toolchain:
    """TIG's own release of nvcc, because another emits other instructions, and so gives another bill."""
    chosen = choose(nvcc, ptxas)
    if nvcc or toolchains.host() == "linux-64":
        return chosen._replace(pin=_TIG_PIN)
    console.warn(f"TIG's nvcc 12.6 is not pinned for {toolchains.host()}: name it with --nvcc for the network's bill")
    return chosen


def host_compiler(toolchain: Toolchain) -> list[str]:
    """The flags that give nvcc the pinned GCC, if the user names none and the machine has none that nvcc accepts."""
    from gpuforge.base import processes

    options = " ".join(variable_flags())
    if os.environ.get("NVCC_CCBIN") or "-ccbin" in options or "--compiler-bindir" in options:
        return []
    if _on_path("g++"):
        if toolchain.own_nvcc:
            return []
        major = processes.run(["g++", "-dumpversion"], step="asking g++", check=False).stdout.split(".")[0].strip()
        if not major.isdigit() or int(major) <= _NEWEST_GCC[toolchain.pin]:
            return []
    return ["-ccbin", str(toolchains.ensure(_HOST_PIN) / "bin/g++")]


def variable_flags() -> list[str]:
    """The flags that nvcc takes from the environment."""
    return [flag for name in OPTION_VARIABLES for flag in os.environ.get(name, "").split()]


def first_bytes(path: str | Path) -> bytes:
    """The start of a file, which tells its kind, or nothing if there is no such file."""
    if not os.path.isfile(path):
        return b""
    with open(path, "rb") as file:
        return file.read(256)


def _on_path(name: str) -> Path | None:
    found = shutil.which(name)
    return Path(os.path.realpath(found)) if found else None


def _program(name: str) -> Path:
    if found := _on_path(name):
        return found
    raise MissingError(f"there is no program {name}", "check its path, or leave the option out to use the pinned one")


def _ptxas_of(wrapper: Path) -> Path:
    """Distributions put a script called nvcc on the path. The real one says where it is."""
    from gpuforge.base import processes
    from ptx_fuel.compiling.steps import Steps

    plan = processes.run([wrapper, "--dryrun", "-ptx", "-x", "cu", os.devnull], step="asking nvcc", check=False)
    if found := Steps.of(plan.stderr).which("ptxas"):
        return Path(found)
    raise MissingError(f"there is no ptxas beside {wrapper}", "check that it is nvcc, or name one with --ptxas")
