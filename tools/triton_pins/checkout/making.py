"""Making a checkout match its plan: get everything, make sure that nothing would be lost, and only then move files.

A new checkout is made beside its place and renamed into it. An existing one holds the user's branches and build
folders, so it is moved where it stands, under a journal.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from pathlib import Path

from gpuforge.base import console, digests, text
from gpuforge.checkouts import objects
from gpuforge.errors import MismatchError, UsageError
from gpuforge.store import publish
from triton_pins.checkout import edits, journal, local_work, moves, record
from triton_pins.checkout.targets import Gatherer, Target
from triton_pins.git import mirror, process, submodules
from triton_pins.git.remote import Remote
from triton_pins.planning import layout, urls
from triton_pins.planning.plan import Plan


def make(plan: Plan, commit: str | None, *, update: bool, jobs: int, retries: int) -> tuple[record.Record, bool]:
    """Check out `commit`; if it is None, the one that the checkout has recorded, or else that the origin names.

    The second result says whether the folder is new, and so holds no edit.
    """
    remote = Remote(plan.pin.origin, plan.pin.source, retries)
    with publish.claim(plan.folder):
        # Read under the lock: a parallel run may have just made the checkout.
        before = record.read(plan.folder)
        if before or (plan.folder.exists() and not _is_empty(plan.folder)):
            _refuse_stranger(existing(plan.folder), plan, before)
        recorded = before.commit_for(plan.pin) if before and not update else None
        ref = before.ref if before and recorded else plan.pin.ref
        if not (commit := commit or recorded):
            ref, commit = remote.resolve(plan.pin.refs, or_last_seen=not update)
        gatherer = Gatherer(plan, jobs)
        checked: set[str] = set()
        while True:
            try:
                return _build(plan, gatherer, remote, ref, commit)
            except objects.DamageError as error:
                cause = f"git's object {error} in {plan.folder} is missing or damaged"
                raise MismatchError(cause, "move the checkout away, and run again") from None
            except process.GitError:
                suspects = gatherer.origins_used - checked
                checked |= suspects
                if not [url for url in sorted(suspects) if mirror.discard_if_damaged(url)]:
                    raise


def existing(folder: Path) -> process.Repository:
    """The checkout at `folder`. Git itself must find it there, which it does not if another user owns it."""
    said = ""
    if (folder / ".git").is_dir():
        found = process.attempt("rev-parse", "--absolute-git-dir", cwd=folder, as_user=True)
        if Path(found.stdout.removesuffix("\n")) == folder / ".git":
            return process.at(folder)
        said = found.stderr
    problem = "is not a git checkout with a .git folder of its own" if folder.exists() else "does not exist"
    raise UsageError(
        f"{folder} {problem}\n{said}".strip(), "name a Triton checkout with --checkout-dir, or make one in a new folder"
    )


def _is_empty(folder: Path) -> bool:
    """Whether there is nothing in it, but perhaps what a killed `git init` left."""
    if not folder.is_dir() or not _holds_only_git(folder):
        return False
    return not (folder / ".git").is_file() and not (folder / ".git/objects").exists()


def _refuse_stranger(top: process.Repository, plan: Plan, before: record.Record | None) -> None:
    """A slip in `--checkout-dir` must not turn some other project's checkout into Triton."""
    if before or journal.is_open(top) or urls.identity(top.origin()) == urls.identity(plan.pin.origin):
        return
    if top.origin() or top.head():
        raise UsageError(
            f"{top.folder} is a checkout of {urls.public(top.origin()) or 'another repository'}, "
            f"not of {urls.public(plan.pin.origin)}",
            "name another --checkout-dir; or, if it is Triton, set its origin to that URL with `git remote` first",
        )


def _build(plan: Plan, gatherer: Gatherer, remote: Remote, ref: str, commit: str) -> tuple[record.Record, bool]:
    if plan.folder.exists():
        top = process.at(plan.folder)
        ours = journal.recover(top)
        return _move(plan, ref, list(gatherer.gather(top, remote, commit)), ours), False
    with publish.folder(plan.folder) as draft:
        found, targets = itertools.tee(gatherer.gather(process.at(draft), remote, commit))
        first = next(found)  # Its fetch has a message of its own.
        with console.progress(f"checking out {commit[:12]} in {plan.folder}"):
            moves.fill(target.move_from(None) for target in itertools.chain([first], found))
        made = _finish(plan, ref, list(targets))
        edits.note_new(draft, plan, made)
        return made, True


def _move(plan: Plan, ref: str, targets: Sequence[Target], ours: set[str]) -> record.Record:
    top = targets[0].repository
    present = submodules.attached(top)
    steps = _steps(present, targets)
    if before := record.read(top.folder):
        ours = ours | before.heads()
    old_env = local_work.loose_build_env(top)
    if any(step.old != step.new for step in steps) or plan.loose_build_env != (old_env and text.read_text(old_env)):
        _refuse_loss(plan, _in_danger(plan, present, steps, ours))
    else:
        _refuse_loss(plan, local_work.stray_commits(present, ours and ours | {target.head for target in targets}))
    if not ours:
        for repository in present:
            moves.restore_line_endings(repository)
    ours = ours | {commit for step in steps for commit in (step.old, step.new) if commit}
    if steps[0].old and (branch := top.attempt("symbolic-ref", "--quiet", "--short", "HEAD").stdout.strip()):
        console.note(f"leaving the branch {branch}, which keeps its commits")

    if old_env:
        old_env.unlink()
    with console.progress(f"checking out {targets[0].commit[:12]} in {plan.folder}"):
        for step in steps:
            journal.note(top, step, ours)
            moves.perform(step)
            if step.old and step.old != step.new:
                moves.restore_line_endings(step.repository)
    made = _finish(plan, ref, targets)
    journal.close(top)
    return made


def _finish(plan: Plan, ref: str, targets: Sequence[Target]) -> record.Record:
    top = targets[0].repository
    if plan.loose_build_env:
        moves.place(top, layout.BUILD_ENV, plan.loose_build_env.encode())
    made = _record(plan, ref, targets)
    record.write(top.folder, plan, made)
    return made


def _steps(present: Sequence[process.Repository], targets: Sequence[Target]) -> list[moves.Move]:
    """Submodules that are no longer wanted go first, the deepest first, to make room for what replaces them."""
    heads = {repository: repository.head() for repository in present}
    wanted = {target.repository for target in targets}
    dropped = [moves.Move(each, heads[each], None) for each in reversed(present) if each not in wanted]
    return dropped + [target.move_from(heads.get(target.repository)) for target in targets]


def _in_danger(
    plan: Plan, present: Sequence[process.Repository], steps: Sequence[moves.Move], ours: set[str]
) -> list[str]:
    if _holds_only_git(present[0].folder) and not present[0].head():
        return []
    env_file = [present[0].folder / layout.BUILD_ENV] if plan.hipify else []
    return local_work.find(present, ours) or local_work.in_the_way(present, steps, env_file)


def _refuse_loss(plan: Plan, work: Sequence[str]) -> None:
    if work:
        raise MismatchError(
            f"{plan.folder} has local work, so it was not moved:{edits.listed(work)}",
            "keep it with `git stash --include-untracked` or on a branch, move it away, or name another --checkout-dir",
        )


def _holds_only_git(folder: Path) -> bool:
    return {entry.name for entry in folder.iterdir()} <= {".git"}


def _record(plan: Plan, ref: str, targets: Sequence[Target]) -> record.Record:
    top, *rest = targets
    root = top.repository.folder
    children = {
        target.repository.folder.relative_to(root).as_posix(): {
            "origin": str(target.remote),
            "commit": target.commit,
            "git_dir": target.repository.git_dir.relative_to(root).as_posix(),
        }
        for target in rest
    }
    files = {layout.BUILD_ENV: digests.of_bytes(plan.loose_build_env.encode())} if plan.loose_build_env else {}
    return record.Record(plan.key(), str(top.remote), ref, top.commit, top.head, children, top.patches, files)
