"""What in a checkout is the user's, and could be lost if it were moved."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from triton_pins import layout
from triton_pins.git import GITLINK_MODE, Repository
from triton_pins.moves import Move

_UNFINISHED = {
    "MERGE_HEAD": "merge",
    "rebase-merge": "rebase",
    "rebase-apply": "rebase or am",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "BISECT_LOG": "bisect",
}
_MOST_SHOWN = 20


def find(repositories: Sequence[Repository], ours: Collection[str]) -> list[str]:
    """A line for each piece of local work. The top repository comes first; `ours` are commits that we checked out."""
    top = repositories[0]
    written = loose_build_env(top)
    found = []
    for repository in repositories:
        where = _relative(repository.folder, top)
        for marker, operation in _UNFINISHED.items():
            if (repository.git_dir / marker).exists():
                found.append(f"unfinished {operation} in {where}")
        found += [f"commit on no branch in {where}: {line}" for line in _stray_commits(repository, ours)]
        # As the user, whose ignore rules and line endings decide what counts as a change.
        words = ("status", "--porcelain", "-z", "--no-renames", "--untracked-files=normal", "--ignore-submodules=all")
        for entry in repository.fields(*words, as_user=True):
            if (path := repository.folder / entry[3:]) != written:
                found.append(f"{'untracked' if entry.startswith('??') else 'changed'}: {_relative(path, top)}")
    return found


def in_the_way(repositories: Sequence[Repository], moves: Iterable[Move], also: Iterable[Path]) -> list[str]:
    """A line for each untracked file, ignored ones too, where `moves` or the files `also` must go."""
    top = repositories[0]
    files, folders = set(also), set[Path]()
    for move in moves:
        if move.old is None and move.repository != top:
            files.add(move.repository.folder / ".git")
        if move.old != move.new:
            for change in move.repository.changes(move.old, move.new):
                if change.kind in "AT":
                    (folders if change.mode == GITLINK_MODE else files).add(move.repository.folder / change.path)
    folders |= {parent for path in files | folders for parent in path.parents if top.folder in parent.parents}
    present = {file for path in files for file in _files_at(path)}
    present |= {path for path in folders if path.is_symlink() or path.is_file()}
    for repository in repositories:
        present -= {repository.folder / name for name in [*repository.fields("ls-files", "-z"), ".git"]}
    return [f"in the way: {_relative(path, top)}" for path in sorted(present - {loose_build_env(top)})]


def loose_build_env(top: Repository) -> Path | None:
    """The `build_env.json` that `--no-commit-hipify` left, unless the user has edited it since."""
    file = top.folder / layout.BUILD_ENV
    as_written = [layout.build_env(nightly=nightly).encode() for nightly in (True, False)]
    if file.is_file() and file.read_bytes() in as_written and not top.run("ls-files", layout.BUILD_ENV):
        return file
    return None


def without_hipify(repository: Repository, head: str) -> str:
    """`head`, or its parent if it is a hipify commit that swept up nothing else, as upstream's script may have."""
    if head != repository.commit_of(layout.HIPIFY_TAG) or not (parent := repository.commit_of(f"{head}^")):
        return head
    return parent if [change.path for change in repository.changes(parent, head)] == [layout.BUILD_ENV] else head


def listed(lines: Sequence[str]) -> str:
    more = [f"and {len(lines) - _MOST_SHOWN} more"] if len(lines) > _MOST_SHOWN else []
    return "".join(f"\n  {line}" for line in [*lines[:_MOST_SHOWN], *more])


def _stray_commits(repository: Repository, ours: Collection[str]) -> list[str]:
    head = repository.head()
    if head is None or head in ours:
        return []
    kept = ["--branches", "--remotes", f"--exclude={layout.HIPIFY_TAG.removeprefix('refs/tags/')}", "--tags", *ours]
    words = ["rev-list", "--oneline", "--ignore-missing", without_hipify(repository, head), "--not", *kept]
    return repository.run(*words).splitlines()


def _files_at(path: Path) -> list[Path]:
    if path.is_dir() and not path.is_symlink():
        return [file for entry in path.iterdir() for file in _files_at(entry)]
    return [path] if os.path.lexists(path) else []


def _relative(path: Path, top: Repository) -> str:
    return path.relative_to(top.folder).as_posix()
