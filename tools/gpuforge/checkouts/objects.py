"""What a commit holds, read from a checkout's objects and checked against the commit's hash.

Git runs in a scratch repository that borrows only those objects. So it never sees the checkout's configuration, hooks,
attribute files, grafts or replace refs, and can neither be misled by them nor run a program that they name.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from gpuforge.base import processes, receipts
from gpuforge.errors import BuildError, MissingError

if TYPE_CHECKING:
    import hashlib

FOLDER, FILE, EXECUTABLE, LINK, SUBMODULE = "40000", "100644", "100755", "120000", "160000"

_TREE_ENTRY = re.compile(rb"0*([0-7]+) ([^\0]+)\0(.{20})", re.DOTALL)
_ISOLATED = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1", "LC_ALL": "C"}
_PIPES: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
_SETTINGS = ("-c", f"core.attributesFile={os.devnull}", "-c", "core.eol=lf", "-c", "core.longpaths=true")


class Entry(NamedTuple):
    mode: str
    # The hash of a blob or a tree, or a submodule's commit.
    hash: str


class DamageError(Exception):
    """An object is missing, or is not what its hash says."""


def git_program() -> str:
    """Git's absolute path. A relative entry of PATH must not find another `git` once we run it inside a checkout."""
    if not (found := shutil.which("git")):
        raise MissingError("cannot run git: it is not on PATH", "install it, or check its path")
    return os.path.abspath(found)


def hasher(kind: str, size: int) -> hashlib._Hash:
    """Feed this the content of an object to get its name."""
    import hashlib  # It loads OpenSSL, which making a new checkout does not need.

    return hashlib.sha1(f"{kind} {size}\0".encode())


@contextmanager
def opened(git_dir: str | Path) -> Iterator[Objects]:
    with tempfile.TemporaryDirectory(prefix="gpuforge-objects-") as parent:
        scratch = Path(parent)
        for name in ("git/refs", "files"):
            (scratch / name).mkdir(parents=True)
        (scratch / "git/HEAD").write_bytes(b"ref: refs/heads/main\n")
        env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")} | _ISOLATED
        env |= {"GIT_DIR": str(scratch / "git"), "GIT_OBJECT_DIRECTORY": os.path.join(git_dir, "objects")}
        pipes: dict[str, Any] = _PIPES | {"stderr": subprocess.DEVNULL}
        argv = [git_program(), "cat-file", "--batch"]
        with processes.started(argv, cwd=scratch / "files", env=env, **pipes) as reader:
            assert reader.stdin
            with reader.stdin:
                yield Objects(reader, scratch / "files", env)


class Objects:
    def __init__(self, reader: subprocess.Popen[bytes], work_tree: Path, env: Mapping[str, str]) -> None:
        self._reader = reader
        self._work_tree = work_tree
        self._env = env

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
                entries[path] = entry = Entry(_canonical(mode.decode()), raw_hash.hex())
                if entry.mode == FOLDER:
                    pending.append((f"{path}/", entry.hash))
        return entries

    def converted(self, commit: str, entries: Mapping[str, Entry]) -> dict[str, Path]:
        """A scratch copy of each file that the commit's own `.gitattributes` has git convert as it checks it out."""
        rules = [entry for path, entry in entries.items() if f"/{path}".endswith("/.gitattributes")]
        if not [self.read("blob", entry.hash) for entry in rules if entry.mode in (FILE, EXECUTABLE)]:
            return {}
        self._git("read-tree", commit)
        files = [path for path, entry in entries.items() if entry.mode in (FILE, EXECUTABLE)]
        asked = ("eol", "ident", "working-tree-encoding")
        fields = self._git("check-attr", "--cached", "-z", "--stdin", *asked, paths=files).split("\0")
        values = zip(fields[::3], fields[2::3], strict=False)
        chosen = sorted({path for path, value in values if value not in ("unspecified", "unset", "lf")})
        for path in chosen:
            self.read("blob", entries[path].hash)
        self._git("checkout-index", "-z", "--stdin", paths=chosen)
        return {path: self._work_tree / path for path in chosen}

    def indexed(self, git_dir: str | Path) -> list[str]:
        """The paths in the checkout's index, or none if git cannot read it."""
        argv = [git_program(), "ls-files", "-z"]
        env = {**self._env, "GIT_INDEX_FILE": os.path.join(git_dir, "index")}
        done = processes.run(argv, step="reading the index", cwd=self._work_tree, env=env, check=False)
        return done.stdout.split("\0")[:-1]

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
        digest = hasher(kind, len(content))
        digest.update(content)
        if digest.hexdigest() != name:
            raise DamageError(name)
        return content

    def _git(self, *arguments: str, paths: Sequence[str] = ()) -> str:
        argv = [git_program(), *_SETTINGS, *arguments]
        # The text of `processes.run` would change a carriage return in a file's name.
        with processes.started(argv, cwd=self._work_tree, env=self._env, **_PIPES) as child:
            stdout, stderr = child.communicate(os.fsencode("".join(f"{path}\0" for path in paths)))
        if child.returncode:
            raise BuildError(f"git {arguments[0]} failed\n{os.fsdecode(stderr).strip()}", "correct what it reports")
        return os.fsdecode(stdout)


def _canonical(mode: str) -> str:
    """Early versions of git recorded a file's group permissions too."""
    if not mode.startswith("100"):
        return mode
    return EXECUTABLE if int(mode, 8) & 0o100 else FILE
