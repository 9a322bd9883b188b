"""Whether a checkout matches its pin and is clean. It changes nothing, and never asks the origin."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from triton_pins import checkout, journal, layout, local_work, record, submodules, urls
from triton_pins.git import Repository
from triton_pins.plan import Plan


@dataclass(frozen=True)
class Status:
    head: str | None
    mismatches: list[str]
    local_work: list[str]


def of(plan: Plan, commit: str | None) -> Status:
    """`commit` is the one that the pin means; None for a branch or tag that the checkout has no record of."""
    top = checkout.existing(plan.folder)
    made = record.read(plan.folder)
    present = submodules.attached(top)
    mismatches = [*_pin_mismatches(top, plan, commit, made), *_submodule_mismatches(present, made)]
    return Status(top.head(), mismatches, local_work.find(present, made.heads() if made else ()))


def _pin_mismatches(top: Repository, plan: Plan, commit: str | None, made: record.Record | None) -> Iterator[str]:
    pin, head, base = plan.pin, top.head(), top.commit_of(layout.UPSTREAM_TAG)
    if journal.is_open(top):
        yield "a checkout was interrupted here, or is still running"
    if urls.identity(top.origin()) != urls.identity(pin.origin):
        yield f"its origin is {urls.public(top.origin()) or 'not set'}, not {urls.public(pin.origin)}"
    if commit is None:
        yield f"it was not checked out for {pin.ref}, which {pin.source} asks for"
    elif base != commit:
        yield f"it is based on {base or 'no tagged commit'}, and {pin.source} asks for {commit}"
    if made and head != made.head:
        yield f"HEAD is {head}, and was {made.head} when it was checked out"
    elif not made and head and base and local_work.without_hipify(top, head) != base:
        yield f"HEAD is {head}, which is not {base} or its hipify commit"
    if made and plan.patches and made.key != plan.key():
        yield "it was checked out with other patches or options"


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
