"""Whether a checkout matches its pin and is clean. It changes nothing, and never asks the origin."""

from collections.abc import Iterator, Sequence

from gpuforge.base import credentials
from gpuforge.checkouts import comparison, git
from gpuforge.checkouts.git import Repository
from triton_pins.checkout import local_work, making, record
from triton_pins.git import submodules
from triton_pins.planning import urls
from triton_pins.planning.pin import as_short_hash
from triton_pins.planning.plan import UPSTREAM_TAG, Plan


def of(plan: Plan, made: record.Record | None, commit: str | None) -> tuple[str | None, list[str], list[str]]:
    """HEAD, the differences from the pin, and the local work. `commit` is the one that the pin means, if known."""
    top = making.existing(plan.folder)
    try:
        present = submodules.attached(top)
        mismatches = [*_pin_mismatches(top, plan, commit, made), *_submodule_mismatches(present, made)]
        work = local_work.find(present, made.heads() if made else ())
    except git.GitError as error:
        unknown = f"unknown: git cannot read the checkout: {error.cause.splitlines()[-1]}"
        return top.head(), [unknown], [unknown]
    for name in made.changed_files(plan.folder) if made else ():
        work = [*(line for line in work if line != f"untracked: {name}"), f"changed: {name}"]
    return top.head(), mismatches, work


def _pin_mismatches(top: Repository, plan: Plan, commit: str | None, made: record.Record | None) -> Iterator[str]:
    pin, head, base = plan.pin, top.head(), top.commit_of(UPSTREAM_TAG)
    if (top.git_dir / record.JOURNAL).exists():
        yield "a checkout was interrupted here, or is still running"
    if urls.identity(top.origin()) != urls.identity(pin.origin):
        yield f"its origin is {credentials.masked(top.origin()) or 'not set'}, not {plan.origin}"
    if commit is None and base and (short := as_short_hash(pin.ref)) and base.startswith(short):
        commit = base
    if commit is None:
        yield f"it was not checked out for {pin.ref}, which {pin.source} asks for"
    elif base != commit:
        yield f"it is based on {base or 'no tagged commit'}, and {pin.source} asks for {commit}"
    if made and commit == base != made.commit:
        yield f"it was checked out at {made.commit}, and its tag has been moved since"
    if not head:
        yield "HEAD names no commit"
    elif made and head != made.head:
        yield f"HEAD is {head}, and was {made.head} when it was checked out"
    elif not made and head and base and local_work.without_hipify(top, head) != base:
        yield f"HEAD is {head}, which is not {base} or its hipify commit"


def _submodule_mismatches(present: Sequence[Repository], made: record.Record | None) -> Iterator[str]:
    top = present[0].folder
    heads = {repository.folder: repository.head() for repository in present}
    for parent in present:
        for path, pinned in parent.gitlinks(heads[parent.folder]).items():
            folder = parent.folder / path
            name = folder.relative_to(top).as_posix()
            if folder in heads and heads[folder] != pinned:
                yield f"the submodule {name} is at {heads[folder]}, not {pinned}"
            elif folder not in heads and made and name in made.submodules:
                yield f"the submodule {name} is not checked out"
            elif folder not in heads and comparison.holds_files(folder):
                yield f"the submodule {name} is not checked out, but its folder holds files"
