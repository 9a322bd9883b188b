"""Taking one repository's files, tags and settings from one commit to another. Nothing here is forced."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpuforge.base import console, credentials, files, git_refs, text
from gpuforge.checkouts import git
from triton_pins.checkout import record
from triton_pins.checkout.targets import Target
from triton_pins.planning import urls
from triton_pins.planning.plan import HIPIFY_TAG, UPSTREAM_TAG

# Our files have the bytes that were committed, and the user's later git commands must agree.
LINE_ENDINGS = {"core.autocrlf": "false", "core.eol": "lf"}
# Git starts a process for each worker, which pays only in a repository of many files.
_PARALLEL_CHECKOUT = {"checkout.workers": "0", "checkout.thresholdForParallelism": "500"}


class Move(NamedTuple):
    repository: git.Repository
    # None before a repository is first checked out, and after a submodule is dropped.
    old: str | None
    new: str | None


def perform(move: Move, target: Target | None) -> None:
    """Make the move, to `target` unless it drops a submodule.

    `repository.head()` changes only once the files have, so it tells whether a killed move must be undone.
    """
    repository = move.repository
    if target:
        configure(repository, _settings(target, is_new=move.old is None))
    if move.old is None:
        repository.folder.mkdir(parents=True, exist_ok=True)
        # A submodule whose folder was deleted by hand leaves an index that says its files are there.
        (repository.git_dir / "index").unlink(missing_ok=True)
    if move.old != move.new:
        repository.attempt("update-index", "-q", "--really-refresh")
        settings = git.options({**_PARALLEL_CHECKOUT, "core.sparseCheckout": "false", "submodule.recurse": "false"})
        repository.run(*settings, "read-tree", "-m", "-u", move.old or git.EMPTY_TREE, move.new or git.EMPTY_TREE)
    if not target:
        # The git directory stays, with any branches in it, as it does after `git submodule deinit`.
        (repository.folder / ".git").unlink()
        return
    _hide_submodules(target)
    updates = "".join(f"update {ref} {to}\n" if to else f"delete {ref}\n" for ref, to in _refs(target).items())
    repository.run("update-ref", "--no-deref", "-m", "triton-pins", "--stdin", stdin=updates.encode())
    _attach(repository)


def fill(target: Target) -> None:
    """Check out a repository of a draft, where there is nothing to keep. Several may be filled at once."""
    repository = target.repository
    # A submodule's own checkout may begin at any moment, and git fails if a folder appears as it makes that one.
    for path in ("", *(child.path for child in target.children)):
        (repository.folder / path).mkdir(parents=True, exist_ok=True)
    configure(repository, _settings(target, is_new=True))
    # The files come last, because any later change to the index has git hash each new file again.
    repository.run("read-tree", target.head)
    _hide_submodules(target)
    repository.run(*git.options(_PARALLEL_CHECKOUT), "checkout-index", "--all", "--index")
    for ref, commit in _refs(target).items():
        if commit:
            files.write(repository.git_dir / ref, f"{commit}\n".encode(), durable=False)
    _attach(repository)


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
        with suppress(OSError):  # This stops at the first folder that is not empty.
            for folder in (Path(change.path), *Path(change.path).parents[:-1]):
                if (repository.folder / folder).exists():
                    (repository.folder / folder).rmdir()
    if paths := git.nul_separated([change.path for change in changes]):
        base = move.old or git.EMPTY_TREE
        repository.run("reset", "--quiet", "--pathspec-from-file=-", "--pathspec-file-nul", base, stdin=paths)
    old_files = {change.path for change in changes if change.kind != "A"} - repository.gitlinks(move.old).keys()
    gone = [name for name in sorted(old_files) if not os.path.lexists(repository.folder / name)]
    repository.run("checkout-index", "--index", "-z", "--stdin", stdin=git.nul_separated(gone))


def place(repository: git.Repository, name: str, content: bytes, *, executable: bool = False) -> None:
    """Write one file whole. Its draft is in the git directory, where a kill cannot make it look like local work."""
    draft = repository.git_dir / "gpuforge-draft"
    files.write(draft, content, durable=False, mode=0o777 if executable else 0o666)
    draft.replace(repository.folder / name)


def _refs(target: Target) -> dict[str, str | None]:
    return {UPSTREAM_TAG: target.commit, HIPIFY_TAG: target.head if target.hipified else None, "HEAD": target.head}


def _hide_submodules(target: Target) -> None:
    if paths := git.nul_separated([child.path for child in target.children]):
        target.repository.run("update-index", "--skip-worktree", "-z", "--stdin", stdin=paths)


def _attach(repository: git.Repository) -> None:
    """Give a submodule its `.git` file. The path in it is relative, so that the checkout can be moved."""
    if not (repository.folder / ".git").exists():
        path = Path(os.path.relpath(repository.git_dir, repository.folder)).as_posix()
        place(repository, ".git", os.fsencode(f"{git_refs.GITFILE_PREFIX}{path}\n"))


def configure(repository: git.Repository, settings: Mapping[str, str]) -> None:
    file = repository.git_dir / "config"
    # `git config` takes a process for each setting, so a file that only `git init` has written is rewritten directly.
    if git.is_pristine(content := git_refs.read(file)):
        sections: dict[str, list[str]] = {"core": [line for line in content.split("\n")[1:] if line]}
        for key, value in settings.items():
            section, _, name = key.rpartition(".")
            lines = sections.setdefault(section, [])
            lines[:] = [line for line in lines if not line.startswith(f"\t{name} =")]
            lines.append(f"\t{name} = {record.config_value(value)}")
        rows = []
        for section, lines in sections.items():
            name, dot, subsection = section.replace("\\", "\\\\").replace('"', '\\"').partition(".")
            rows += [f'[{name} "{subsection}"]' if dot else f"[{name}]", *lines]
        files.write(file, text.encoded("\n".join(rows) + "\n"), durable=False)
        return
    known = dict(entry.partition("\n")[::2] for entry in repository.fields("config", "--local", "-z", "--list"))
    for key, value in settings.items():
        if key.endswith(".url") and urls.identity(known.get(key, value)) != urls.identity(value):
            console.warn(f"{key} of {repository.folder} was {credentials.masked(known[key])}, and is now {value}")
        if key.endswith(".url") or known.get(key) != value:
            repository.run("config", "--local", "--replace-all", key, value)


def _settings(target: Target, *, is_new: bool) -> dict[str, str]:
    folder, git_dir = target.repository
    settings = {"remote.origin.url": str(target.remote), "advice.detachedHead": "false"}
    if is_new:
        settings |= {"remote.origin.fetch": "+refs/heads/*:refs/remotes/origin/*", **LINE_ENDINGS}
        if git_dir != folder / ".git":
            settings |= {"core.bare": "false", "core.worktree": Path(os.path.relpath(folder, git_dir)).as_posix()}
    for child in target.children:
        values = {"url": credentials.anonymous(child.url), "active": "true", "ignore": "all"}
        settings |= {f"submodule.{child.name}.{name}": value for name, value in values.items()}
    return settings


def _was_written(repository: git.Repository, change: git.Change) -> bool:
    """Whether the file is the new one, or the start of it."""
    path = repository.folder / change.path
    is_a_file = path.is_symlink() or path.is_file()
    if not is_a_file or change.mode == git.GITLINK_MODE or path.parent.resolve() != path.parent:
        return False
    found = os.fsencode(os.readlink(path)) if path.is_symlink() else path.read_bytes()
    arguments = ("cat-file", "--filters", f"--path={change.path}", change.blob)
    return os.fsencode(git.output(repository.attempt(*arguments))).startswith(found)
