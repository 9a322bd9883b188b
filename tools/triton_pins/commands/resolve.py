"""`triton-pins resolve`."""

from argparse import Namespace

from gpuforge.base import console, files
from gpuforge.errors import ForgeError
from triton_pins.checkout import record
from triton_pins.commands import results
from triton_pins.git import commits, mirror
from triton_pins.git.remote import Remote
from triton_pins.planning.plan import Plan
from triton_pins.versions import report
from triton_pins.versions.report import Report


def run(options: Namespace, plan: Plan, made: record.Record | None) -> int:
    (ref, commit), found = record.position(plan, made), Report()
    remote = Remote(plan.pin.origin, plan.pin.source, options.retries)
    if commit is None and not options.dry_run:
        ref, commit = remote.resolve(plan.pin.refs, or_last_seen=not plan.update)
    if made and record.is_current(made, plan, commit):
        found = results.predict(options, plan, made.head, made.commit, made.patches)
    elif commit and not options.dry_run:
        try:
            # The version is only part of the answer, so an origin that is down is not waited for.
            with mirror.borrowed(remote._replace(retries=0), commit) as scratch:
                head, patches = commits.stack(scratch, commit, plan)
                for name in report.FILES:
                    if (blob := scratch.blob(f"{head}:{name}")) is not None:
                        files.write(scratch.folder / "files" / name, blob, durable=False)
                found = results.predict(options, plan, head, commit, patches, scratch.folder / "files")
        except ForgeError as error:
            found = Report(version_warnings=(f"the wheel's version is unknown: {error.cause}",))
    details = results.summary(plan, ref, commit) | results.announce(plan, found)
    rows = [(name, str(details[name] or "unknown")) for name in ("origin", "ref", "commit", "source")]
    console.result(console.table([*rows, *results.rows(details)]), details, as_json=options.json)
    return 0
