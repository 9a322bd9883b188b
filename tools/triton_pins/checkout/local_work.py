"""What in a checkout is the user's, and could be lost if it were moved."""

import os
import sys
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from gpuforge.checkouts import comparison, objects
from gpuforge.checkouts.git import GITLINK_MODE, Repository
from triton_pins.checkout.moves import Move
from triton_pins.planning.plan import BUILD_ENV, BUILD_ENV_TEXTS, HIPIFY_TAG, UPSTREAM_TAG

_UNFINISHED = {
    "MERGE_HEAD": "merge",
    "rebase-merge": "rebase",
    "rebase-apply": "rebase or am",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "BISECT_LOG": "bisect",
}


def find(repositories: Sequence[Repository], ours: Collection[str]) -> list[str]:
    """A line for each piece of local work. The top repository comes first; `ours` are commits that we checked out."""
    top = repositories[0]
    written = loose_build_env(top)
    found = stray_commits(repositories, ours)
    for repository in repositories:
        where = _relative(repository.folder, top)
        unfinished = (operation for marker, operation in _UNFINISHED.items() if (repository.git_dir / marker).exists())
        found += [f"unfinished {operation} in {where}" for operation in unfinished]
        try:
            changed = _changed(repository, crlf_counts=bool(ours))
        except objects.DamageError as error:
            found.append(f"unknown: git's object {error} in {where} is missing or damaged, so nothing was compared")
            continue
        found += [f"changed: {_relative(repository.folder / name, top)}" for name in changed]
        # This runs as the user, whose ignore rules decide which untracked files count.
        exact_case = ["-c", "core.ignoreCase=false"] if sys.platform == "linux" else []
        others = ["--others", "--exclude-standard", "--directory", "--no-empty-directory"]
        names = repository.fields(*exact_case, "ls-files", "-z", *others, as_user=True)
        untracked = [repository.folder / name for name in names if name not in changed]
        found += [f"untracked: {_relative(path, top)}" for path in untracked if path != written]
    return found


def stray_commits(repositories: Sequence[Repository], ours: Collection[str]) -> list[str]:
    """A line for each commit that only HEAD or one of our two tags keeps, since a checkout moves all three."""
    # Without a record of ours, the upstream tag is the only sign of what was fetched.
    moved = [HIPIFY_TAG, UPSTREAM_TAG] if ours else [HIPIFY_TAG]
    kept = ["--branches", "--remotes", *(f"--exclude={tag.removeprefix('refs/tags/')}" for tag in moved), "--tags"]
    found = []
    for repository in repositories:
        if (head := repository.head()) and (tips := {head, *filter(None, map(repository.commit_of, moved))} - {*ours}):
            starts = [without_hipify(repository, tip) for tip in sorted(tips)]
            lines = repository.run("rev-list", "--oneline", "--ignore-missing", *starts, "--not", *kept, *ours)
            where = _relative(repository.folder, repositories[0])
            found += [f"commit on no branch in {where}: {line}" for line in lines.splitlines()]
    return found


def in_the_way(repositories: Sequence[Repository], moves: Iterable[Move], also: Iterable[Path]) -> list[str]:
    """A line for each untracked file, ignored ones too, where `moves` or the files `also` must go."""
    top = repositories[0]
    files, folders = set(also), set[Path]()
    for move in moves:
        if move.old is None and move.repository != top:
            files.add(move.repository.folder / ".git")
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
    file = top.folder / BUILD_ENV
    is_short = file.is_file() and not file.is_symlink() and file.stat().st_size <= len(BUILD_ENV_TEXTS[True])
    is_as_written = is_short and file.read_bytes() in map(str.encode, BUILD_ENV_TEXTS.values())
    return file if is_as_written and not top.run("ls-files", BUILD_ENV) else None


def without_hipify(repository: Repository, head: str) -> str:
    """`head`, or its parent if it is a hipify commit that swept up nothing else, as upstream's script may have."""
    if head != repository.commit_of(HIPIFY_TAG) or not (parent := repository.commit_of(f"{head}^")):
        return head
    return parent if [change.path for change in repository.changes(parent, head)] == [BUILD_ENV] else head


def _changed(repository: Repository, *, crlf_counts: bool) -> list[str]:
    """The files whose bytes on disk or in the index are not HEAD's.

    In a checkout that plain git made, `core.autocrlf` may have written the CRLFs, so they are not the user's work.
    """
    head = repository.head()
    found = comparison.compare(repository.folder, repository.git_dir, head) if head else None
    entries = found.entries if found else {}
    committed = {(path, f"{mode} {name} 0") for path, (mode, name) in entries.items() if mode != objects.FOLDER}
    rows = (row.partition("\t") for row in repository.fields("ls-files", "-z", "--stage"))
    staged = {(path, entry) for entry, _, path in rows}
    on_disk = set(found.changed) - set(() if crlf_counts else found.line_endings) if found else set()
    return sorted(on_disk | {path for path, _ in committed ^ staged})


def _files_at(path: Path) -> list[Path]:
    if path.is_dir() and not path.is_symlink():
        return [file for entry in path.iterdir() for file in _files_at(entry)]
    return [path] if os.path.lexists(path) else []


def _relative(path: Path, top: Repository) -> str:
    return path.relative_to(top.folder).as_posix()
