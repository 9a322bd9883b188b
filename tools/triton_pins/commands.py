"""The three commands: from options to a plan, and from what was done to what is printed.

Whatever runs git is imported where it is used, because an up-to-date rerun needs none of it.
"""

from __future__ import annotations

import os
from argparse import Namespace
from pathlib import Path

from gpuforge.base import console, rebuilds, receipts
from gpuforge.errors import MismatchError, UsageError
from triton_pins import pin, record, urls
from triton_pins.plan import Plan, read_patches

JOBS = 4


def checkout(options: Namespace) -> int:
    plan = _plan(options)
    before = record.read(plan.folder)
    commit = _known_commit(options, plan, before)
    current = before if before and not rebuilds.rebuilding() and record.is_current(before, plan, commit) else None
    if options.dry_run:
        steps = [] if current else plan.steps(commit)
        details = _summary(plan, commit) | {"steps": steps}
        console.result(steps or [f"nothing to do: {plan.folder} is up to date"], details, as_json=options.json)
        return 0
    if current:
        console.note(f"up to date: {plan.folder} is at {current.commit[:12]}{_update_hint(plan)}")
        made = current
    else:
        from triton_pins.checkout import make

        fixed = _fixed_commit(options, plan)
        made = make(plan, fixed, update=options.update, jobs=options.jobs or JOBS, retries=options.retries)
    details = _summary(plan, made.commit) | {
        "head": made.head,
        "submodules": {path: submodule["commit"] for path, submodule in made.submodules.items()},
        "patches": made.patches,
        "up_to_date": bool(current),
    }
    console.result([plan.folder], details, as_json=options.json)
    return 0


def resolve(options: Namespace) -> int:
    plan = _plan(options)
    commit = _known_commit(options, plan, record.read(plan.folder))
    if commit is None and not options.dry_run:
        from triton_pins.remote import Remote

        commit = Remote(plan.pin.origin, plan.pin.source, options.retries).resolve(plan.pin.ref)
    details = _summary(plan, commit)
    rows = [(name, str(details[name] or "unknown")) for name in ("origin", "ref", "commit", "source")]
    console.result(console.table(rows), details, as_json=options.json)
    return 0


def status(options: Namespace) -> int:
    from triton_pins import local_work, status

    if options.update:
        raise UsageError("status never asks the origin", "see where the ref stands now with `resolve --update`")
    plan = _plan(options)
    commit = _known_commit(options, plan, record.read(plan.folder))
    found = status.of(plan, commit)
    problems = found.mismatches + found.local_work
    verdict = f"{'does not match' if found.mismatches else 'matches'} its pin, and "
    verdict += "has local work" if found.local_work else "is clean"
    details = _summary(plan, commit) | {"matches": not found.mismatches, "clean": not found.local_work, **vars(found)}
    console.result([f"{plan.folder} {verdict}{local_work.listed(problems)}"], details, as_json=options.json)
    if found.mismatches:
        console.note("fix: run `triton-pins checkout` with the same options")
    return MismatchError.exit_code if problems else 0


def _plan(options: Namespace) -> Plan:
    folder = Path(os.path.realpath(options.checkout_dir or options.repo_name))
    windows = options.platform == "windows"
    if windows:
        chosen = pin.for_windows(options.gitrepo_origin, options.repo_hashtag)
        for name in ("hipify", "release"):
            if getattr(options, name):
                console.warn(f"--{name} has no effect for Windows")
    else:
        chosen = pin.for_linux(options.gitrepo_origin, options.repo_hashtag, options.torch_dir, release=options.release)
    # Only torch's commit pin changes what is written. Any other ref can be named outright, and outlives its file.
    again = (
        f"--torch-dir={receipts.relative(options.torch_dir, folder)}"
        if chosen.nightly
        else f"--repo-hashtag={chosen.ref}"
    )
    return Plan(
        folder=folder,
        platform=options.platform,
        pin=chosen,
        pin_argument=again,
        depth=options.depth,
        submodules=options.submodules,
        hipify=not windows and options.hipify is not False,
        commit_hipify=options.commit_hipify,
        patches=read_patches(options.patch_dir) if options.patch_dir else (),
    )


def _fixed_commit(options: Namespace, plan: Plan) -> str | None:
    """The commit that the pin or the command line names outright."""
    pinned = pin.as_commit(plan.pin.ref)
    if pinned and options.commit not in (None, pinned):
        raise MismatchError(
            f"--commit is {options.commit}, but {plan.pin.source} pins {pinned}", "restore that pin, or drop --commit"
        )
    return pinned or options.commit


def _known_commit(options: Namespace, plan: Plan, before: record.Record | None) -> str | None:
    """The commit, if it can be told without the origin."""
    return _fixed_commit(options, plan) or (before.commit_for(plan.pin) if before and not options.update else None)


def _summary(plan: Plan, commit: str | None) -> dict[str, object]:
    origin, ref, source = urls.public(plan.pin.origin), plan.pin.ref, plan.pin.source
    return {"path": plan.folder, "origin": origin, "ref": ref, "commit": commit, "source": source}


def _update_hint(plan: Plan) -> str:
    return "" if pin.as_commit(plan.pin.ref) else f" (--update follows {plan.pin.ref})"
