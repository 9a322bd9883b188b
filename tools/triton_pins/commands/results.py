"""What the commands all say: where the pin came from, and the versions."""

import json
import os
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path

from gpuforge import __version__
from gpuforge.base import console, credentials, digests, git_refs, memos
from triton_pins import choices
from triton_pins.planning.plan import Plan
from triton_pins.versions import report
from triton_pins.versions.report import Report

_MAX_FILE_BYTES = 1 << 20


def summary(plan: Plan, ref: str, commit: str | None) -> dict[str, object]:
    return {"path": plan.folder, "origin": plan.origin, "ref": ref, "commit": commit, "source": plan.pin.source}


def predict(
    options: Namespace, plan: Plan, head: str, commit: str, patches: Mapping[str, str], folder: Path | None = None
) -> Report:
    """What a build from the checkout, or from the files in `folder`, would give. A rerun finds it in the cache."""
    folder, by_therock = folder or plan.folder, choices.by_therock(options)
    paths = {name: folder / name for name in report.FILES if (folder / name).is_file()}
    files = {name: path.read_bytes() for name, path in paths.items() if path.stat().st_size <= _MAX_FILE_BYTES}
    suffix = options.version_suffix or "" if by_therock else os.environ.get(report.SUFFIX_VARIABLE, "")
    branch = git_refs.branch(folder / ".git")
    build = report.Build(head, commit, "applied" in patches.values(), branch, suffix, by_therock, plan.required)
    question = ["triton version", __version__, build, {name: digests.of_bytes(data) for name, data in files.items()}]
    if known := memos.recall(question, None):
        return Report(*json.loads(known))

    from triton_pins.versions import prediction  # The parsers of Python and of versions are heavy.

    found = prediction.predict(build, files)
    memos.remember(question, None, json.dumps(found))
    return found


def announce(plan: Plan, found: Report) -> dict[str, object]:
    """Give the warnings, and return what --json says of the versions."""
    warnings = [credentials.masked(warning) for warning in (*plan.warnings, *found.version_warnings)]
    for warning in warnings:
        console.warn(warning)
    required = plan.required
    return found._asdict() | {
        "version_warnings": warnings,
        "required_version": required and str(required),
        "required_source": required and required.source,
    }


def rows(details: dict[str, object]) -> list[tuple[str, str]]:
    wheel, torch = str(details["wheel_version"] or "unknown"), "unknown"
    if details["version_source"] == report.INIT_FILE:
        wheel += " (its suffixes are assumed)"
    if details["required_version"]:
        torch = f"requires {details['required_version']}"
        if not details["required_source"]:
            torch += " (its suffix is assumed, since the tree has no wheel scripts)"
    return [("wheel", wheel), ("torch", torch)]
