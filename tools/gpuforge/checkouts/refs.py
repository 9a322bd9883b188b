"""Where a checkout's refs point, read from its files. No git runs here, so an up-to-date rerun can afford it."""

from __future__ import annotations

import os
import re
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
    packed = re.search(rf"^(\w+) {re.escape(ref)}$", read(os.path.join(git_dir, "packed-refs")), re.MULTILINE)
    return packed[1] if packed else ""


def branch(git_dir: StrPath) -> str | None:
    """The branch that HEAD is on, unless it is detached."""
    found = re.fullmatch(r"ref: refs/heads/(.+)", direct(git_dir, "HEAD"))
    return found[1] if found else None


def head(git_dir: StrPath) -> str:
    name = branch(git_dir)
    return direct(git_dir, f"refs/heads/{name}" if name else "HEAD")


def read(path: StrPath) -> str:
    """The text of one of git's own files. It is empty if that is missing, or is something that git never wrote."""
    with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError, UsageError):
        return "" if os.path.isdir(path) else text.read_text(path, errors="surrogateescape")
    return ""
