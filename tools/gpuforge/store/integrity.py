"""A seal lists what a finished folder holds, so that damage to it is noticed without reading it all again."""

import json
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import Any, Dict, Iterator, Tuple

from gpuforge.base import digests, files, locations, memos

# "files" has the stamp and the content of each file and link, by its name in the folder. "folders" names the
# subfolders, and "sum" is a hash of both. A seal of release 0.1.0 has only "files", so it cannot tell what is a stray.
Seal = Dict[str, Any]
# What is raised for a file that cannot be read, and for a record that is damaged.
_DAMAGE = (OSError, KeyError, TypeError, ValueError, AttributeError)


def make(folder: Path) -> Seal:
    prefix = locations.unlimited(folder) + os.sep
    seal: Seal = {"files": {}, "folders": []}
    for name, status in walk(folder):
        if stat.S_ISDIR(status.st_mode):
            seal["folders"].append(name)
        else:
            seal["files"][name] = [digests.stamp(status), _content(prefix + name, status)]
    return dict(seal, sum=_sum(seal))


def check(folder: Path, seal: Seal) -> bool:
    """Whether the folder is what was sealed. A file is read only if its stamp is one that we have not seen it with."""
    prefix = locations.unlimited(folder) + os.sep
    with suppress(*_DAMAGE):
        found = dict(walk(folder))
        if "folders" in seal and found.keys() != {*seal["files"], *seal["folders"]}:
            return False
        restamped = {
            name: [digests.stamp(found[name]), content]
            for name, (stamp, content) in seal["files"].items()
            if digests.stamp(found[name]) != stamp
        }
        # A copy gives every file a new stamp. A memo keeps those, since the seal may be read-only.
        question = ["stamps", str(folder)]
        known = json.loads(memos.recall(question, None) or "{}") if restamped else {}
        unseen = {name: record[1] for name, record in restamped.items() if known.get(name) != record}
        for name, content in unseen.items():
            now = _content(prefix + name, found[name])
            if content not in (now, now.replace("program", "file", 1)):  # Some disks make every file executable.
                return False
        if unseen:
            memos.remember(question, None, json.dumps(restamped))
        return True
    return False


def mend(folder: Path, seal: Seal) -> None:
    """Undo what an archive or a copy may have done: lost modes, links and empty folders, and added files."""
    prefix = locations.unlimited(folder) + os.sep
    with suppress(*_DAMAGE):
        if "folders" in seal:
            if seal["sum"] != _sum(seal):  # A seal that has lost a record would make a stray of its file.
                return
            # Strays go first, since they may lie in a copy of a folder that is about to be a link again.
            for name in dict(walk(folder)).keys() - {*seal["files"], *seal["folders"]}:
                files.discard(prefix + name)
            for name in seal["folders"]:
                os.makedirs(prefix + name, exist_ok=True)
        for name, (_, content) in seal["files"].items():
            path, (kind, _, target) = prefix + name, content.partition(" ")
            if kind == "program" and not os.path.islink(path):
                os.chmod(path, 0o755)
            elif kind == "link" and not (os.path.islink(path) and os.readlink(path) == target):
                files.discard(path)
                os.symlink(target, path)


def walk(folder: Path) -> Iterator[Tuple[str, os.stat_result]]:
    """All that is in the folder, parents first. Links are not followed, and Python's bytecode is left out."""
    prefix = locations.unlimited(folder) + os.sep
    waiting = [""]
    while waiting:
        parent = waiting.pop()
        for name in (parent + each for each in os.listdir(prefix + parent) if each != "__pycache__"):
            status = os.lstat(prefix + name)
            yield name, status
            if stat.S_ISDIR(status.st_mode):
                waiting.append(name + os.sep)


def _sum(seal: Seal) -> str:
    return digests.of_data([{name: content for name, (_, content) in seal["files"].items()}, seal["folders"]])


def _content(path: str, status: os.stat_result) -> str:
    if stat.S_ISLNK(status.st_mode):
        return f"link {os.readlink(path)}"
    if not stat.S_ISREG(status.st_mode):
        return "special"
    return f"{'program' if status.st_mode & stat.S_IXUSR else 'file'} {digests.of_content(path)}"
