"""A ROCm installation."""

import os
import re
from typing import NamedTuple, Optional, Sequence

from gpuforge.base import console, files, text
from gpuforge.errors import MissingError, UsageError
from rocm_jax.gpu import targets

_OLDEST_MAJOR = 6
_VERSION_FILE = ".info/version"
_TARGETS_FILE = "bin/target.lst"


class Rocm(NamedTuple):
    path: str
    # As the user gave it.
    version: str

    @property
    def label(self) -> str:
        """The number in the names of the published wheels."""
        major = self.version.partition(".")[0]
        return "60" if major == "6" else major

    @property
    def hipcc(self) -> str:
        return os.path.join(self.path, "bin", "hipcc")

    def installed_version(self) -> str:
        """Such as 6.1.1-90, or empty if the installation does not say."""
        return (text.read_if_any(os.path.join(self.path, _VERSION_FILE)) or "").strip()


def locate(version: str, path: Optional[str], base: str = "/opt") -> Rocm:
    versioned = os.path.join(base, f"rocm-{version}")
    return Rocm(os.path.realpath(path or (versioned if os.path.isdir(versioned) else f"{base}/rocm")), version)


def check_version(version: str) -> None:
    if not re.fullmatch(r"[1-9][0-9]?(\.[0-9]+){0,2}", version) or int(version.partition(".")[0]) < _OLDEST_MAJOR:
        raise UsageError(
            f"--rocm-version {version!r} is not a version of ROCm {_OLDEST_MAJOR} or newer",
            "write it like 6.4.1 or 7.0",
        )


def check(rocm: Rocm) -> None:
    if not os.access(rocm.hipcc, os.X_OK):
        what = "has no bin/hipcc" if os.path.isdir(rocm.path) else "does not exist"
        raise MissingError(f"ROCm was not found: {rocm.path} {what}", "install ROCm's HIP SDK, or pass --rocm-path")
    installed = rocm.installed_version().partition("-")[0]
    if installed and installed.partition(".")[0] != rocm.version.partition(".")[0]:
        raise UsageError(
            f"{rocm.path} is ROCm {installed}, not {rocm.version}",
            f"pass --rocm-version {installed}, or another --rocm-path",
        )


def caveat(rocm: Rocm) -> Optional[str]:
    installed = rocm.installed_version().partition("-")[0]
    if installed and not (installed + ".").startswith(rocm.version + "."):
        return f"building with ROCm {installed} at {rocm.path}, although --rocm-version is {rocm.version}"
    return None


def checked_target(rocm: Rocm, target: str) -> str:
    """hipcc links a device library for each processor, so those libraries list what it can compile for."""
    bitcode = os.path.join(rocm.path, "amdgcn", "bitcode")
    names = " ".join(os.listdir(bitcode)) if os.path.isdir(bitcode) else ""
    own = {"gfx" + number for number in re.findall(r"oclc_isa_version_(\S+)\.bc", names)}
    name = targets.processor(targets.checked(target))
    if name != targets.SPIRV and name not in (own or targets.processors()):
        import difflib

        close = ", ".join(difflib.get_close_matches(name, sorted(own or targets.processors()), cutoff=0.8))
        raise UsageError(
            f"the ROCm at {rocm.path} cannot compile for {name}" if own else f"{name} is not a known AMD GPU",
            "pass --gpu-targets without it" + (f"; similar names are {close}" if close else ""),
        )
    return target


def write_targets(rocm: Rocm, gpu_targets: Sequence[str]) -> None:
    """Name the GPUs for rocm_agent_enumerator, which some builds ask on a machine that has none."""
    path = os.path.join(rocm.path, _TARGETS_FILE)
    listing = "".join(name + "\n" for name in targets.ordered(map(targets.processor, gpu_targets)))
    if text.read_if_any(path) != listing:
        console.note(f"writing {path}")
        files.write(path, listing.encode())
    version_file = os.path.join(rocm.path, _VERSION_FILE)
    if not os.path.exists(version_file):
        files.write(version_file, b"")
