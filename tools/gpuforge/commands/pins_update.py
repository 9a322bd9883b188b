"""`pins-update`: resolve toolchains and locks again, add new releases, and print what changed."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpuforge.base import command_line, console, files, locations, lock_files, pins, processes, text
from gpuforge.errors import UsageError
from gpuforge.provision import resolving, toolchains


def parser() -> argparse.ArgumentParser:
    result = command_line.Parser(prog="gpuforge pins-update", description="Refresh pins and lock files.")
    result.add_argument("names", nargs="*", metavar="NAME", help="a toolchain, a lock or a tool (default: all)")
    result.add_argument("--dry-run", action="store_true", help="print the difference, and write nothing")
    result.add_argument("--json", action="store_true", help="print one JSON object")
    return result


def main(argv: Sequence[str] | None = None) -> int:
    return console.guard(lambda: _update(parser().parse_args(argv)))


def _update(options: argparse.Namespace) -> None:
    if locations.INSTALLED and not options.dry_run:
        raise UsageError("these pins belong to an installed gpuforge", "run this in a checkout, or add --dry-run")
    tracking = [path.stem for path in locations.PINS.glob("*.json") if "track" in pins.read(path)]
    known = sorted({*toolchains.names(), *lock_files.names(), *tracking})
    pins.refuse_unknown(options.names, known)
    updated: dict[Path, bytes] = {}
    for name in options.names or known:
        with console.progress(f"resolving {name}"):
            if name in toolchains.names():
                pin = toolchains.load(name)
                pin["packages"] = {platform: resolving.toolchain(pin, platform) for platform in pin["packages"]}
                updated[locations.PINS / "toolchains" / f"{name}.json"] = text.to_json(pin)
            if name in lock_files.names():
                updated[lock_files.path(name)] = resolving.lock(name).encode()
            if name in tracking:
                pin = pins.load(name, resolving.TRACKING)
                updated[locations.PINS / f"{name}.json"] = text.to_json(pin | {"releases": resolving.releases(pin)})
    changes = [change for path, content in updated.items() for change in _difference(path, content.decode())]
    if not options.dry_run:  # Nothing is written until all has resolved, so a failure leaves every pin as it was.
        for path, content in updated.items():
            files.write(path, content)
        for name in tracking:
            new_wheels = (str(each["package"]) for each in changes if each["pin"] == f"{name}.json")
            for version in dict.fromkeys(wheel.partition("/")[0] for wheel in new_wheels):
                _complete(name, version)
    console.note(f"{len(changes)} change(s)")
    lines = (
        f"{each['pin']}: {each['package']} {each['old'] or '(new)'} -> {each['new'] or '(gone)'}" for each in changes
    )
    console.result(lines, {"changes": changes}, as_json=options.json)


def _complete(tool: str, version: str) -> None:
    """Have the tool add what only it can know of a release. It runs as a program, since gpuforge imports no tool."""
    argv = [argument.replace("{version}", version) for argument in pins.load(tool)["track"]["then"]]
    if processes.call([sys.executable, "-P", "-m", tool, *argv], stdout=2):
        command = processes.quoted([tool.replace("_", "-"), *argv])
        console.warn(f"{version} is pinned, but `{command}` failed: remove the cause, and run it again")


def _difference(path: Path, content: str) -> Iterator[dict[str, str | None]]:
    old, new = _packages(path, text.read_text(path)) if path.exists() else {}, _packages(path, content)
    for package in sorted(old.keys() | new.keys()):
        if old.get(package) != new.get(package):
            before, after = (side[package][0] if package in side else None for side in (old, new))
            if before == after:
                after = f"{after} with other hashes"
            yield {"pin": path.relative_to(locations.PINS).as_posix(), "package": package, "old": before, "new": after}


def _packages(path: Path, content: str) -> dict[str, tuple[str, object]]:
    """For each package that a pin file with this content names: its version or file, and its hashes."""
    if path.suffix == ".txt":
        entries = lock_files.parse(content, path)
        return {f"{each.name}; {each.marker}".removesuffix("; "): (each.version, each.hashes) for each in entries}
    pin = json.loads(content)
    if "track" in pin:
        releases = pin["releases"].items()
        named = {f"{version}/{python}": wheel for version, each in releases for python, wheel in each["wheels"].items()}
    else:
        named = {f"{platform}/{each['name']}": each for platform, listed in pin["packages"].items() for each in listed}
    return {name: (package["file"], package["sha256"].lower()) for name, package in named.items()}
