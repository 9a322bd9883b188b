"""Is there anything to do? The receipt lists all that the last build read, so no plan is made and no program starts."""

import functools
import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpuforge.base import digests, rebuilds, receipts, roots, shapes
from rr_native.inputs.snapshot import Snapshot
from rr_native.request import INCOMING, FromCapture, Request

TOOL = "rr_native"
_PINS = ("toolchains/glslang.json", "locks/rr_native_scripts.txt")
# The example is left out: it decides nothing about a build, and has half of the package's files.
_CODE_FOLDERS = ("", "inputs", "model", "steps", "steps/tracer")
_DETAILS = {"steps": [str], "watched": [str]}


class Outcome(NamedTuple):
    stage: str
    action: str
    # After a build: `ran` or `cached`. In a dry run: `run`, `maybe` or `cached`.
    status: str
    command: list[str]


def key(arguments: Sequence[str], snapshot: Snapshot, watched: Iterable[str]) -> str:
    pinned = [digests.of_content(os.path.join(roots.PINS, name)) for name in _PINS]
    return digests.of_data([_own_code(), pinned, arguments, snapshot.states(watched)])


def outcomes(request: Request) -> list[Outcome] | None:
    """The steps of the build that made the output, if the same build now would change nothing."""
    if rebuilds.rebuilding() or os.path.exists(os.path.join(request.output, INCOMING)):
        return None
    if isinstance(request.source, FromCapture) and not os.path.isdir(request.source.work):
        return None
    receipt = receipts.read_if_any(os.path.join(request.output, receipts.NAME), tool=TOOL)
    if receipt is None or receipt.arguments != request.arguments() or shapes.mismatch(receipt.details, _DETAILS):
        return None
    snapshot, titles = Snapshot(request), [title.partition(": ") for title in receipt.details["steps"]]
    if len(titles) != len(receipt.commands) or receipt.key != key(
        receipt.arguments, snapshot, receipt.details["watched"]
    ):
        return None
    if receipts.changed(receipt, request.output):
        return None
    return [
        Outcome(stage, action, "cached", snapshot.argv(command))
        for (stage, _, action), command in zip(titles, receipt.commands, strict=True)
    ]


@functools.cache
def _own_code() -> str:
    folders = (os.path.join(os.path.dirname(__file__), folder) for folder in _CODE_FOLDERS)
    paths = (f"{folder}/{name}" for folder in folders for name in sorted(os.listdir(folder)) if name.endswith(".py"))
    return digests.of_bytes(b"\0".join(map(roots.read_own, paths)))
