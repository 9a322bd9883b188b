"""Which of a package's files have to load, and whether they would."""

import os
import platform
import re
from typing import Dict, List, NamedTuple, Optional

from gpuforge.audit import stacks
from gpuforge.audit.contents import Binary
from gpuforge.audit.findings import NO, RUNS, UNKNOWN, Finding
from gpuforge.audit.loading import binding, sources
from gpuforge.audit.loading.libraries import Libraries, Library
from gpuforge.audit.loading.loader import Process, Refused
from gpuforge.audit.packages import Package
from gpuforge.binaries import elf

# The end of the name of an extension module that only one version of Python imports.
_VERSIONED_SUFFIX = r"\.(?:cpython-|cp)(\d)(\d+)\w*-[\w-]+\.(so|pyd)$"


class Loading(NamedTuple):
    # For each file that would not load, why. The outcome is RUNS if the package can do without that file.
    failures: Dict[str, Finding]
    # All that the other files bring with them, and the names of those that are not here to be looked at.
    libraries: List[Library]
    assumed: List[str]
    # Whether the package is of no use at all, whatever else in it loads.
    is_fatal: bool


def check(package: Package, libraries: Libraries) -> Loading:
    files = {name: each for name, each in package.binaries.items() if _is_loadable(each)}
    foreign = {name: _foreign(name, each, libraries) for name, each in files.items()}
    native = [name for name in files if not foreign[name]]
    modules, has_native_gpu_files = set(map(_module, native)), any(files[name].uses_gpu for name in native)
    processes: Dict[str, Process] = {}
    refused: Dict[str, Refused] = {}
    for name, refusal in foreign.items():
        if not refusal:
            try:
                process = Process(libraries.of(package, name), libraries)
                binding.check(process)
                processes[name] = process
            except Refused as error:
                refused[name] = error
        # A package may carry its files for several systems or Pythons, and then loads only those that fit.
        elif _module(name) not in modules and (files[name].host or not has_native_gpu_files):
            refused[name] = refusal
    imported, working = sources.always_loaded(package, list(refused)), [files[name] for name in processes]
    failures = {name: each.failure._replace(file=name) for name, each in refused.items()}
    for name in refused.keys() - imported:
        if _is_optional(files[name], refused[name].absent, working):
            failures[name] = failures[name]._replace(outcome=RUNS)
    lost = {name for name, each in failures.items() if each.outcome == NO}
    # A library that was bundled for the package's own modules is of no use once none of them loads.
    bundled = {each for binary in package.binaries.values() for each in binary.needed}
    entries = {
        name for name in [*processes, *refused] if files[name].uses_gpu and os.path.basename(name) not in bundled
    }
    for name, binary in package.binaries.items():
        if binary.has_unknown_needs and not binary.unknown and len(package.binaries) == 1:
            cause = "is 32-bit or has no section table, so its needs are not read"
            failures[name] = Finding(UNKNOWN, cause, "try it", file=name)
    used = [process for name, process in processes.items() if files[name].uses_gpu]
    reached = {library.identity: library for each in used for library in each.loaded}
    assumed = sorted({name for each in used for name in each.assumed})
    return Loading(failures, list(reached.values()), assumed, bool(lost & imported or (entries and entries <= lost)))


def _is_loadable(binary: Binary) -> bool:
    return not binary.skipped and bool(binary.windows or (binary.host and not binary.host.is_relocatable))


def _module(name: str) -> str:
    return re.sub(r"^lib|\..*", "", os.path.basename(name))


def _foreign(name: str, binary: Binary, libraries: Libraries) -> Optional[Refused]:
    """Why the file is for another system, processor or Python than the one that it is to run on, if that is known."""
    python = libraries.python
    if not python and not libraries.is_local:
        return None
    is_windows = python.is_windows if python else os.name == "nt"
    if bool(binary.windows) != is_windows:
        theirs, ours = ("Linux", "Windows") if is_windows else ("Windows", "Linux")
        return Refused(f"is for {theirs}", f"install the build for {ours}")
    processor = elf.ARCHITECTURES.get(binary.host.machine, "other") if binary.host else platform.machine()
    if processor != platform.machine():
        return Refused(f"is for {processor} processors", f"install the build for {platform.machine()}")
    suffix = re.search(_VERSIONED_SUFFIX, name)
    if python and python.suffixes and suffix and suffix.group() not in python.suffixes:
        return Refused(f"is for Python {suffix.group(1)}.{suffix.group(2)}", "install the build for this Python")
    return None


def _is_optional(binary: Binary, absent: str, working: List[Binary]) -> bool:
    """Whether the package can do its job with the working files, as it can without a plugin for MPI or TensorRT."""
    lacks_an_add_on = bool(absent) and not stacks.core_of(absent)
    if binary.has_code:
        return lacks_an_add_on and any(each.has_code for each in working)
    is_program = any(each and each.is_program for each in (binary.host, binary.windows))
    return (lacks_an_add_on or is_program or not binary.uses_gpu) and any(each.uses_gpu for each in working)
