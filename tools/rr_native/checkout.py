"""The user's checkout of d4r. Its files are read as text and run as programs, and never imported."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from gpuforge.base import console, pins

_FROM_IMPORT = re.compile(r"from +(\w+) +import\b")
_IMPORT = re.compile(r"import +([\w ,]+)")
_QUOTED_FILE = re.compile(r"""['"](?<!#include ")(\w[\w-]*\.\w+)['"]""")
_VARIABLE = re.compile(r"""['"](D4R_\w+)['"]""")
_INCLUDE_SUFFIXES = (".glsl", ".h", ".inc")


class Needs(NamedTuple):
    """The files of `engine/rr/` and the environment variables that a script depends on."""

    files: frozenset[str]
    variables: frozenset[str]


class Checkout:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.sources = root / "engine" / "rr"
        entries = os.scandir(self.sources) if self.sources.is_dir() else ()
        self.files = {entry.name: self.sources / entry.name for entry in entries if entry.is_file()}
        self._named_by: dict[str, Needs] = {}

    def needs(self, script: str) -> Needs:
        """The script, and in turn each neighbour that it imports, starts or opens by name."""
        files: set[str] = set()
        variables: set[str] = set()
        pending = {script}
        while pending:
            name = pending.pop()
            files.add(name)
            if name.endswith(".py"):
                named = self._named(name)
                pending |= named.files - files
                variables |= named.variables
        return Needs(frozenset(files), frozenset(variables))

    def includes(self) -> list[str]:
        return sorted(name for name in self.files if name.endswith(_INCLUDE_SUFFIXES))

    def replay_files(self) -> dict[str, Path]:
        """What a replay runs, where d4r's scripts look for it: their program, the DLL's PTX, and ZLUDA."""
        home = Path("~/.cache").expanduser()
        outside = [*home.glob("d4r-rr-corpus/*.ptx"), *home.glob("d4r-zluda-rr/*.so*")]
        files = {path.relative_to(home).as_posix(): path for path in outside}
        files["d4r/build/replay_rr_launch"] = self.root / "build" / "replay_rr_launch"
        return {name: path for name, path in files.items() if path.is_file()}

    def replay_output(self, stage: str) -> Path:
        return self.root / "build" / "rr" / f"phase-{stage}" / "arena.out.bin"

    def warn_unless_pinned(self) -> None:
        import shutil

        from gpuforge.base import processes

        pinned = pins.load("rr_native")["commit"]
        head = ""
        if (self.root / ".git").exists() and shutil.which("git"):
            asking = ["git", "--git-dir", str(self.root / ".git"), "rev-parse", "--verify", "--quiet", "HEAD"]
            head = processes.run(asking, step="reading d4r's commit", check=False).stdout.strip()
        if head != pinned:
            console.warn(f"{self.root} is at {head[:12] or 'no known commit'}; rr-native follows d4r {pinned[:12]}")

    def _named(self, script: str) -> Needs:
        # Patterns, since parsing d4r's scripts would cost more than all the rest of an up-to-date build.
        if script not in self._named_by:
            source = self.files[script].read_text(encoding="utf-8", errors="replace")
            modules = _FROM_IMPORT.findall(source) + re.findall(r"\w+", " ".join(_IMPORT.findall(source)))
            named = {*(f"{module}.py" for module in modules), *_QUOTED_FILE.findall(source)}
            self._named_by[script] = Needs(frozenset(named & self.files.keys()), frozenset(_VARIABLE.findall(source)))
        return self._named_by[script]
