"""Where a checkout's refs point, read from its files. No git runs here, so an up-to-date rerun can afford it."""

from __future__ import annotations

import os
from contextlib import suppress

from gpuforge.base import text
from gpuforge.base.roots import StrPath
from gpuforge.errors import UsageError

COMMIT = "[0-9a-f]{40}"
GITFILE_PREFIX = "gitdir: "


def git_dir(folder: StrPath) -> str | None:
    """The git directory of the checkout at `folder`: its `.git`, or the folder that a `.git` file names."""
    path = os.path.join(folder, ".git")
    if (content := read(path)).startswith(GITFILE_PREFIX):
        path = os.path.join(folder, content.removeprefix(GITFILE_PREFIX).strip())
    return os.path.realpath(path) if os.path.isdir(os.path.join(path, "objects")) else None


def direct(git_dir: StrPath, ref: str) -> str:
    """What `ref` itself holds: a hash, or `ref: ` and another ref's name. It is empty if there is no such ref."""
    if loose := read(os.path.join(git_dir, ref)).strip():
        return loose
    rows = (line.partition(" ") for line in read(os.path.join(git_dir, "packed-refs")).split("\n"))
    return next((value for value, _, name in rows if name == ref), "")


def branch(git_dir: StrPath) -> str | None:
    """The branch that HEAD is on, unless it is detached."""
    before, _, name = direct(git_dir, "HEAD").partition("ref: refs/heads/")
    return None if before or not name else name


def head(git_dir: StrPath) -> str:
    name = branch(git_dir)
    return direct(git_dir, f"refs/heads/{name}" if name else "HEAD")


def read(path: StrPath) -> str:
    """The text of one of git's own files. It is empty if that is missing, or is something that git never wrote."""
    with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError, UsageError):
        return "" if os.path.isdir(path) else text.read_text(path, errors="surrogateescape")
    return ""
