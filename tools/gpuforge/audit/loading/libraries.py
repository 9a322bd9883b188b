"""The libraries that a loader could come upon: those of the audited packages, and those on this machine's disk."""

import os
from contextlib import suppress
from typing import Dict, List, NamedTuple, Optional, Sequence

from gpuforge.audit import contents, installed, packages
from gpuforge.audit.contents import Binary
from gpuforge.audit.packages import Package
from gpuforge.binaries import regions
from gpuforge.errors import Problems


class Library(NamedTuple):
    # As the loader would spell it, which is where $ORIGIN starts from. A wheel's file is where it would be installed.
    path: str
    # The same with links resolved, which tells whether two names are one file.
    identity: str
    binary: Binary
    # The package that has it, and its name there. None for the system's.
    owner: Optional[Package] = None
    name: str = ""

    @property
    def label(self) -> str:
        return f"{os.path.basename(self.path)} of {self.owner.label}" if self.owner and self.owner.key else self.path

    @property
    def soname(self) -> str:
        return (self.binary.host.soname if self.binary.host else "") or os.path.basename(self.path)

    @property
    def defined_versions(self) -> List[str]:
        return self.binary.host.defined_versions if self.binary.host else []


class Libraries:
    """Later packages hide the files of earlier ones, as they would if they were installed in that order.

    `python` is the environment that they are in, if that is known. `is_local` says whether the GPU is this machine's,
    so that its driver and its system's CUDA or ROCm are the ones here.
    """

    def __init__(self, together: Sequence[Package], python: Optional[installed.Python], is_local: bool) -> None:
        self.python, self.is_local = python, is_local
        self.packages: List[Package] = []
        self.by_name: Dict[str, List[Library]] = {}
        self._by_identity: Dict[str, Library] = {}
        self._symbols: Dict[str, Optional[contents.Symbols]] = {}
        self._earlier_symbols: Dict[str, Optional[contents.Symbols]] = {}
        self._has_environment = python is not None
        self._add(together)

    def turn_to(self, package: Package) -> None:
        """Let its files hide those of another release of it, and forget the symbols that the last package did not use.

        Packages in a row often load the same PyTorch, and keeping no more than that bounds the memory.
        """
        self._add([package])
        self._earlier_symbols, self._symbols = self._symbols, {}

    def add_active_environment(self) -> None:
        """A loose library's CUDA, ROCm or PyTorch is looked for there. Reading it is slow, so that waits for a need."""
        if not self._has_environment:
            self._has_environment = True
            python = Problems().attempt(installed.find, installed.active())
            self._add(installed.read(python, Problems()) if python else [])

    def of(self, package: Package, name: str) -> Library:
        site = self.python.site_packages if self.python else os.sep + "site-packages"
        parts = (site, packages.installed_path(name)) if package.root is None else (package.root, name)
        path = os.path.abspath(os.path.join(*parts))
        return Library(path, os.path.realpath(path), package.binaries[name], package, name)

    def at(self, path: str, *, on_disk: bool) -> Optional[Library]:
        """The library at this path. Unless `on_disk`, only the audited packages are looked at."""
        identity = os.path.realpath(path) if "\0" not in path else ""
        if identity not in self._by_identity and on_disk:
            with suppress(OSError):
                # What the system's libraries keep among their data is theirs to choose from, and slow to search.
                binary = packages.read_file(identity, with_data=False)
                self._by_identity[identity] = Library(path, identity, binary or Binary())
        library = self._by_identity.get(identity)
        return library._replace(path=os.path.abspath(path)) if library and (on_disk or library.owner) else None

    def named(self, name: str) -> List[Library]:
        """Those of the packages with this file name, and then those with this soname."""
        return sorted(self.by_name.get(name.lower(), []), key=lambda each: os.path.basename(each.name) != name)

    def symbols(self, library: Library) -> Optional[contents.Symbols]:
        """None if they cannot be read."""
        known = library.binary.symbols or self._symbols.get(library.identity)
        if not known:
            with suppress(OSError, ValueError), open(library.identity, "rb") as stream:
                known = self._earlier_symbols.pop(library.identity, None)
                known = known or contents.symbols(library.binary, regions.of_file(stream))
                self._symbols[library.identity] = known
        return known

    def _add(self, together: Sequence[Package]) -> None:
        self.packages += together
        for package in together:
            for name, binary in package.binaries.items():
                if binary.host or binary.windows or binary.is_unreadable:
                    library = self.of(package, name)
                    self._by_identity[library.identity] = library
                    for known_as in {os.path.basename(name).lower(), library.soname.lower()}:
                        self.by_name.setdefault(known_as, []).insert(0, library)
