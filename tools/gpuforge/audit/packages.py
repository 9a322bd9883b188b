"""What is audited: a wheel, a single file, a folder, or an installed package, each as a set of binaries."""

import os
import re
import stat
from pathlib import Path
from typing import Callable, Collection, Dict, Iterator, List, NamedTuple, Optional, Sequence, Set

from gpuforge.audit import contents, manylinux, wheels
from gpuforge.audit.contents import Binary
from gpuforge.audit.wheels import Wheel
from gpuforge.binaries import regions
from gpuforge.errors import Problems, UsageError, from_os_error

_NEVER_BINARY = (".py", ".pyc", ".pyi", ".h", ".hpp", ".cuh", ".pxd")


class Package(NamedTuple):
    path: str
    # By their paths from `root`, or in the wheel.
    binaries: Dict[str, Binary]
    # The same for all of its files but source code.
    files: Set[str]
    # The folder that it is in. None for a wheel.
    root: Optional[str] = None
    wheel: Optional[Wheel] = None
    # As in a wheel's file name. Empty for what is not a Python distribution.
    distribution: str = ""
    version: str = ""
    requires: Sequence[str] = ()

    @property
    def key(self) -> str:
        return key_of(self.distribution)

    @property
    def label(self) -> str:
        """What a message calls it."""
        if self.wheel:
            return os.path.basename(self.path)
        return f"{self.distribution} {self.version}" if self.distribution else self.path

    @property
    def needed_libraries(self) -> List[str]:
        """Every library that it links to, apart from those that each manylinux system has."""
        needed = {name for binary in self.binaries.values() if binary.host for name in binary.host.needed}
        return sorted(name for name in needed if not manylinux.provides(name))

    @property
    def symbol_versions(self) -> Set[str]:
        return {name for binary in self.binaries.values() if binary.host for name in binary.host.symbol_versions}


def key_of(distribution: str) -> str:
    """The same for every spelling of a distribution's name."""
    return re.sub(r"[-_.]+", "_", distribution).lower()


def may_be_binary(name: str) -> bool:
    return not name.endswith(_NEVER_BINARY)


def installed_path(name: str) -> str:
    """Where a file of a wheel goes, from site-packages, with forward slashes."""
    return re.sub(r"^[^/]+\.data/(platlib|purelib)/", "", name.replace(os.sep, "/"))


def kernel_folder(name: str) -> str:
    """The folder of a file of GPU code. Folders such as hsa/gfx942 and hsa/gfx950 are one set of kernels."""
    return re.sub(r"(^|/)[^/]*(gfx|sm_?)[0-9].*", "", os.path.dirname(installed_path(name))) or "."


def of_wheel(wheel: Wheel) -> Package:
    files = set(filter(may_be_binary, wheel.payload))
    name = wheel.name
    return Package(wheel.path, wheel.binaries, files, None, wheel, name.distribution, name.version, wheel.requires)


def read(path: str, problems: Problems) -> List[Package]:
    """A folder gives each wheel in it, and one package for all of its other binaries."""
    if path.endswith(".whl") and not os.path.isdir(path):
        return [of_wheel(wheels.read(path))]
    if not os.path.isdir(path):
        real = os.path.realpath(path)  # kpack's search paths start from the file itself
        binary = read_file(path)
        if not binary:
            raise UsageError(f"{path} is not a wheel, a library or a file of GPU code", "name one, or a folder")
        return [Package(path, {os.path.basename(real): binary}, set(), os.path.dirname(real))]
    names = list(walk(path, problems))
    inside = [problems.attempt(wheels.read, os.path.join(path, name)) for name in names if name.endswith(".whl")]
    rest = of_files(path, path, names, problems)
    if not inside and not rest.binaries:
        raise UsageError(f"{path} is not a wheel, and holds no wheel, library or GPU code", "name another folder")
    return [of_wheel(wheel) for wheel in inside if wheel] + ([rest] if rest.binaries else [])


def of_files(path: str, root: str, names: Collection[str], problems: Problems) -> Package:
    """A library with several names is read once, under the name that is not a link."""
    found, seen = {}, set()
    candidates = list(filter(may_be_binary, names))
    for name in sorted(candidates, key=lambda name: os.path.islink(os.path.join(root, name))):
        file = os.path.join(root, name)
        real = os.path.realpath(file) if os.path.islink(file) else None
        if real and (real in seen or not os.path.exists(real)):
            continue
        binary = problems.attempt(read_file, file)
        if binary:
            found[name] = binary
            seen.add(real or os.path.realpath(file))
    return Package(path, found, set(candidates) if found or any("gfx" in name for name in candidates) else set(), root)


def read_file(path: str, with_data: bool = True) -> Optional[Binary]:
    if not stat.S_ISREG(os.stat(path).st_mode):  # to open a pipe would wait for its writer
        return None
    with open(path, "rb") as stream:
        return contents.read(regions.of_file(stream), with_data=with_data)


def walk(top: str, problems: Problems, skip: Callable[[str], bool] = lambda folder: False) -> Iterator[str]:
    """The path from `top` of each file below it. A link to a folder is followed, unless it was seen or lies above."""
    start = Path(os.path.realpath(top))
    seen = set(map(str, [start, *start.parents]))
    found = os.walk(top, onerror=lambda error: problems.add(from_os_error(error)), followlinks=True)
    for folder, subfolders, names in found:
        candidates, subfolders[:] = [os.path.join(folder, name) for name in sorted(subfolders)], []
        for path in sorted(candidates, key=os.path.islink):
            real = os.path.realpath(path)
            if real not in seen and not skip(real):
                seen.add(real)
                subfolders.append(os.path.basename(path))
        prefix = os.path.relpath(folder, top)
        yield from (os.path.normpath(os.path.join(prefix, name)) for name in sorted(names))
