"""The user's files and variables, as one build sees them.

Each input has a name that is the same on every machine, so moving a folder costs no step:

    d4r/engine/rr/rrmath.py     a file, present or not; other roots are capture/, model/ and the DLL
    capture/replay/             the names in a folder
    $D4R_RR_FUSE, $HSA_*        a variable, or all whose names start so
    /opt/tables/q8.npy          a file outside every root, which a script opened
"""

import os
import stat
from collections.abc import Iterable, Sequence

from gpuforge.base import digests
from rr_native.request import FromDll, Request

DLL = "nvngx_dlssd.dll"
# Where d4r's replay looks for the DLL's PTX and for ZLUDA, under ~/.cache/.
CORPUS, ZLUDA = "d4r-rr-corpus", "d4r-zluda-rr"
NOT_A_FILE = "not a file"

# The SHA-256 of an input's content, NOT_A_FILE, or None if there is no such input.
State = str | None
Stamp = list[int] | None


class Snapshot:
    """An input's state is taken when it is first asked for, and stays so. `is_unchanged` says if it still holds."""

    def __init__(self, request: Request) -> None:
        source = request.source
        self.roots = {"d4r": request.d4r}
        if isinstance(source, FromDll):
            self.roots[DLL] = source.dll
        else:
            self.roots |= {"capture": source.capture, "model": source.model}
            self.roots |= {name: os.path.expanduser(f"~/.cache/{name}") for name in (CORPUS, ZLUDA)}
        self.environment = request.environment()
        self._files: dict[str, tuple[Stamp, State]] = {}
        self._folders: dict[str, list[str]] = {}

    def path(self, name: str) -> str:
        """Where an input is. Any other argument of a command comes back as it is."""
        root, slash, rest = name.partition("/")
        return self.roots[root] + slash + rest if root in self.roots else name

    def argv(self, command: Sequence[str]) -> list[str]:
        return [*map(self.path, command)]

    def state(self, name: str) -> State:
        if name.startswith("$"):
            return self._variables(name[1:])
        if name.endswith("/"):
            return digests.of_data(self.listing(name))
        # If two threads look at once, both must go on with the same answer.
        return (self._files.get(name) or self._files.setdefault(name, _look(self.path(name))))[1]

    def states(self, names: Iterable[str]) -> dict[str, State]:
        return {name: self.state(name) for name in names}

    def is_file(self, name: str) -> bool:
        return self.state(name) not in (None, NOT_A_FILE)

    def listing(self, folder: str) -> list[str]:
        """The names in a folder, but for hidden ones and Python's bytecode."""
        if folder not in self._folders:
            self._folders.setdefault(folder, _list(self.path(folder)))
        return self._folders[folder]

    def is_unchanged(self, name: str, stamps_when_read: Iterable[Stamp] = ()) -> bool:
        """Whether the input has been as `state` says all along. Stamps show even an edit that was undone since."""
        self.state(name)
        if name.startswith("$"):
            return True
        if name.endswith("/"):
            return _list(self.path(name)) == self.listing(name)
        first = self._files[name]
        return _look(self.path(name)) == first and all(stamp == first[0] for stamp in stamps_when_read)

    def _variables(self, pattern: str) -> State:
        if pattern.endswith("*"):
            found = {name: value for name, value in self.environment.items() if name.startswith(pattern[:-1])}
        else:
            found = {pattern: self.environment[pattern]} if pattern in self.environment else {}
        return digests.of_data(found) if found else None


def _look(path: str) -> tuple[Stamp, State]:
    try:
        status = os.stat(path)
        return (digests.stamp(status), digests.of_file(path)) if stat.S_ISREG(status.st_mode) else (None, NOT_A_FILE)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None, None


def _list(path: str) -> list[str]:
    names = os.listdir(path) if os.path.isdir(path) else []
    return sorted(name for name in names if name != "__pycache__" and not name.startswith("."))
