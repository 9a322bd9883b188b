"""`cache`: show what the cache holds, fill it ahead of the jobs, name it for a CI service, and prune it."""

from __future__ import annotations

import argparse
import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gpuforge import TOOLS
from gpuforge.base import command_line, console, locations
from gpuforge.errors import UsageError
from gpuforge.provision import needs
from gpuforge.store import pruning

_ACTIONS = {
    "show": "the cache's sizes (the default)",
    "fetch": "download what the tools' jobs need, so that they run with no network",
    "key": "print a name for the cache that changes when the pins do",
    "prune": "remove what has not been used",
}


def parser() -> argparse.ArgumentParser:
    # The options may stand before the action or after it, so the action's parser must set no default for them.
    shared = command_line.Parser(add_help=False, argument_default=argparse.SUPPRESS)
    add = shared.add_argument
    add("--older-than", type=_days, metavar="DAYS", help="prune what was last used earlier (default: 30)")
    add("--all", dest="older_than", action="store_const", const=0, help="prune all that is not in use")
    add("--dry-run", action="store_true", help="say what would be fetched or pruned, and change nothing")
    add("--json", action="store_true", help="print one JSON object")
    result = command_line.Parser(prog="gpuforge cache", description="Show, fill or prune the cache.", parents=[shared])
    actions = result.add_subparsers(dest="action")
    names = ["all", *TOOLS, *(tool.replace("_", "-") for tool in TOOLS)]
    for name, job in _ACTIONS.items():
        action = actions.add_parser(name, help=job, parents=[shared])
        if name in ("fetch", "key"):
            about = f"{', '.join(TOOLS)} (default: all)"
            action.add_argument("tools", nargs="*", choices=names, default="all", metavar="TOOL", help=about)
    return result


def main(argv: Sequence[str] | None = None) -> int:
    defaults = argparse.Namespace(older_than=30, dry_run=False, json=False, tools="all")
    return console.guard(lambda: _run(parser().parse_args(argv, defaults)))


def _days(argument: str) -> float:
    with suppress(ValueError):
        if 0 <= (days := float(argument)) < math.inf:
            return days
    raise argparse.ArgumentTypeError(f"{argument!r} is not a number of days")


def _run(options: argparse.Namespace) -> None:
    tools = list(TOOLS if "all" in options.tools else dict.fromkeys(name.replace("-", "_") for name in options.tools))
    if options.action == "key":
        key = needs.key(tools)
        console.result([key], {"key": key, "path": locations.cache()}, as_json=options.json)
    elif options.action == "fetch":
        _fetch(tools, options)
    elif options.action == "prune":
        slots, in_use = pruning.prune(options.older_than, dry_run=options.dry_run)
        console.note(f"{'would remove' if options.dry_run else 'removed'}, leaving {in_use} in use:")
        _report(slots, locations.store().parent, options.json, in_use=in_use)
    else:
        _report(pruning.inventory(locations.cache()), locations.cache(), options.json)


def _fetch(tools: list[str], options: argparse.Namespace) -> None:
    wanted = list(map(needs.of, tools))
    names = sorted({package["file"] for each in wanted for package in each.packages})
    locks = sorted({lock for each in wanted for lock in each.locks})
    details = {"path": locations.cache(), "tools": tools, "files": names, "locks": locks}
    if options.dry_run:
        console.result([*names, *(f"the wheels of the lock {lock}" for lock in locks)], details, as_json=options.json)
        return
    if len(locations.stores()) > 1:
        raise UsageError(f"cannot fill the cache {locations.cache()}: it is read-only", locations.NAME_A_CACHE)
    needs.fetch(tools)
    console.result([locations.cache()], details, as_json=options.json)


def _report(slots: Sequence[pruning.Slot], place: Path, as_json: bool, **more: int) -> None:
    def counted(chosen: Sequence[pruning.Slot]) -> dict[str, int]:
        return {"entries": len(chosen), "bytes": sum(slot.size for slot in chosen)}

    names = sorted({slot.kind for slot in slots})
    kinds, total = {name: counted([slot for slot in slots if slot.kind == name]) for name in names}, counted(slots)
    rows = [
        (name, str(counts["entries"]), f"{counts['bytes'] / 1e6:.1f} MB")
        for name, counts in [*kinds.items(), (f"total in {place}", total)]
    ]
    details = {"path": place, "kinds": kinds, **total, **more}
    console.result(console.table(rows, right=[1, 2]), details, as_json=as_json)
