"""`triton-pins checkout`."""

from argparse import Namespace

from gpuforge.base import console, receipts
from triton_pins.checkout import edits, record
from triton_pins.commands import results
from triton_pins.planning.plan import Plan


def run(options: Namespace, plan: Plan, before: record.Record | None) -> int:
    ref, commit = record.position(plan, before)
    current = before if before and not receipts.rebuilding() and record.is_current(before, plan, commit) else None
    if options.dry_run:
        steps = [] if current else plan.steps(commit)
        state = "up to date" if current and edits.known_clean(plan, current) else "at its pin (its files were not read)"
        details = results.summary(plan, ref, commit) | {"steps": steps}
        console.result(steps or [f"nothing to do: {plan.folder} is {state}"], details, as_json=options.json)
        return 0
    if current:
        made, is_new = current, False
    else:
        from triton_pins.checkout import making  # All that runs git is heavy, and an up-to-date rerun needs none of it.

        made, is_new = making.make(plan, options.retries)
    place = f"{plan.folder} is at {made.commit[:12]}"
    if changed := [] if is_new else edits.find(plan, made):
        console.warn(f"{place}, but these were changed, and stay so:{edits.listed(changed)}")
    elif current:
        hint = "" if made.commit.startswith(made.ref.lower()) else f" (--update follows {made.ref})"
        console.note(f"up to date: {place}{hint}")
    submodules = {path: submodule["commit"] for path, submodule in made.submodules.items()}
    details = results.summary(plan, made.ref, made.commit) | {"head": made.head, "submodules": submodules}
    details |= {"patches": made.patches, "up_to_date": bool(current), "changed": changed}
    details |= results.announce(plan, results.predict(options, plan, made.head, made.commit, made.patches))
    console.result([plan.folder], details, as_json=options.json)
    return 0
