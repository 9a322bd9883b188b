"""Loading a library on paper: finding all that it needs, as the loader would."""

import os
import re
from typing import Dict, Iterable, List, Optional, Sequence, Set

from gpuforge.audit import manylinux, packages, stacks
from gpuforge.audit.findings import NO, UNKNOWN, Finding
from gpuforge.audit.loading import search, sources
from gpuforge.audit.loading.libraries import Libraries, Library
from gpuforge.audit.packages import Package

REINSTALL = "install it again"
# The end of libcudart.so.12 and of cudart64_12.dll.
_VERSION = r"(?<=\.so)\.[\d.]+$|(_\d+)*\.dll$"


class Refused(Exception):
    def __init__(self, cause: str, fix: str, outcome: str = NO, absent: str = "") -> None:
        self.failure, self.absent = Finding(outcome, cause, fix), absent


class Process:
    """A process that loads one file of a package, the root. Raises `Refused` where the real loader would fail."""

    def __init__(self, root: Library, libraries: Libraries) -> None:
        assert root.owner
        self.root, self.package, self.libraries = root, root.owner, libraries
        self.is_program = bool(root.binary.host and root.binary.host.is_program)
        self.short_label = self.package.distribution or os.path.basename(self.package.path)
        # A wheel is not on the disk, so with no environment to put it into, what is on the disk says nothing of it.
        self._is_placed = libraries.python is not None or root.owner.root is not None
        self.by_name: Dict[str, Optional[Library]] = {}
        # The libraries that are not here, and that are taken to be there where it will run.
        self.assumed: Set[str] = set()
        # Python and its own libraries are there before the root.
        self.interpreter: List[Library] = []
        if root.binary.host and not self.is_program and libraries.python and libraries.python.program:
            program = libraries.at(os.path.realpath(libraries.python.program), on_disk=True)
            self.interpreter = self._follow([program]) if program and program.binary.host else []
        self.loaded = self._follow([root, *self.interpreter[:1]])

    def _follow(self, first: List[Library]) -> List[Library]:
        """Load breadth first, and return what is new. Each chain is a library, the one that needed it, and so on."""
        chains, present = [first], {each.identity for each in [first[0], *self.interpreter]}
        self.by_name[self._key(first[0].soname)] = first[0]
        for chain in chains:
            for name in chain[0].binary.needed:
                if self._key(name) in self.by_name:
                    continue
                library = self.by_name[self._key(name)] = self._find(name, chain)
                if library and library.identity not in present:
                    self.by_name.setdefault(self._key(library.soname), library)
                    present.add(library.identity)
                    chains.append([library, *chain])
        return [chain[0] for chain in chains]

    def _key(self, name: str) -> str:
        return name.lower() if self.root.binary.windows else name

    def _find(self, name: str, chain: List[Library]) -> Optional[Library]:
        """None for a library that is not here to be looked at, and is taken to be there where the package will run."""
        stack, is_windows = stacks.stack_of(name), bool(self.root.binary.windows)
        if stacks.is_driver(name) and not self.libraries.is_local:
            return None
        if is_windows:
            own = [os.path.join(os.path.dirname(chain[0].path), name)]
            system = [os.path.join(folder, name) for folder in search.windows_folders()]
        else:
            folders = search.own_folders([(each.path, each.binary.host) for each in chain if each.binary.host])
            own = [name] if "/" in name else [os.path.join(folder, name) for folder in folders]
            system = search.system_paths(name)
        sees_system = self._is_placed or (self.libraries.is_local and manylinux.provides(name))
        found = (
            self.first(own, self._is_placed)
            or (self._loaded_earlier(name) if stack else None)
            or self.first(system, sees_system)
            or self._loaded_earlier(name)
        )
        if not found and stack and self._is_placed:
            self.libraries.add_active_environment()
            found = self._loaded_earlier(name)
        if found:
            if not found.binary.host and not found.binary.windows:
                outcome = UNKNOWN if found.binary.has_unknown_needs and not found.binary.is_unreadable else NO
                raise self.refusal(chain[0], f"needs {found.label}, which cannot be read", REINSTALL, outcome)
            return found
        if is_windows and not stack and (os.name != "nt" or name.lower().startswith(("api-ms-", "ext-ms-", "python"))):
            return None
        may_be_elsewhere = stack == stacks.TORCH or (stack and not self.libraries.is_local)
        if not self._is_placed or (may_be_elsewhere and not self.libraries.python and not self._others(name)):
            self.assumed.add(name)
            return None
        raise self._absence(name, chain[0])

    def first(self, paths: List[str], on_disk: bool) -> Optional[Library]:
        return next(filter(self._fits, (self.libraries.at(path, on_disk=on_disk) for path in paths)), None)

    def _fits(self, library: Optional[Library]) -> bool:
        """The loader passes over a library for another processor, but stops at a file that is damaged."""
        if not library:
            return False
        ours, binary = self.root.binary.host, library.binary
        if binary.host:
            return bool(ours and ours.machine == binary.host.machine)
        return not ours if binary.windows else binary.is_unreadable or not binary.has_unknown_needs

    def _loaded_earlier(self, name: str) -> Optional[Library]:
        """A library that the search would miss, but that is in the process already, as torch's are after its import."""
        candidates = sorted(filter(self._fits, self.libraries.named(name)), key=lambda each: not self.is_ours(each))
        if stacks.stack_of(name) or self.root.binary.windows:
            return next((each for each in candidates if "stubs" not in each.path.split(os.sep)), None)
        return next((each for each in candidates if self.is_preloaded(each)), None)

    def is_ours(self, library: Library) -> bool:
        return bool(library.owner and library.owner.path == self.package.path)

    def is_preloaded(self, library: Library) -> bool:
        """Whether there is a sign that something loads it first: the package requires its owner, or names it."""
        assert library.owner
        if library.owner.key in _required(self.package, self.libraries.packages):
            return True
        stem = re.escape(re.sub(r"^lib|\..*", "", os.path.basename(library.name)))
        top = re.escape(packages.installed_path(library.name).partition("/")[0])
        pattern = rf"\b(lib)?{stem}\b" if self.is_ours(library) else rf"\b(lib{stem}|(import|from) {top})\b"
        if sources.mentions(self.package, self.root.name, pattern):
            return True
        # A library may also be opened by native code, as ONNX Runtime's providers are.
        siblings = [name for name, each in self.package.binaries.items() if each.host and name != library.name]
        wanted = os.path.basename(library.name)
        return self.is_ours(library) and any(
            wanted not in self.package.binaries[name].needed and sources.has_string(self.package, name, wanted)
            for name in siblings
        )

    def _others(self, name: str) -> List[str]:
        """The other major versions of a library that the packages have."""
        found = [self.libraries.named(each)[0] for each in _other_versions(name, self.libraries.by_name)]
        return [f"{each.soname} of {each.owner.label}" for each in found if each.owner]

    def _absence(self, name: str, needer: Library) -> Refused:
        stack, unreachable = stacks.stack_of(name), self.libraries.named(name)
        others = self._others(name) or _other_versions(name, search.cached())
        if stack and others:
            cause = f"needs {name}, but what is installed is {others[0]}"
            fix = f"install the build of {self.short_label} for the installed major version of {stack}"
        elif any(map(self._fits, unreachable)):
            folder = os.path.dirname(unreachable[0].path)
            cause, fix = f"needs {name}, and the loader does not look in {folder}", "add that folder to LD_LIBRARY_PATH"
        elif stack == stacks.TORCH and self.libraries.named(re.sub("torch_(cuda|hip)|c10_(cuda|hip)", "c10", name)):
            cause = f"needs {name}, which the installed PyTorch does not have"
            fix = "install the build of PyTorch for this GPU's vendor, or the build of this package for your PyTorch"
        else:
            cause = f"needs {name}, which is not installed"
            fix = f"install the release of {stack} that has it" if stack else "install it"
            fix += "" if stack == stacks.TORCH else ", or put its folder on the loader's path"
        present = {package.key for package in self.libraries.packages}
        pending = sorted(_required(self.package, [], with_extras=False) - present) if self.package.wheel else []
        if pending:
            fix = f"install what it requires ({', '.join(pending[:4])}), and audit again"
        return self.refusal(needer, cause, fix, UNKNOWN if pending else NO, absent=name)

    def refusal(self, library: Library, cause: str, fix: str, outcome: str = NO, absent: str = "") -> Refused:
        through = "" if library.identity == self.root.identity else f"loads {library.label}, which "
        return Refused(through + cause, fix, outcome, absent)


def _other_versions(library: str, names: Iterable[str]) -> List[str]:
    """As libcudart.so.13 is of libcudart.so.12, but not the links libcudart.so and libcudart.so.12.8.90."""
    stem = re.sub(_VERSION, "", library.lower())
    others = (name for name in names if name.lower() not in (stem, library.lower()) and name.count(".") < 3)
    return sorted(name for name in others if re.sub(_VERSION, "", name.lower()) == stem)


def _required(package: Package, among: Sequence[Package], *, with_extras: bool = True) -> Set[str]:
    """The distributions that it requires, and those that they require in turn."""
    requires = {each.key: each.requires for each in among}
    found: Set[str] = set()
    waiting = list(package.requires)
    while waiting:
        requirement = waiting.pop()
        key = packages.key_of(re.split(r"[^\w.-]", requirement)[0])
        if key not in found and (with_extras or "extra" not in requirement.partition(";")[2]):
            found.add(key)
            waiting += requires.get(key, ())
    return found
