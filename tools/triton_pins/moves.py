"""Taking one repository's files, tags and settings from one commit to another. Nothing here is forced."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from triton_pins import git, submodules


@dataclass(frozen=True)
class Move:
    repository: git.Repository
    # None before a repository is first checked out, and after a submodule is dropped.
    old: str | None
    new: str | None
    # By ref; None deletes the tag.
    tags: Mapping[str, str | None] = field(default_factory=dict)
    settings: Mapping[str, str] = field(default_factory=dict)
    submodule_paths: Sequence[str] = ()


def perform(move: Move) -> None:
    """Make the move.

    `repository.head()` changes only once the files have, so it tells whether a killed move must be undone.
    """
    repository = move.repository
    for name, value in _layout_settings(move).items():
        repository.run("config", "--local", "--replace-all", name, value)
    if move.old != move.new:
        _change_files(move)
    if move.new is None:
        # The git directory stays, with any branches in it, as it does after `git submodule deinit`.
        (repository.folder / ".git").unlink()
        return
    if move.submodule_paths:
        repository.run(
            "update-index", "--skip-worktree", "-z", "--stdin", stdin=git.nul_separated(move.submodule_paths)
        )
    updates = [
        f"update {ref} {to}\n" if to else f"delete {ref}\n" for ref, to in {**move.tags, "HEAD": move.new}.items()
    ]
    repository.run("update-ref", "--no-deref", "-m", "triton-pins", "--stdin", stdin="".join(updates).encode())
    if not (repository.folder / ".git").exists():
        place(repository, ".git", submodules.gitfile(repository))


def undo(move: Move) -> None:
    """Take back a move that was killed, deleting only files that it wrote. What the user has edited since stays."""
    repository = move.repository
    repository.remove_stale_locks()
    if move.old == move.new or repository.head() != move.old or not repository.folder.is_dir():
        return
    changes = repository.changes(move.old, move.new)
    for change in changes:
        if change.kind != "D" and _was_written(repository, change):
            (repository.folder / change.path).unlink()
        _remove_empty(repository.folder / change.path, repository.folder)
    paths = git.nul_separated([change.path for change in changes])
    if paths:
        words = ("reset", "--quiet", "--pathspec-from-file=-", "--pathspec-file-nul", move.old or git.EMPTY_TREE)
        repository.run(*words, stdin=paths)
    old_files = {change.path for change in changes if change.kind != "A"} - repository.gitlinks(move.old).keys()
    gone = [name for name in sorted(old_files) if not os.path.lexists(repository.folder / name)]
    repository.run("checkout-index", "--index", "-z", "--stdin", stdin=git.nul_separated(gone))


def place(repository: git.Repository, name: str, content: bytes) -> None:
    """Write one file whole. Its draft is in the git directory, where a kill cannot make it look like local work."""
    draft = repository.git_dir / "gpuforge-draft"
    draft.write_bytes(content)
    draft.replace(repository.folder / name)


def _layout_settings(move: Move) -> dict[str, str]:
    repository, settings = move.repository, dict(move.settings)
    if move.old is None:
        # Our files have the bytes that were committed, and the user's later git commands must agree.
        settings |= {"core.autocrlf": "false", "core.eol": "lf"}
        if repository.git_dir != repository.folder / ".git":
            worktree = Path(os.path.relpath(repository.folder, repository.git_dir)).as_posix()
            settings |= {"core.bare": "false", "core.worktree": worktree}
    return settings


def _change_files(move: Move) -> None:
    repository = move.repository
    if move.old is None:
        repository.folder.mkdir(parents=True, exist_ok=True)
        # A submodule whose folder was deleted by hand leaves an index that says its files are there.
        (repository.git_dir / "index").unlink(missing_ok=True)
    else:
        repository.attempt("update-index", "-q", "--refresh", as_user=True)
    settings = git.options({"checkout.workers": "0", "core.eol": "lf", "submodule.recurse": "false"})
    repository.run(*settings, "read-tree", "-m", "-u", move.old or git.EMPTY_TREE, move.new or git.EMPTY_TREE)


def _was_written(repository: git.Repository, change: git.Change) -> bool:
    """Whether the file is the new one, or the start of it."""
    path = repository.folder / change.path
    if change.mode == git.GITLINK_MODE or path.parent.resolve() != path.parent:
        return False
    if not (path.is_symlink() or path.is_file()):
        return False
    found = os.fsencode(os.readlink(path)) if path.is_symlink() else path.read_bytes()
    words = ("cat-file", "--filters", f"--path={change.path}", change.blob)
    return os.fsencode(git.output(repository.attempt(*words))).startswith(found)


def _remove_empty(path: Path, top: Path) -> None:
    with suppress(OSError):
        for folder in (path, *path.parents):
            if folder == top:
                break
            if folder.exists():
                folder.rmdir()
