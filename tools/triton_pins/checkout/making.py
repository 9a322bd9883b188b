"""Making a checkout match its plan: get everything, make sure that nothing would be lost, and only then move files.

A new checkout is made beside its place and renamed into it. An existing one holds the user's branches and build
folders, so it is moved where it stands, under a journal.
"""

import itertools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpuforge.base import console, credentials, digests
from gpuforge.checkouts import git, objects
from gpuforge.errors import MismatchError, UsageError
from gpuforge.store import publish
from triton_pins.checkout import edits, moves, record, targets, updating
from triton_pins.git import mirror
from triton_pins.git.remote import Remote
from triton_pins.planning import urls
from triton_pins.planning.plan import BUILD_ENV, Plan


def make(plan: Plan, retries: int) -> tuple[record.Record, bool]:
    """Return the checkout's new record, and whether its folder is new, and so holds no edit."""
    remote = Remote(plan.pin.origin, plan.pin.source, retries)
    with publish.claim(plan.folder):
        before = record.read(plan.folder)  # It is read under the lock, since a parallel run may have just made it.
        if before or plan.folder.exists():
            _refuse_stranger(plan, before)
        ref, commit = record.position(plan, before)
        if not commit:
            ref, commit = remote.resolve(plan.pin.refs, or_last_seen=not plan.update)
        used, checked = set[str](), set[str]()
        while True:
            try:
                if plan.folder.exists():
                    ours = updating.recover(top := git.at(plan.folder)) | (before.heads() if before else set())
                    updating.move(plan, wanted := list(targets.gather(plan, top, remote, commit, used)), ours)
                    return _finish(plan, ref, wanted), False
                return _make_new(plan, remote, ref, commit, used), True
            except objects.DamageError as error:
                cause = f"git's object {error} in {plan.folder} is missing or damaged"
                raise MismatchError(cause, "move the checkout away, and run again") from None
            except git.GitError:
                if not [url for url in sorted(used - checked) if mirror.discard_if_damaged(url)]:
                    raise
                checked |= used


def existing(folder: Path) -> git.Repository:
    """The checkout at `folder`. Git itself must find it there, which it does not if another user owns it."""
    said = ""
    if (folder / ".git").is_dir():
        found = git.attempt("rev-parse", "--absolute-git-dir", cwd=folder, as_user=True)
        if Path(found.stdout.removesuffix("\n")) == folder / ".git":
            return git.at(folder)
        said = found.stderr
    problem = "is not a git checkout with a .git folder of its own" if folder.exists() else "does not exist"
    fix = "name a Triton checkout with --checkout-dir, or make one in a new folder"
    raise UsageError(f"{folder} {problem}\n{said}".strip(), fix)


def _refuse_stranger(plan: Plan, before: record.Record | None) -> None:
    """A slip in `--checkout-dir` must not turn some other project's checkout into Triton."""
    top = git.at(plan.folder)
    # A folder is as good as empty if it holds only what a killed `git init` left.
    is_bare_start = not top.git_dir.is_file() and not (top.git_dir / "objects").exists()
    if not before and plan.folder.is_dir() and top.holds_only_git() and is_bare_start:
        return
    origin = existing(plan.folder).origin()
    if before or (top.git_dir / record.JOURNAL).exists() or urls.identity(origin) == urls.identity(plan.origin):
        return
    if origin or top.head():
        raise UsageError(
            f"{top.folder} is a checkout of {credentials.anonymous(origin) or 'another repository'}, "
            f"not of {plan.origin}",
            "name another --checkout-dir; or, if it is Triton, set its origin to that URL with `git remote` first",
        )


def _make_new(plan: Plan, remote: Remote, ref: str, commit: str, used: set[str]) -> record.Record:
    with publish.folder(plan.folder) as draft:
        coming, gathered = itertools.tee(targets.gather(plan, git.at(draft), remote, commit, used))
        top = next(gathered)  # Its fetch has a message of its own.
        with console.progress(f"checking out {commit[:12]} in {plan.folder}"), ThreadPoolExecutor() as pool:
            list(pool.map(moves.fill, coming))
        made = _finish(plan, ref, [top, *gathered])
        edits.note_new(draft, plan, made)
        return made


def _finish(plan: Plan, ref: str, made: Sequence[targets.Target]) -> record.Record:
    """Write the files that no commit holds: a `build_env.json` that is not committed, and the receipt."""
    top, *rest = made
    root, files = top.repository.folder, {}
    if plan.loose_build_env:
        moves.place(top.repository, BUILD_ENV, plan.loose_build_env.encode())
        files[BUILD_ENV] = digests.of_bytes(plan.loose_build_env.encode())
    children = {}
    for target in rest:
        folder, git_dir = (path.relative_to(root).as_posix() for path in target.repository)
        children[folder] = {"origin": str(target.remote), "commit": target.commit, "git_dir": git_dir}
    result = record.Record(
        plan.key(), plan.origin, ref, top.commit, top.head, children, top.patches, files, plan.pin.release
    )
    record.write(root, plan, result)
    (top.repository.git_dir / record.JOURNAL).unlink(missing_ok=True)
    return result
