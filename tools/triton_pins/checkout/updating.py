"""Moving a checkout that exists, where it stands, after making sure that nothing of the user's would be lost.

A journal names the move under way, by which a rerun tells a killed run's files from the user's work.
"""

import os
from collections.abc import Sequence
from pathlib import Path

from gpuforge.base import console, files, shapes, text
from gpuforge.base.git_refs import COMMIT
from gpuforge.checkouts import comparison, git, objects
from gpuforge.errors import MismatchError, UsageError
from triton_pins.checkout import edits, local_work, moves, record
from triton_pins.checkout.targets import Target
from triton_pins.git import submodules
from triton_pins.planning.plan import BUILD_ENV, Plan

_JOURNAL_FORMAT = 1
_JOURNAL_SHAPE = {"folder": str, "git_dir": str, "old": (COMMIT, None), "new": (COMMIT, None), "ours": [COMMIT]}


def recover(top: git.Repository) -> set[str]:
    """Undo the move that a killed run left, if there is one, and return the commits that it called ours."""
    if not (journal := top.git_dir / record.JOURNAL).exists():
        return set()
    entry = text.read_versioned(journal, _JOURNAL_FORMAT)
    shapes.check(entry, _JOURNAL_SHAPE, journal, "remove it and run again")
    if not (record.is_inside(entry["folder"]) and record.is_inside(entry["git_dir"])):
        raise UsageError(f"{journal} names a folder outside the checkout", "remove it and run again")
    repository = git.Repository(top.folder / entry["folder"], top.folder / entry["git_dir"])
    moves.undo(moves.Move(repository, entry["old"], entry["new"]))
    return set(entry["ours"])


def move(plan: Plan, targets: Sequence[Target], ours: set[str]) -> None:
    """Move every repository to its target. `ours` are the commits that are safe to move away from.

    The journal stays, until the caller has written the record.
    """
    top, wanted = targets[0].repository, {target.repository: target for target in targets}
    present = submodules.attached(top)
    heads = {repository: repository.head() for repository in present}
    # Submodules that are no longer wanted go first, the deepest first, to make room for what replaces them.
    steps = [moves.Move(each, heads[each], None) for each in reversed(present) if each not in wanted]
    steps += [moves.Move(each, heads.get(each), target.head) for each, target in wanted.items()]
    old_env, work = local_work.loose_build_env(top), []
    if all(step.old == step.new for step in steps) and plan.loose_build_env == (old_env and text.read_text(old_env)):
        work = local_work.stray_commits(present, ours and ours | {target.head for target in targets})
    elif heads[top] or not top.holds_only_git():
        env_file = [top.folder / BUILD_ENV] if plan.hipify else []
        work = local_work.find(present, ours) or local_work.in_the_way(present, steps, env_file)
    if work:
        raise MismatchError(
            f"{plan.folder} has local work, so it was not moved:{edits.listed(work)}",
            "keep it with `git stash --include-untracked` or on a branch, move it away, or name another --checkout-dir",
        )
    if not ours:
        for repository in present:
            _restore_line_endings(repository)
    ours = ours | {commit for step in steps for commit in (step.old, step.new) if commit}
    if heads[top] and (branch := top.attempt("symbolic-ref", "--quiet", "--short", "HEAD").stdout.strip()):
        console.note(f"leaving the branch {branch}, which keeps its commits")

    if old_env:
        old_env.unlink()
    with console.progress(f"checking out {targets[0].commit[:12]} in {plan.folder}"):
        for step in steps:
            folder, git_dir = (Path(os.path.relpath(path, top.folder)).as_posix() for path in step.repository)
            entry = {"format": _JOURNAL_FORMAT, "folder": folder, "git_dir": git_dir, "old": step.old, "new": step.new}
            files.write(top.git_dir / record.JOURNAL, text.to_json({**entry, "ours": sorted(ours)}), durable=False)
            moves.perform(step, wanted.get(step.repository))
            if step.old and step.old != step.new:
                _restore_line_endings(step.repository)


def _restore_line_endings(repository: git.Repository) -> None:
    """Give each file that differs only in its line endings the bytes that a new checkout would have.

    Git leaves such files behind when `.gitattributes` changes, and writes them wherever `core.autocrlf` is on.
    """
    if not (head := repository.head()):
        return
    found = comparison.compare(repository.folder, repository.git_dir, head)
    if not found.line_endings:
        return
    # What is staged may exist nowhere else, and the index is about to be told of each file that is written.
    staged = set(repository.fields("diff-index", "--cached", "--name-only", "-z", head))
    names = [name for name in found.line_endings if name not in staged]
    console.note(f"giving {len(names)} file(s) in {repository.folder} the line endings of a new checkout")
    with objects.opened(repository.git_dir) as store:
        converted = store.converted(head, found.entries)
        for name in names:
            mode, blob = found.entries[name]
            content = converted[name].read_bytes() if name in converted else store.read("blob", blob)
            moves.place(repository, name, content, executable=mode == objects.EXECUTABLE)
    repository.run("update-index", "-z", "--stdin", stdin=git.nul_separated(names))
    moves.configure(repository, moves.LINE_ENDINGS)
