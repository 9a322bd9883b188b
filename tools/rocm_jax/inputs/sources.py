"""Which files of a tree are its sources, and one digest of them all.

git is not asked: a container's user seldom owns the checkout, and uncommitted and ignored files are built too.
"""

import marshal
import os
import re
import stat
from typing import Dict, FrozenSet, List, NamedTuple, Optional, Tuple

from gpuforge.base import digests
from rocm_jax import cache


class _Names(NamedTuple):
    starts: Tuple[str, ...]
    ends: Tuple[str, ...]
    whole: Tuple[str, ...]

    def without(self, entries: List["os.DirEntry[str]"]) -> List["os.DirEntry[str]"]:
        starts, ends, whole = self
        return [e for e in entries if not (e.name.endswith(ends) or e.name.startswith(starts) or e.name in whole)]


# What builds, editors and this tool leave in a tree.
_ANYWHERE = _Names(
    starts=(".rocm-jax-", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".hypothesis"),
    ends=(".pyc", ".egg-info", ".whl", ".partial", ".swp", "~"),
    whole=(".git", "__pycache__", ".idea", ".vscode", "SHA256SUMS", "gpuforge-receipt.json"),
)
_AT_THE_TOP = _Names(
    starts=("bazel-",),
    ends=(".log", ".out", ".err", ".json", ".pyz"),
    whole=(".jax_configure.bazelrc", "MODULE.bazel.lock", "dist"),
)
# setuptools would also put whatever is in here into the next pure wheel.
_SETUPTOOLS_LEFTOVER = "build/lib/"
# The wheelhouse may be in the tree. Its edited files, and the drafts of a killed run, must not cause a new build.
_KEPT_OR_DRAFT = r"(.*\.whl|SHA256SUMS|.*\.pyz)\.edited(-[0-9]+)?|\..*\.gpuforge-[0-9a-f]{8}"
# From version 3, the bytes also depend on which objects are shared.
_MARSHAL_WITHOUT_REFERENCES = 2

# As `digests.stamp` gives it.
Stamp = List[int]


class Sources(NamedTuple):
    root: str
    # By path below the root.
    stamps: Dict[str, Stamp]
    digest: str


def read(root: str) -> Sources:
    stamps = _listing(root)
    changed_at = max((ctime for _, _, ctime, _ in stamps.values()), default=0)
    evidence = digests.of_bytes(marshal.dumps(stamps, _MARSHAL_WITHOUT_REFERENCES))  # JSON is slower
    digest = digests.remembered(["rocm_jax sources", root], evidence, changed_at, lambda: _digest(root, list(stamps)))
    return Sources(root, stamps, digest)


def changed_since(before: Sources) -> Optional[str]:
    """A file that has been touched, if the content of the tree is no longer that of `before`."""
    now = read(before.root)
    if now.digest == before.digest:
        return None
    touched = sorted(name for name in {*now.stamps, *before.stamps} if now.stamps.get(name) != before.stamps.get(name))
    return os.path.join(before.root, *touched[:1])


def copy(sources: Sources, folder: str) -> None:
    """Copy the sources without their modes, which would carry the user's umask into a wheel."""
    import shutil

    for name in sources.stamps:
        target = os.path.join(folder, name)
        os.makedirs(os.path.dirname(target), exist_ok=True)
        shutil.copyfile(os.path.join(sources.root, name), target)
        os.chmod(target, 0o644)


def _digest(root: str, names: List[str]) -> str:
    paths = [(name, os.path.join(root, name)) for name in sorted(names, key=os.fsencode)]
    return cache.key_of(
        [(name, digests.of_content(path), os.stat(path).st_mode & stat.S_IXUSR) for name, path in paths]
    )


def _listing(root: str) -> Dict[str, Stamp]:
    found = {}
    own_cache = os.path.realpath(os.path.dirname(cache.root()))

    def walk(folder: str, prefix: str, ancestors: FrozenSet[str]) -> None:
        entries = _ANYWHERE.without(list(os.scandir(folder)))
        is_venv = "pyvenv.cfg" in [entry.name for entry in entries]
        if prefix and (is_venv or folder == own_cache or prefix == _SETUPTOOLS_LEFTOVER):
            return
        for entry in entries if prefix else _AT_THE_TOP.without(entries):
            name = entry.name
            if (".edited" in name or ".gpuforge-" in name) and re.fullmatch(_KEPT_OR_DRAFT, name):
                continue
            if entry.is_file():
                found[prefix + name] = digests.stamp(entry.stat())
            elif entry.is_dir():
                below = os.path.realpath(entry.path) if entry.is_symlink() else entry.path
                if below not in ancestors:
                    walk(below, prefix + name + "/", ancestors | {below})

    top = os.path.realpath(root)
    walk(top, "", frozenset([top]))
    return found
