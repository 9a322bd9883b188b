"""A ROCm installation."""

import os
import re
import shutil
from typing import List, NamedTuple, Optional, Sequence

from gpuforge.audit.gpus import topology
from gpuforge.base import digests, memos, text
from gpuforge.binaries import gfx
from gpuforge.errors import MissingError, Problems, UsageError

# What a build compiles with and links to. Most of an installation is kernels and data that only a GPU's run reads.
BUILD_FILES = ("bin/hip*", "include", "amdgcn", "lib*/*.so*", "llvm/bin/clang*", "llvm/bin/*lld", "llvm/lib/clang")

DEFAULT_TARGETS = "gfx900,gfx906,gfx908,gfx90a,gfx942,gfx1030,gfx1100,gfx1101,gfx1200,gfx1201"

_OLDEST_MAJOR = 6
_DEFAULT_VERSION = "6.1.1"
_SDK = "rocm-sdk"
# The numbers, and then what a nightly or a release candidate adds, as in 10.1.0a20260807.
_VERSION = r"([1-9][0-9]?(?:\.[0-9]+){0,2})(?:(?:a|b|rc)[0-9]+)?(?:\.(?:post|dev)[0-9]+)*(?:\+[\w.-]+)?"
VERSION_FILE = ".info/version"


class Rocm(NamedTuple):
    path: str
    # As the user gave it, or else as the installation does.
    version: str
    # What the installation says of itself, such as 6.1.1-90. It need not say anything.
    stated: str

    @property
    def label(self) -> str:
        """The number in the names of the published wheels."""
        return "60" if _numbers(self.version)[0] == 6 else str(_numbers(self.version)[0])

    @property
    def hipcc(self) -> str:
        return os.path.join(self.path, "bin", "hipcc")

    @property
    def release(self) -> str:
        return self.stated.partition("-")[0]

    @property
    def is_another_release(self) -> bool:
        """Whether it says that it is not `version`. That may be as short as 7."""
        wanted = _numbers(self.version)
        return bool(self.release) and _numbers(self.release)[: len(wanted)] != wanted


def find(version: Optional[str], path: Optional[str], from_sdk: bool, problems: Problems) -> Rocm:
    """The installation that the options name, even if it has problems. AMD's Python packages are the last resort."""
    found = locate(version, path)
    if from_sdk and path:
        problems.add(UsageError("--rocm-sdk and --rocm-path name two ROCms", "drop one of them"))
    elif from_sdk or (not path and not os.path.isdir(found.path) and shutil.which(_SDK)):
        root = problems.attempt(_ask_sdk, "path", "--root")
        if not root:
            return found
        found = locate(version, root)
        if not version and not found.stated:
            found = found._replace(version=problems.attempt(_ask_sdk, "version") or found.version)
    if not re.fullmatch(_VERSION, found.version) or _numbers(found.version)[0] < _OLDEST_MAJOR:
        cause = f"--rocm-version {found.version!r} is not a version of ROCm {_OLDEST_MAJOR} or newer"
        problems.add(UsageError(cause, "write it like 6.4.1, 7.0 or 10.1.0a20260807"))
    problems.attempt(check, found, bool(path or from_sdk))
    return found


def locate(version: Optional[str], path: Optional[str], base: str = "/opt") -> Rocm:
    """The installation at `path`, else the one in `base`. With no `version`, ROCm 7 and newer say their own."""
    versioned = os.path.join(base, f"rocm-{version or _DEFAULT_VERSION}")
    root = os.path.realpath(path or (versioned if os.path.isdir(versioned) else f"{base}/rocm"))
    found = Rocm(root, _DEFAULT_VERSION, (text.read_if_any(os.path.join(root, VERSION_FILE)) or "").strip())
    if version is None and re.fullmatch(_VERSION, found.release) and _numbers(found.release)[0] > _OLDEST_MAJOR:
        version = found.release
    return found if version is None else found._replace(version=version)


def check(rocm: Rocm, is_named: bool) -> None:
    """An installation whose path the user has named needs only the right major version."""
    if not os.access(rocm.hipcc, os.X_OK):
        what = "has no bin/hipcc" if os.path.isdir(rocm.path) else "does not exist"
        raise MissingError(f"ROCm was not found: {rocm.path} {what}", "install ROCm's HIP SDK, or pass --rocm-path")
    major, must_be_exact = _numbers(rocm.release)[0], not is_named and rocm.version != _DEFAULT_VERSION
    if rocm.is_another_release and (must_be_exact or major != _numbers(rocm.version)[0]):
        fix = (
            f"install ROCm {_OLDEST_MAJOR} or newer" if major < _OLDEST_MAJOR else f"pass --rocm-version {rocm.release}"
        )
        raise UsageError(
            f"{rocm.path} is ROCm {rocm.release}, not {rocm.version}", f"{fix}, or pass another --rocm-path"
        )


def named_targets(listings: Sequence[str]) -> List[str]:
    """The targets of --gpu-targets: once each, in one spelling and one order. `local` is this machine's processors."""
    names = gfx.named(listings)
    local = map(gfx.processor, topology.gpus()) if "local" in names else []
    return gfx.ordered([*local, *(name for name in names if name != "local")])


def _ask_sdk(*arguments: str) -> str:
    """The answer is remembered until pip installs `rocm-sdk` again, or the folder that it names is gone."""
    fix = 'install AMD\'s "rocm[libraries,devel]" packages and put their rocm-sdk on PATH, or pass --rocm-path'
    program = shutil.which(_SDK)
    if not program:
        raise MissingError(f"there is no {_SDK} on PATH", fix)
    question, evidence = [_SDK, os.path.abspath(program), *arguments], digests.stamp(os.stat(program))
    answer = memos.recall(question, evidence)
    if not answer or (arguments[0] == "path" and not os.path.isdir(answer)):
        from gpuforge.base import processes  # It is slow to import, and an up-to-date run starts no program.

        step = f"asking {_SDK} for its {arguments[0]}"
        done = processes.run([program, *arguments], step=step, check=False)
        answer = done.stdout.strip().rpartition("\n")[2]
        if done.returncode or not answer:
            raise MissingError(processes.describe_failure(step, done), fix)
        memos.remember(question, evidence, answer)
    return answer


def _numbers(version: str) -> List[int]:
    """Those at its start, such as 10, 1 and 0 of 10.1.0a20260807."""
    return [int(number) for number in re.findall("[0-9]+", re.split(r"[^0-9.]", version)[0])] or [0]
