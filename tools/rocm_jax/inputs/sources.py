"""Which files of a tree are its sources, and one digest of them all.

git is not asked: a container's user seldom owns the checkout, and uncommitted and ignored files are built too.
"""

import glob
import json
import marshal
import os
import re
import shutil
import stat
from typing import Dict, FrozenSet, List, NamedTuple, Optional, Sequence

from gpuforge.base import digests, locations, text

# What builds, editors and this tool leave anywhere in a tree, which may hold the wheelhouse.
_LEFTOVER = re.compile(
    r"\.(git|idea|vscode|hypothesis|(mypy|pytest|ruff)_cache|rocm-jax-.*|.*\.gpuforge-[0-9a-f]{8})"
    r"|__pycache__|gpuforge-receipt\.json|.*(\.(pyc|egg-info|partial|swp)|~)"
    r"|(.*\.whl|SHA256SUMS)(\.edited(-[0-9]+)?)?"
)
# What they leave at these paths below the root. setuptools would put whatever is in build/lib into the pure wheel.
_LEFTOVER_PATH = re.compile(
    r"bazel-[^/]*|\.jax_configure\.bazelrc|MODULE\.bazel\.lock|dist|build/lib"
    r"|[^/]*\.(log|out|err|json|pyz(\.edited(-[0-9]+)?)?)"
)


class Sources(NamedTuple):
    root: str
    patterns: Sequence[str]
    # The `digests.stamp` of each file, by its path below the root.
    stamps: Dict[str, List[int]]
    digest: str

    @property
    def changed_ns(self) -> int:
        """When a file last changed."""
        return max((ctime for _, _, ctime, _ in self.stamps.values()), default=0)


def read(root: str, patterns: Sequence[str] = ("",)) -> Sources:
    """The files that match the glob `patterns`, and the sources in the folders that do. By default, all of `root`."""
    found = Sources(root, patterns, _listing(root, patterns), "")
    # JSON takes several times as long for thousands of stamps. Version 2 of marshal gives the same bytes in every run.
    question, stamps = ["rocm_jax sources", root, patterns], digests.of_bytes(marshal.dumps(found.stamps, 2))
    return found._replace(digest=digests.remembered(question, stamps, found.changed_ns, lambda: _digest(found)))


def changed_since(before: Sources) -> Optional[str]:
    """A file that has been touched, if the content of the tree is no longer that of `before`."""
    now = read(before.root, before.patterns)
    if now.digest == before.digest:
        return None
    touched = sorted(name for name in {*now.stamps, *before.stamps} if now.stamps.get(name) != before.stamps.get(name))
    return os.path.join(before.root, *touched[:1])


def copy(sources: Sources, folder: str) -> None:
    """Copy the sources without their modes, which would carry the user's umask into a wheel."""
    for name in sources.stamps:
        target = os.path.join(folder, name)
        os.makedirs(os.path.dirname(target), exist_ok=True)
        shutil.copyfile(os.path.join(sources.root, name), target)
        os.chmod(target, 0o644)


def _digest(sources: Sources) -> str:
    """Receipts and pins hold this digest, so its form must not change."""
    names = sorted(sources.stamps, key=os.fsencode)
    paths = [os.path.realpath(os.path.join(sources.root, name)) for name in names]  # A library has several names.
    rows = [(name, digests.of_file(path), os.stat(path).st_mode & stat.S_IXUSR) for name, path in zip(names, paths)]
    return digests.of_bytes(text.encoded(json.dumps(rows, ensure_ascii=False)))


def _listing(root: str, patterns: Sequence[str]) -> Dict[str, List[int]]:
    found = {}
    top, own_cache = os.path.realpath(root), os.path.realpath(locations.cache())

    def walk(folder: str, prefix: str, ancestors: FrozenSet[str]) -> None:
        entries = [] if folder in ancestors else list(os.scandir(folder))
        if prefix and (folder == own_cache or "pyvenv.cfg" in [entry.name for entry in entries]):
            return
        is_near_top = prefix in ("", "build/")
        for entry in entries:
            name = prefix + entry.name
            if _LEFTOVER.fullmatch(entry.name) or (is_near_top and _LEFTOVER_PATH.fullmatch(name)):
                continue
            if entry.is_file():
                found[name] = digests.stamp(entry.stat())
            elif entry.is_dir():
                below = os.path.realpath(entry.path) if entry.is_symlink() else entry.path
                walk(below, f"{name}/", ancestors | {folder})

    start = os.path.join(top, "")
    for pattern in patterns:
        for path in glob.glob(glob.escape(start) + pattern) if re.search(r"[*[]", pattern) else [start + pattern]:
            if os.path.isfile(path):
                found[path[len(start) :]] = digests.stamp(os.stat(path))
            elif os.path.isdir(path):
                walk(os.path.realpath(path), os.path.join(path[len(start) :], ""), frozenset())
    return found
