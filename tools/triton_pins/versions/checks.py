"""The version checks that the commands share, from their options to what they print."""

from __future__ import annotations

import json
import os
from argparse import Namespace
from collections.abc import Mapping

from gpuforge import __version__
from gpuforge.base import console, digests, memos
from gpuforge.checkouts import refs
from gpuforge.errors import ForgeError, UsageError
from triton_pins import choices
from triton_pins.checkout import record
from triton_pins.planning import pin
from triton_pins.planning.plan import Plan
from triton_pins.versions import report


def on_disk(options: Namespace, plan: Plan, head: str, commit: str, made: record.Record | None) -> report.Report:
    is_patched = made is not None and "applied" in made.patches.values()
    build = _build(options, head, commit, is_patched=is_patched, branch=refs.branch(plan.folder / ".git"))
    return _predicted(build, report.files_in(plan.folder))


def in_mirror(options: Namespace, plan: Plan, commit: str) -> report.Report:
    from triton_pins.versions import preview

    try:
        head, is_patched, files = preview.of(plan, commit)
    except ForgeError as error:
        return report.Report(version_warnings=(f"the wheel's version is unknown: {error.cause}",))
    return _predicted(_build(options, head, commit, is_patched=is_patched, branch=None), files)


def announce(options: Namespace, found: report.Report) -> dict[str, object]:
    """Give the warnings, and return what --json says of the versions."""
    for warning in found.version_warnings:
        console.warn(warning)
    required = choices.requirement(options)
    return {**found._asdict(), "required_version": required and required.version}


def rows(details: dict[str, object]) -> list[tuple[str, str]]:
    assumed = " (its suffixes are assumed)" if details["version_source"] == report.INIT_FILE else ""
    required = details["required_version"]
    return [
        ("wheel", f"{details['wheel_version'] or 'unknown'}{assumed}"),
        ("torch", f"requires {required}" if required else "unknown"),
    ]


def wheel_mismatches(
    options: Namespace, plan: Plan, commit: str | None, head: str | None, found: report.Report
) -> list[str]:
    from triton_pins.versions import wheels

    read = [wheels.read(path) for path in options.wheel]
    required = choices.requirement(options) if options.repo_hashtag is None else None
    version, _, named = (required.version if required else found.wheel_version or "").partition("+")
    if not version:
        raise UsageError(
            "neither a PyTorch tree nor a checkout says which version the wheels should have",
            "name PyTorch with --torch-dir, or run `triton-pins checkout` with the same options first",
        )
    if required and named:
        expected = wheels.Expected(version, [commit or named.removeprefix("git")], needs_commit=True)
    else:
        expected = wheels.Expected(version, list(filter(None, (commit, head))), needs_commit=False)
    return list(wheels.mismatches(read, expected))


def _predicted(build: report.Build, files: Mapping[str, bytes]) -> report.Report:
    """The cache remembers the answer, so that a rerun parses no Python."""
    question = [
        "triton version",
        __version__,
        build,
        {name: digests.of_bytes(content) for name, content in files.items()},
    ]
    if known := memos.recall(question, None):
        version, source, warnings = json.loads(known)
        return report.Report(version, source, tuple(warnings))
    if not files:
        return report.Report()

    from triton_pins.versions import prediction

    found = prediction.predict(build, files)
    memos.remember(question, None, json.dumps(found))
    return found


def _build(options: Namespace, head: str, commit: str, *, is_patched: bool, branch: str | None) -> report.Build:
    # TheRock's build sets the variable itself on Linux, and leaves it alone on Windows.
    in_therock = options.platform == "linux" and (choices.script_dir(options) / pin.SCRIPT).exists()
    by_therock = options.version_suffix is not None or in_therock
    suffix = options.version_suffix or "" if by_therock else os.environ.get(report.SUFFIX_VARIABLE, "")
    return report.Build(head, commit, is_patched, branch, suffix, by_therock, choices.requirement(options))
