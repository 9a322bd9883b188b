"""Comparing the files on disk with a commit: every byte, executable bit and link target, read now."""

import hashlib
import os
import stat
import tempfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpuforge.base import digests, git_refs, text
from gpuforge.checkouts import git, objects
from gpuforge.checkouts.objects import Entry


class Comparison(NamedTuple):
    """One repository's files against one commit. The files of its submodules are not included."""

    entries: dict[str, Entry]
    # Paths that are not what a new checkout of the commit would have.
    changed: list[str]
    # Those of them that differ in their line endings alone.
    line_endings: list[str]
    # Files that the commit lacks, and that `git add` has made tracked.
    added: list[str]


def changed_since(folder: Path, commit: str, checked_out: Collection[str], prefix: str = "") -> list[str]:
    """What keeps `folder` from being a checkout of `commit`, in its submodules too.

    `checked_out` holds the paths of the submodules that must be there. Any other must match too, or be empty.
    """
    git_dir = git_refs.git_dir(folder)
    if git_dir is None:
        return [f"{prefix}.git"]
    if git_refs.head(git_dir) != commit:
        return [f"{prefix}HEAD"]
    try:
        found = compare(folder, git_dir, commit)
    except objects.DamageError:
        return [f"{prefix}.git/objects"]
    changed = [prefix + path for path in (*found.changed, *found.added)]
    for path, entry in found.entries.items():
        if entry.mode != git.GITLINK_MODE or path in found.changed:
            continue
        if os.path.lexists(folder / path / ".git"):
            changed += changed_since(folder / path, entry.hash, checked_out, f"{prefix}{path}/")
        elif prefix + path in checked_out or holds_files(folder / path):
            changed.append(prefix + path)
    return changed


def compare(folder: Path, git_dir: str | Path, commit: str) -> Comparison:
    """Raises `DamageError` if the repository cannot say what the commit holds."""
    with objects.opened(git_dir) as store:
        entries = store.tree(commit)
        converted = store.converted(commit, entries)
        has_modes = _has_executable_bits(git_dir)
        changed, line_endings, lost_folders = [], [], set()
        for path, entry in entries.items():
            file = folder / path
            # Nothing is looked up through a link that has taken a folder's place.
            mode = None if path.rpartition("/")[0] in lost_folders else _mode_on_disk(file, entry.mode, has_modes)
            if entry.mode == objects.FOLDER:
                if mode != objects.FOLDER:
                    lost_folders.add(path)
            elif entry.mode == git.GITLINK_MODE:
                if mode not in (None, objects.FOLDER) or path.rpartition("/")[0] in lost_folders:
                    changed.append(path)
            elif mode != entry.mode:
                changed.append(path)
            elif not _has_content(file, entry, converted.get(path)):
                changed.append(path)
                is_text = mode != objects.LINK and file.stat().st_size <= text.MAX_BYTES
                if is_text and objects.name_of("blob", file.read_bytes().replace(b"\r\n", b"\n")) == entry.hash:
                    line_endings.append(path)
        added = [path for path in store.indexed(git_dir) if path not in entries and os.path.lexists(folder / path)]
    return Comparison(entries, sorted(changed), sorted(line_endings), added)


def holds_files(folder: Path) -> bool:
    return any(path.is_symlink() or not path.is_dir() for path in folder.rglob("*"))


def _mode_on_disk(path: Path, expected: str, has_modes: bool) -> str | None:
    """The mode that git would record for `path`, or None if nothing is there."""
    try:
        mode = os.lstat(path).st_mode
    except (FileNotFoundError, NotADirectoryError):
        return None
    if not stat.S_ISREG(mode):
        return {stat.S_IFDIR: objects.FOLDER, stat.S_IFLNK: objects.LINK}.get(stat.S_IFMT(mode), "special")
    # Where there are no executable bits there are seldom links, and git writes a link's target into a plain file.
    if not has_modes and expected in (objects.FILE, objects.EXECUTABLE, objects.LINK):
        return expected
    return objects.EXECUTABLE if mode & stat.S_IXUSR else objects.FILE


def _has_executable_bits(git_dir: str | Path) -> bool:
    """The file system is asked, not `core.fileMode`. One without these bits, such as FAT, shows them on every file."""
    if os.name == "nt":
        return False
    with suppress(OSError):
        if os.stat(os.path.join(git_dir, "HEAD")).st_mode & stat.S_IXUSR:
            with tempfile.TemporaryFile(dir=git_dir) as probe:
                return not os.fstat(probe.fileno()).st_mode & stat.S_IXUSR
    return True


def _has_content(path: Path, entry: Entry, converted: Path | None) -> bool:
    if converted:
        return digests.of_content(path) == digests.of_content(converted)
    if path.is_symlink():
        return objects.name_of("blob", os.fsencode(os.readlink(path))) == entry.hash
    with path.open("rb") as file:
        header = f"blob {os.fstat(file.fileno()).st_size}\0".encode()
        return hashlib.file_digest(file, lambda: hashlib.sha1(header)).hexdigest() == entry.hash
