"""Whether a build has anything to do. The receipt lists all that the last one read, so this needs no plan."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

from gpuforge.base import digests, locations, receipts, shapes
from rr_native.inputs.snapshot import Snapshot
from rr_native.request import INCOMING, FromCapture, Request

TOOL = "rr_native"
_PINS = ("toolchains/glslang.json", "locks/rr_native_scripts.txt")
_DETAILS = {"steps": [str], "watched": [str], "work": {str: str}}


def outcome(title: str, status: str, command: list[str]) -> dict[str, Any]:
    """What --json says of a step. Its status is `ran` or `cached`, and in a dry run `run`, `maybe` or `cached`."""
    stage, _, action = title.partition(": ")
    return {"stage": stage, "action": action, "status": status, "command": command}


def key(arguments: Sequence[str], snapshot: Snapshot, watched: Iterable[str]) -> str:
    pinned = [digests.of_content(locations.PINS / name) for name in _PINS]
    return digests.of_data([digests.of_package(__file__), pinned, arguments, snapshot.states(watched)])


def outcomes(request: Request) -> list[dict[str, Any]] | None:
    """The steps of the build that made the output, if the same build now would change nothing."""
    if receipts.rebuilding() or os.path.exists(os.path.join(request.output, INCOMING)):
        return None
    receipt = receipts.read_if_any(os.path.join(request.output, receipts.NAME), tool=TOOL)
    if receipt is None or receipt.arguments != request.arguments() or shapes.mismatch(receipt.details, _DETAILS):
        return None
    snapshot, titles = Snapshot(request), receipt.details["steps"]
    is_current = receipt.key == key(receipt.arguments, snapshot, receipt.details["watched"])
    if not is_current or len(titles) != len(receipt.commands) or receipts.changed(receipt, request.output):
        return None
    if isinstance(source := request.source, FromCapture):
        copies = {name: digest for name, digest in receipt.details["work"].items() if name.startswith(source.stages)}
        if receipts.changed(receipt._replace(outputs=copies, byproducts={}), source.work):
            return None
    return [outcome(title, "cached", snapshot.argv(each)) for title, each in zip(titles, receipt.commands, strict=True)]
