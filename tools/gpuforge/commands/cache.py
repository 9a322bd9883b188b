"""`cache`: show what the cache holds, and prune it."""

from __future__ import annotations

import argparse
import math
from collections.abc import Sequence

from gpuforge.base import console, locations
from gpuforge.store import pruning


def parser() -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(prog="gpuforge cache", description="Show the cache's sizes, or prune it.")
    result.add_argument("action", nargs="?", choices=["show", "prune"], default="show", help="(default: %(default)s)")
    result.add_argument(
        "--older-than", type=_days, default=30, metavar="DAYS", help="prune what was last used earlier (default: 30)"
    )
    result.add_argument("--all", dest="older_than", action="store_const", const=0, help="prune all that is not in use")
    result.add_argument("--dry-run", action="store_true", help="say what would be pruned, and remove nothing")
    result.add_argument("--json", action="store_true", help="print one JSON object")
    return result


def main(argv: Sequence[str] | None = None) -> int:
    return console.guard(lambda: _run(parser().parse_args(argv)))


def _days(argument: str) -> float:
    try:
        if 0 <= (days := float(argument)) < math.inf:
            return days
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{argument!r} is not a number of days")


def _run(options: argparse.Namespace) -> None:
    slots, in_use = pruning.inventory(), 0
    if options.action == "prune":
        slots, in_use = pruning.prune(slots, options.older_than, dry_run=options.dry_run)
        console.note(f"{'would remove' if options.dry_run else 'removed'}, leaving {in_use} in use:")
    kinds = {
        kind: {"entries": len(sizes), "bytes": sum(sizes)}
        for kind in sorted({slot.kind for slot in slots})
        for sizes in [[slot.size for slot in slots if slot.kind == kind]]
    }
    total = {"entries": len(slots), "bytes": sum(slot.size for slot in slots)}
    rows = [(name, f"{each['entries']:5}", f"{each['bytes'] / 1e6:9.1f} MB") for name, each in kinds.items()]
    rows.append((f"total in {locations.cache()}", f"{total['entries']:5}", f"{total['bytes'] / 1e6:9.1f} MB"))
    details = {"path": locations.cache(), "kinds": kinds, **total} | (
        {"in_use": in_use} if options.action == "prune" else {}
    )
    console.result(console.table(rows), details, as_json=options.json)
