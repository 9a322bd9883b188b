"""`pins-verify`: check the form of every pin and, where a registry answers, its hash."""

from __future__ import annotations

import argparse
import tempfile
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from gpuforge.base import command_line, console, locations, pins
from gpuforge.errors import MismatchError, MissingError, UsageError
from gpuforge.provision import downloads, needs, pin_forms

# A registry that fails this often before it first answers is taken to be out of reach.
_TRIES = 4


class Finding(NamedTuple):
    pin: str
    # The file or lock whose hash was checked; empty for a check of form.
    item: str
    status: str
    reason: str = ""


class Download(NamedTuple):
    pin: str
    item: str
    # None stands for the wheels of the lock that `pin` is.
    package: pins.Package | None


def parser() -> argparse.ArgumentParser:
    result = command_line.Parser(prog="gpuforge pins-verify", description="Check every pin's form and hash.")
    result.add_argument("names", nargs="*", metavar="NAME", help="a tool, a toolchain or a lock (default: all of them)")
    result.add_argument("--offline", action="store_true", help="check forms only, and download nothing")
    result.add_argument("--json", action="store_true", help="print one JSON object")
    return result


def main(argv: Sequence[str] | None = None) -> int:
    return console.guard(lambda: _verify(parser().parse_args(argv)))


def _verify(options: argparse.Namespace) -> None:
    findings: list[Finding] = []
    wanted: dict[object, Download] = {}
    for path in pin_forms.files(options.names):
        pin = path.relative_to(locations.PINS).as_posix()
        try:
            pin_forms.check(path)
        except UsageError as error:
            findings.append(Finding(pin, "", "malformed", error.cause))
            continue
        findings.append(Finding(pin, "", "well-formed"))
        if path.suffix == ".txt":
            wanted[pin] = Download(pin, "this platform's wheels", None)
        else:
            for package in pins.packages_in(pins.read(path)):  # One that several pins share is fetched once.
                wanted.setdefault((package["file"], package["sha256"]), Download(pin, package["file"], package))
    if not options.offline:
        findings += _fetch_all(sorted(wanted.values(), key=lambda download: download[:2]))

    counts = Counter(finding.status for finding in findings)
    for finding in findings:
        if finding.reason:
            console.note(f"{finding.status}: {finding.pin} {finding.item}\n{finding.reason}")
    details = {"counts": counts, "findings": [finding._asdict() for finding in findings]}
    console.result([f"{count} {status}" for status, count in counts.items()], details, as_json=options.json)
    if counts["mismatch"]:
        raise MismatchError(f"{counts['mismatch']} hash(es) differ from the registry's", "find out which changed")
    if counts["malformed"]:
        raise UsageError(f"{counts['malformed']} pin file(s) are malformed", "correct them, or restore them from git")


def _fetch_all(wanted: Sequence[Download]) -> list[Finding]:
    answered: set[str] = set()
    failures: Counter[str] = Counter()

    def fetch(download: Download) -> Finding:
        found = partial(Finding, download.pin, download.item)
        registry = "conda-forge" if download.package and "subdir" in download.package else "PyPI"
        if registry not in answered and failures[registry] >= _TRIES:
            return found("unreachable")
        try:
            with tempfile.TemporaryDirectory(prefix="gpuforge-pin-") as folder:
                if download.package:
                    downloads.fetch_into(Path(folder), download.package)
                else:
                    console.note(f"downloading the wheels of {download.pin}")
                    needs.gather(Path(folder), Path(download.pin).stem, ())
        except MissingError as error:
            failures[registry] += 1
            return found("unreachable", error.cause)
        except MismatchError as error:
            return found("mismatch", error.cause)
        answered.add(registry)
        return found("verified")

    return downloads.several_at_once(fetch, wanted)
