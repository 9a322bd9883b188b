"""One run from the runs of a CI's shards, or of pytest's workers."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import attrgetter

from gpuforge.errors import UsageError
from ptx_fuel.data import gate, merging
from ptx_fuel.data.runfile import Context, Run

_FIX = "combine runs of one commit, recorded with the same options on the same kind of machine"


def combine(runs: Sequence[Run]) -> Run:
    """A test that several of them ran counts as the first one ran it, unless it failed in another."""
    first = runs[0]
    total = merging.total("", [_moved(run, first.root) for run in runs])
    contexts = merging.grouped((each for run in runs for each in run.contexts), lambda each: each.name)
    versions = merging.grouped((pair for run in runs for pair in run.machine.items()), lambda pair: pair[0])
    return replace(
        first.with_work(total),
        limit=None,  # It held for each shard, and not for their sum.
        exit_code=next((run.exit_code for run in runs if run.exit_code), 0),
        signal=next((run.signal for run in runs if run.signal), None),
        problems=[*total.problems, *("a shard passed its limit" for run in runs if run.out_of_fuel)],
        processes=[process for run in runs for process in run.processes],
        machine={same[0][0]: _joined([version for _, version in same]) for same in versions},
        contexts=sorted(
            (next((each for each in same if each.problems), same[0]) for same in contexts), key=attrgetter("name")
        ),
    )


def _joined(versions: list[str]) -> str:
    return ", ".join(sorted({each for version in versions for each in version.split(", ")}))


def refuse_mixed(shards: Mapping[str, Run]) -> None:
    """The keys name the shards in messages. One that launched nothing fits any other."""
    texts: dict[str, str | None] = {}
    root = next(iter(shards.values())).root
    for file in (file for run in shards.values() for file in _moved(run, root).files):
        if os.path.isabs(file.path) and file.text and texts.setdefault(file.path, file.text) != file.text:
            raise UsageError(f"{file.path} is not the same in all the runs", _FIX)
    busy = {name: run for name, run in shards.items() if run.work.has_launched}
    for name, run in busy.items():
        first_name, first = next(iter(busy.items()))
        # Each library brings its own compiler, and the shards may test different libraries.
        differences = list(gate.mismatches(*(_conditions(each) | {"compiler": ""} for each in (first, run))))
        if bool(run.contexts) != bool(first.contexts):
            differences.append("only one of them has tests")
        if differences:
            raise UsageError(f"{name} does not go with {first_name}: {differences[0]}", _FIX)


def _conditions(run: Run) -> dict[str, str]:
    return gate.conditions(run) | {"profile": run.profile, "counting of machine code": "on" if run.sass else "off"}


def _moved(run: Run, root: str) -> Context:
    """The run's counts, as if its project had been checked out at `root`."""

    def moved(path: str) -> str:
        is_inside = run.root and root and path.startswith(os.path.join(run.root, ""))
        return os.path.join(root, os.path.relpath(path, run.root)) if is_inside else path

    files = [replace(file, path=moved(file.path)) for file in run.files]
    sass = [replace(count, file=moved(count.file)) for count in run.sass]
    return replace(run.work, files=files, sass=sass)
