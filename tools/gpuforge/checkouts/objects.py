"""What a commit holds, read from a checkout's objects and checked against the commit's hash.

Git runs in a scratch repository that borrows only those objects. So it never sees the checkout's configuration, hooks,
attribute files, grafts or replace refs, and can neither be misled by them nor run a program that they name.
"""

import hashlib
import os
import re
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from gpuforge.base import receipts
from gpuforge.checkouts import git

FOLDER, FILE, EXECUTABLE, LINK = "40000", "100644", "100755", "120000"

_TREE_ENTRY = re.compile(rb"0*([0-7]+) ([^\0]+)\0(.{20})", re.DOTALL)


class Entry(NamedTuple):
    mode: str
    # The hash of a blob or a tree, or a submodule's commit.
    hash: str


class DamageError(Exception):
    """An object is missing, or is not what its hash says."""


def name_of(kind: str, content: bytes) -> str:
    return hashlib.sha1(f"{kind} {len(content)}\0".encode() + content).hexdigest()


@contextmanager
def opened(git_dir: str | Path) -> Iterator["Objects"]:
    with (
        git.scratch_repository(git_dir) as scratch,
        git.started("--git-dir", scratch.git_dir, "cat-file", "--batch", stderr=subprocess.DEVNULL) as reader,
    ):
        assert reader.stdin
        with reader.stdin:
            yield Objects(reader, scratch)


class Objects:
    def __init__(self, reader: subprocess.Popen[bytes], scratch: git.Repository) -> None:
        self._reader, self._scratch = reader, scratch

    def tree(self, commit: str) -> dict[str, Entry]:
        """Every path of `commit`, with each folder before what is in it."""
        entries = {}
        pending = [("", self.read("commit", commit)[len("tree ") :][:40].decode("latin-1"))]
        while pending:
            prefix, tree = pending.pop()
            for mode, name, raw_hash in _TREE_ENTRY.findall(self.read("tree", tree)):
                path = prefix + os.fsdecode(name)
                if name == b".." or b"/" in name or (os.name == "nt" and not receipts.stays_inside(path)):
                    raise DamageError(tree)
                if mode.startswith(b"100"):  # Early versions of git recorded a file's group permissions too.
                    mode = b"100755" if int(mode, 8) & 0o100 else b"100644"
                entries[path] = entry = Entry(mode.decode(), raw_hash.hex())
                if entry.mode == FOLDER:
                    pending.append((f"{path}/", entry.hash))
        return entries

    def converted(self, commit: str, entries: Mapping[str, Entry]) -> dict[str, Path]:
        """A scratch copy of each file that the commit's own `.gitattributes` has git convert as it checks it out."""
        rules = [entry for path, entry in entries.items() if f"/{path}".endswith("/.gitattributes")]
        if not [self.read("blob", entry.hash) for entry in rules if entry.mode in (FILE, EXECUTABLE)]:
            return {}
        self._scratch.run("read-tree", commit)
        files = git.nul_separated([path for path, entry in entries.items() if entry.mode in (FILE, EXECUTABLE)])
        asked = ("eol", "ident", "working-tree-encoding")
        fields = self._scratch.fields("check-attr", "--cached", "-z", "--stdin", *asked, stdin=files)
        values = zip(fields[::3], fields[2::3], strict=True)
        chosen = sorted({path for path, value in values if value not in ("unspecified", "unset", "lf")})
        for path in chosen:
            self.read("blob", entries[path].hash)
        self._scratch.run("checkout-index", "-z", "--stdin", stdin=git.nul_separated(chosen))
        return {path: self._scratch.folder / path for path in chosen}

    def indexed(self, git_dir: str | Path) -> list[str]:
        """The paths in the checkout's index, or none if git cannot read it."""
        index = {"GIT_INDEX_FILE": os.path.join(os.path.abspath(git_dir), "index")}
        return self._scratch.attempt("ls-files", "-z", env=index).stdout.split("\0")[:-1]

    def read(self, kind: str, name: str) -> bytes:
        """Git does not hash an object as it reads it, so a replaced object file would pass without this check."""
        assert self._reader.stdin and self._reader.stdout
        if not re.fullmatch("[0-9a-f]{40}", name):
            raise DamageError(name)
        self._reader.stdin.write(f"{name}\n".encode())
        self._reader.stdin.flush()
        if not (header := re.fullmatch(rb"\w+ \w+ (\d+)\n", self._reader.stdout.readline())):
            raise DamageError(name)
        content = self._reader.stdout.read(int(header[1]) + 1)[:-1]
        if name_of(kind, content) != name:
            raise DamageError(name)
        return content
