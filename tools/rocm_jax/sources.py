"""Which files of a tree are its sources, and one digest of them all.

git is not asked: a container's user seldom owns the checkout, and uncommitted and ignored files are built too.
"""

import fnmatch
import os
import re
import shutil
import stat
from typing import Dict, FrozenSet, List, NamedTuple, Optional

from rocm_jax import cache, digests

# What builds, editors and this tool leave in a tree.
_ANYWHERE = (
    ".git __pycache__ .*_cache .hypothesis .idea .vscode .*.sw? *~ *.pyc *.egg-info *.whl "
    "SHA256SUMS gpuforge-receipt.json .rocm-jax-* .*.partial"
)
_AT_THE_TOP = "bazel-* .jax_configure.bazelrc MODULE.bazel.lock dist *.log *.out *.err *.json *.pyz"
# setuptools would also put whatever is in here into the next pure wheel.
_SETUPTOOLS_LEFTOVER = "build/lib/"


def _matcher(patterns: str) -> str:
    return "|".join(map(fnmatch.translate, patterns.split()))


_IGNORED = re.compile(_matcher(_ANYWHERE))
_IGNORED_AT_THE_TOP = re.compile(_matcher(_AT_THE_TOP))


class Sources(NamedTuple):
    root: str
    # By path below the root.
    stamps: Dict[str, digests.Stamp]
    digest: str


def read(root: str) -> Sources:
    stamps = _listing(root)
    changed_at = max((ctime for _, _, _, ctime in stamps.values()), default=0) / 1e9
    return Sources(root, stamps, digests.remembered(root, stamps, changed_at, lambda: _digest(root, list(stamps))))


def changed_since(before: Sources) -> Optional[str]:
    """A file that has been touched, if the content of the tree is no longer that of `before`."""
    now = read(before.root)
    if now.digest == before.digest:
        return None
    touched = sorted(name for name, _ in set(now.stamps.items()) ^ set(before.stamps.items()))
    return os.path.join(before.root, *touched[:1])


def copy(sources: Sources, folder: str) -> None:
    """Copy the sources without their modes, which would carry the user's umask into a wheel."""
    for name in sources.stamps:
        target = os.path.join(folder, name)
        os.makedirs(os.path.dirname(target), exist_ok=True)
        shutil.copyfile(os.path.join(sources.root, name), target)
        os.chmod(target, 0o644)


def _digest(root: str, names: List[str]) -> str:
    paths = [(name, os.path.join(root, name)) for name in sorted(names, key=os.fsencode)]
    return digests.of_data(
        [(name, digests.of_content(path), os.stat(path).st_mode & stat.S_IXUSR) for name, path in paths]
    )


def _listing(root: str) -> Dict[str, digests.Stamp]:
    found = {}
    own_cache = os.path.realpath(os.path.dirname(cache.root()))

    def walk(folder: str, prefix: str, ancestors: FrozenSet[str]) -> None:
        entries = list(os.scandir(folder))
        is_venv = any(entry.name == "pyvenv.cfg" for entry in entries)
        if prefix and (is_venv or folder == own_cache or prefix == _SETUPTOOLS_LEFTOVER):
            return
        for entry in entries:
            if _IGNORED.match(entry.name) or (not prefix and _IGNORED_AT_THE_TOP.match(entry.name)):
                continue
            if entry.is_file():
                found[prefix + entry.name] = digests.stamp(entry.stat())
            elif entry.is_dir():
                below = os.path.realpath(entry.path) if entry.is_symlink() else entry.path
                if below not in ancestors:
                    walk(below, prefix + entry.name + "/", ancestors | {below})

    top = os.path.realpath(root)
    walk(top, "", frozenset([top]))
    return found
