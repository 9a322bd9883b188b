"""What a checkout's HEAD and version files would be, worked out in the mirror, with no checkout."""

from __future__ import annotations

import os

from triton_pins.git import commits, mirror
from triton_pins.git.remote import Remote
from triton_pins.planning.plan import Plan
from triton_pins.versions import report


def of(plan: Plan, commit: str) -> tuple[str, bool, dict[str, bytes]]:
    """HEAD, whether a patch was applied, and the files that decide the version."""
    # The version is only part of the answer, so an origin that is down is not waited for.
    with mirror.borrowed(Remote(plan.pin.origin, plan.pin.source, retries=0), commit) as repository:
        head, patches = commits.stack(repository, commit, plan)
        read = {name: repository.attempt("cat-file", "blob", f"{head}:{name}") for name in report.FILES}
    files = {name: os.fsencode(done.stdout) for name, done in read.items() if not done.returncode}
    return (
        head,
        "applied" in patches.values(),
        {name: data for name, data in files.items() if len(data) <= report.MAX_FILE_BYTES},
    )
