"""`triton-pins status`."""

from argparse import Namespace

from gpuforge.base import console
from gpuforge.errors import MismatchError, UsageError
from triton_pins.checkout import edits, record, status
from triton_pins.commands import results
from triton_pins.planning import distributions, pin
from triton_pins.planning.plan import Plan
from triton_pins.versions import wheels
from triton_pins.versions.report import Report


def run(options: Namespace, plan: Plan, made: record.Record | None) -> int:
    if options.update:
        raise UsageError("status never asks the origin", "see where the ref stands now with `resolve --update`")
    (ref, commit), lines = record.position(plan, made), []
    # Wheels are often checked on another machine than the one that built them.
    has_checkout = not options.wheel or plan.folder.exists()
    head, mismatches, work = status.of(plan, made, commit) if has_checkout else (None, [], [])
    if made and options.patch_dir and made.key != plan.key():
        mismatches.append("it was checked out with other patches or options")
    found = results.predict(options, plan, head, commit or head, made.patches if made else {}) if head else Report()
    wrong_wheels = _wheel_mismatches(options, plan, commit, head, found) if options.wheel else []
    if has_checkout:
        verdict = f"{'does not match' if mismatches else 'matches'} its pin, and "
        verdict += "has local work" if work else "is clean"
        lines.append(f"{plan.folder} {verdict}{edits.listed([*dict.fromkeys(mismatches + work)])}")
    if options.wheel:
        lines.append(f"the wheels {'do not match' if wrong_wheels else 'match'} the pin{edits.listed(wrong_wheels)}")
    details = results.summary(plan, ref, commit) | results.announce(plan, found)
    details |= {"head": head, "matches": not mismatches + wrong_wheels, "clean": not work if has_checkout else None}
    details |= {"mismatches": mismatches + wrong_wheels, "local_work": work}
    console.result([*lines, *console.table(results.rows(details))], details, as_json=options.json)
    if mismatches:
        console.note("fix: run `triton-pins checkout` with the same options")
    if wrong_wheels:
        console.note("fix: build the wheels again, from a checkout for which `triton-pins status` gives no warning")
    return MismatchError.exit_code if mismatches or wrong_wheels or work else 0


def _wheel_mismatches(options: Namespace, plan: Plan, commit: str | None, head: str | None, found: Report) -> list[str]:
    read = [distributions.of_wheel(path) for path in options.wheel]
    if options.installed:
        read.append(distributions.installed_torch(options.installed))
    if options.repo_hashtag is None and plan.warnings:
        raise UsageError(plan.warnings[0], "name the ref with --repo-hashtag, to compare with the checkout")
    if not (expected := plan.required if options.repo_hashtag is None else None):
        if not found.wheel_version:
            fix = "name PyTorch with --torch-dir, or run `triton-pins checkout` with the same options first"
            raise UsageError("neither a PyTorch nor a checkout says which version the wheels should have", fix)
        expected = pin.Requirement(found.wheel_version.partition("+")[0], None, None)
    named = pin.named_commits(expected.version)
    commits = [commit or named[0]] if named else list(filter(None, (commit, head)))
    return list(wheels.mismatches(read, expected, commits))
