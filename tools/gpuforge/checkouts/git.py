"""Running git. The user's configuration applies only where it is asked for, so it cannot change what we write."""

import functools
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from gpuforge.base import credentials, git_refs, processes
from gpuforge.errors import BuildError, MissingError

EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
GITLINK_MODE = "160000"

# This is the first git with GIT_CONFIG_GLOBAL and parallel checkout.
_OLDEST = (2, 32)
_MOST_LINES = 15
_SETTINGS = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "",
    "core.longpaths": "true",
    "advice.graftFileDeprecated": "false",
}
_ISOLATED_SETTINGS = {
    "core.attributesFile": os.devnull,
    "core.autocrlf": "false",
    "core.eol": "lf",
    "i18n.commitEncoding": "UTF-8",
}
_ENVIRONMENT = {
    "LC_ALL": "C",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_GRAFT_FILE": os.devnull,
}
# A checkout can name a promisor remote, from which git would fetch a missing object through any program it names.
_OFFLINE = {"GIT_ALLOW_PROTOCOL": "none", "GIT_NO_LAZY_FETCH": "1"}
_ISOLATED_ENVIRONMENT = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}
# Set when we run from a git hook; they would point git at the hook's repository.
_REPOSITORY_VARIABLES = (
    "GIT_ALTERNATE_OBJECT_DIRECTORIES GIT_COMMON_DIR GIT_CONFIG GIT_DIR GIT_GRAFT_FILE GIT_INDEX_FILE GIT_NAMESPACE "
    "GIT_OBJECT_DIRECTORY GIT_PREFIX GIT_QUARANTINE_PATH GIT_SHALLOW_FILE GIT_WORK_TREE"
)

Finished = subprocess.CompletedProcess[str]


class GitError(BuildError):
    """Git failed where it was expected to work."""

    def __init__(self, done: Finished) -> None:
        lines = credentials.masked(processes.describe_failure("git", done)).split("\n")
        # On a full disk git complains of each file in turn, often without saying why.
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES:] = [f"and {len(lines) - _MOST_LINES} more lines"]
        full = re.search(r"No space left|quota exceeded|(unable|failed) to write", done.stderr)
        fix = "free some disk space" if full else "correct what it reports"
        super().__init__("\n".join(lines), f"{fix}, and run again")


@contextmanager
def started(
    *arguments: str | Path,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    as_user: bool = False,
    online: bool = False,
    stderr: int = subprocess.PIPE,
) -> Iterator[subprocess.Popen[bytes]]:
    """A running git, with pipes. It has the user's configuration only `as_user`, and the network only `online`."""
    dropped = _REPOSITORY_VARIABLES.split()
    if not as_user:
        dropped = [name for name in os.environ if name.startswith("GIT_") and name != "GIT_EXEC_PATH"]
    environment = {name: value for name, value in os.environ.items() if name not in dropped} | _ENVIRONMENT
    environment |= {**({} if as_user else _ISOLATED_ENVIRONMENT), **({} if online else _OFFLINE), **(env or {})}
    settings = options(_SETTINGS if as_user else _SETTINGS | _ISOLATED_SETTINGS)
    argv = [_program(os.environ.get("PATH")), *settings, *arguments]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr}
    # Git shares our locks, so that a rerun waits for one that has outlived `kill -9`.
    with processes.started(argv, keep_locks=True, cwd=cwd, env=environment, **pipes) as child:
        yield child


def attempt(*arguments: str | Path, stdin: bytes = b"", **how: Any) -> Finished:
    """Run git as `started` does, and return how it went. Output is decoded as file names are, so no byte is lost."""
    with started(*arguments, **how) as child:
        stdout, stderr = child.communicate(stdin)
    return Finished(["git", *arguments], child.returncode, os.fsdecode(stdout), os.fsdecode(stderr))


def output(done: Finished) -> str:
    if done.returncode:
        raise GitError(done)
    return done.stdout


def options(settings: Mapping[str, str]) -> list[str]:
    return [argument for name, value in settings.items() for argument in ("-c", f"{name}={value}")]


def nul_separated(paths: Sequence[str]) -> bytes:
    return os.fsencode("".join(f"{path}\0" for path in paths))


class Change(NamedTuple):
    """One path in the difference between two trees. `mode` and `blob` are those of the second."""

    path: str
    # A for added, D for deleted, M for modified and T for a change of type.
    kind: str
    mode: str
    blob: str


class Repository(NamedTuple):
    """Both paths are absolute, and always passed to git, so that it never finds an enclosing repository instead."""

    folder: Path
    git_dir: Path

    def attempt(self, *arguments: str | Path, env: Mapping[str, str] | None = None, **how: Any) -> Finished:
        # A submodule is filled with objects before its parent has made a folder for it.
        tree = self.folder if self.folder.is_dir() else self.git_dir
        where = {"GIT_DIR": str(self.git_dir), "GIT_WORK_TREE": str(tree)}
        filters = []
        # A filter in the repository's own configuration is a program to run, so each is switched off.
        if re.search("filter|include|worktreeconfig", git_refs.read(self.git_dir / "config"), re.IGNORECASE):
            keys = attempt("config", "-z", "--name-only", "--get-regexp", r"^filter\.", env=where).stdout
            # Unlike `-c`, this option takes a filter whose name holds an equals sign.
            filters = [f"--config-env={key}=GPUFORGE_EMPTY" for key in keys.split("\0")[:-1]]
        return attempt(*filters, *arguments, cwd=tree, env={**where, "GPUFORGE_EMPTY": "", **(env or {})}, **how)

    def run(self, *arguments: str | Path, **how: Any) -> str:
        """Git's output, without its last line break."""
        return output(self.attempt(*arguments, **how)).removesuffix("\n")

    def fields(self, *arguments: str, **how: Any) -> list[str]:
        """The output of a command that was given `-z`."""
        return output(self.attempt(*arguments, **how)).split("\0")[:-1]

    def blob(self, name: str, **how: Any) -> bytes | None:
        """The content of a file that is named as COMMIT:PATH, or None if there is no such file."""
        done = self.attempt("cat-file", "blob", name, **how)
        return None if done.returncode else os.fsencode(done.stdout)

    def create(self, like: "Repository | None" = None) -> None:
        """Make the git directory, or finish making it: `objects` is the last thing that `git init` makes.

        If `git init` has just made `like`, what it found out about this file system is copied, which saves a process.
        """
        if like and not self.git_dir.exists() and is_pristine(config := git_refs.read(like.git_dir / "config")):
            (self.git_dir / "refs").mkdir(parents=True)
            (self.git_dir / "config").write_bytes(config.encode())
            (self.git_dir / "HEAD").write_bytes(b"ref: refs/heads/main\n")
            (self.git_dir / "objects/pack").mkdir(parents=True)
        elif not (self.git_dir / "objects").is_dir():
            self.git_dir.mkdir(parents=True, exist_ok=True)
            self.remove_stale_locks()
            bare = [] if self.git_dir == self.folder / ".git" else ["--bare"]
            arguments = ["init", "--quiet", "--template=", "--initial-branch=main", "--object-format=sha1", *bare]
            place = self.git_dir if bare else self.folder
            output(attempt(*arguments, cwd=place, env={"GIT_DEFAULT_REF_FORMAT": "files"}))

    def commit_of(self, ref: str) -> str | None:
        return self.attempt("rev-parse", "--quiet", "--verify", f"{ref}^{{commit}}").stdout.strip() or None

    def head(self) -> str | None:
        """The commit whose files are in the folder; None if the folder is not attached to the repository yet."""
        if not (self.folder / ".git").exists():
            return None
        if (self.git_dir / "reftable").is_dir():
            return self.commit_of("HEAD")
        return git_refs.head(self.git_dir)

    def holds_only_git(self) -> bool:
        return {entry.name for entry in self.folder.iterdir()} <= {".git"}

    def origin(self) -> str:
        return self.attempt("config", "--local", "remote.origin.url").stdout.removesuffix("\n")

    def changes(self, old: str | None, new: str | None) -> list[Change]:
        """What differs between two commits. None stands for no files at all."""
        if old == new:
            return []
        arguments = ("diff-tree", "-r", "-z", "--ignore-submodules=none", old or EMPTY_TREE, new or EMPTY_TREE)
        fields = self.fields(*arguments)
        rows = zip(map(str.split, fields[::2]), fields[1::2], strict=True)
        return [Change(path, kind, mode, blob) for (_, mode, _, blob, kind), path in rows]

    def gitlinks(self, commit: str | None) -> dict[str, str]:
        """The commit of each submodule, by its path."""
        rows = (row.partition("\t") for row in self.fields("ls-tree", "-r", "-d", "-z", commit or EMPTY_TREE))
        return {path: entry.split()[2] for entry, _, path in rows if entry.startswith(GITLINK_MODE)}

    def remove_stale_locks(self) -> None:
        """Only for a repository that a killed run of ours was writing, and that nobody else is."""
        for lock in (*self.git_dir.glob("*.lock"), *self.git_dir.glob("refs/**/*.lock")):
            lock.unlink(missing_ok=True)


def is_pristine(config: str) -> bool:
    """Whether a repository's configuration is still what `git init` wrote."""
    return re.findall(r"^\s*\[(.*)\]", config, re.MULTILINE) == ["core"]


def at(folder: Path) -> Repository:
    return Repository(folder, folder / ".git")


@contextmanager
def scratch_repository(borrowed: str | Path | None = None) -> Iterator[Repository]:
    """A new repository that can read the objects of the git directory `borrowed`, and sees nothing else of it."""
    with tempfile.TemporaryDirectory(prefix="gpuforge-git-") as folder:
        repository = at(Path(folder).absolute())
        repository.create()
        if borrowed:
            objects = os.path.join(os.path.abspath(borrowed), "objects")
            (repository.git_dir / "objects/info/alternates").write_bytes(os.fsencode(f"{objects}\n"))
        yield repository


@functools.cache
def _program(search_path: str | None) -> str:
    """The git that `search_path`, the value of PATH, leads to, if it is new enough."""
    if not (found := shutil.which("git", path=search_path)):
        raise MissingError("cannot run git: it is not on PATH", "install it, or check its path")
    # A relative entry of PATH must not find another `git` once we run it inside a checkout.
    program = os.path.abspath(found)
    version = processes.run([program, "--version"], step="asking git for its version").stdout.strip()
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST:
        raise MissingError(f"{version} is too old", f"install git {_OLDEST[0]}.{_OLDEST[1]} or newer")
    return program
