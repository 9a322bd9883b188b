"""A seal lists what a finished folder holds, so that damage to it is noticed without reading it all again."""

from __future__ import annotations

import os
import stat
from pathlib import Path

from gpuforge.base import digests, roots

# For each file, by its name in the folder: its stamp, and what it holds.
Seal = dict[str, tuple[list[int], str]]


def make(folder: Path) -> Seal:
    seal: Seal = {}
    top = roots.unlimited(folder)
    for parent, subfolders, names in os.walk(top):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]  # Python rewrites these.
        for name in names:
            path = os.path.join(parent, name)
            status = os.lstat(path)
            seal[path[len(top) + 1 :]] = (digests.stamp(status), _content(path, status))
    return seal


def check(folder: Path, seal: Seal) -> Seal | None:
    """None if the folder is damaged; else the records of the files that are intact but have a new stamp."""
    restamped: Seal = {}
    prefix = roots.unlimited(folder) + os.sep
    try:
        for name, (stamp, content) in seal.items():
            status = os.lstat(prefix + name)
            if digests.stamp(status) != stamp:
                if _content(prefix + name, status) != content:
                    return None
                restamped[name] = (digests.stamp(status), content)
    except (OSError, TypeError, ValueError):  # The last two mean that a record is damaged.
        return None
    return restamped if folder.is_dir() else None


def _content(path: str, status: os.stat_result) -> str:
    if stat.S_ISLNK(status.st_mode):
        return f"link {os.readlink(path)}"
    if not stat.S_ISREG(status.st_mode):
        return "special"
    return f"{'program' if status.st_mode & stat.S_IXUSR else 'file'} {digests.of_content(path)}"
