"""Whether a run, or one test, does more work than an earlier one. What cannot be compared is never a pass."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

from gpuforge.base import console
from ptx_fuel.data import merging, names
from ptx_fuel.data.runfile import RETRIES, Context, Run

TOTAL, REPLACED = "the total", "the kernels that replaced others"
LINE_COUNTERS = "line counting"
# These are the least tolerances, in percent, for counts that differ between two runs of the same code.
_VARYING_PERCENT, _SASS_PERCENT, _RETRIES_PERCENT = Fraction(10), Fraction(2), Fraction(1, 10)
# Fuel in series is only an estimate, so it must double, and grow by what takes some microseconds.
_SERIAL_PERCENT, _FREE_SERIAL_FUEL = Fraction(100), 10_000
# A library fills its workspace in whichever test uses it first.
_FREE_BYTES = 1 << 20


class Growth(NamedTuple):
    name: str  # a kernel's, TOTAL or REPLACED
    measure: str
    old: int
    new: int


class Verdict(NamedTuple):
    over: list[Growth]
    unknown: list[str]  # each says what could not be compared


def percent(argument: str) -> Fraction:
    """Raises ValueError, which argparse reports as "invalid percent value"."""
    if not re.fullmatch(r"([0-9]{1,18}(\.[0-9]{0,18})?|\.[0-9]{1,18})%?", argument):
        raise ValueError(argument)
    return Fraction(argument.removesuffix("%"))


def comparable(context: Context) -> Context:
    """Only what `judge` looks at, under the names by which it matches kernels."""
    return Context(
        context.name,
        merging.kernels(replace(each, name=names.key(each.name)) for each in context.kernels),
        merging.unmetered(replace(each, name=names.key(each.name), reason="") for each in context.unmetered),
        problems=context.problems,
        sass=merging.sass(replace(each, name=names.key(each.name), file="", line=0) for each in context.sass),
        copied=context.copied,
    )


def judge(old: Context, new: Context, tolerance: Fraction) -> Verdict:
    """The kernels that are new are held against those that are gone, so that renaming one changes nothing."""
    old, new = comparable(old), comparable(new)
    if (doubts := list(_doubts(old, new))) or old == new:
        return Verdict([], doubts)
    least = {
        kernel.name: _RETRIES_PERCENT if kernel.varies == RETRIES else _VARYING_PERCENT
        for kernel in merging.kernels(each for each in (*old.kernels, *new.kernels) if each.varies)
    }

    def grown(measure: str, kinds: list[str], percent: Fraction = tolerance, label: str = "") -> list[Growth]:
        before, after = (_counts(side, kinds, measure) for side in (old, new))
        allowed = {name: count + count * max(percent, least.get(name, percent)) / 100 for name, count in before.items()}
        return [Growth(name, measure + label, was, now) for name, was, now in _over(before, after, allowed)]

    over, unknown = grown("fuel", ["kernels"]), []
    if old.sass:
        # Work that moves from a library into a metered kernel adds fuel, and only machine code says whether it grew.
        over = [each for each in over if each.name not in (TOTAL, REPLACED)]
        for measure in ("instructions", "sectors"):
            over += grown(measure, ["sass"], max(tolerance, _SASS_PERCENT))
    else:
        for measure in ("launches", "threads"):
            over += grown(measure, ["unmetered"], label=" without a meter")
        if added := {each.name for each in new.unmetered} - {each.name for each in old.unmetered}:
            unknown.append(f"kernels without a meter are new, and their work is not known: {_listed(added)}")
    # The same work takes longer on too few threads to fill the GPU, and in more launches.
    over = over or [
        each._replace(measure="fuel in series")
        for each in grown("serial_fuel", ["kernels"], max(tolerance, _SERIAL_PERCENT))
        if each.name != TOTAL and each.new - each.old > _FREE_SERIAL_FUEL
    ]
    over += (each for each in grown("launches", ["kernels", "unmetered"]) if each.name == TOTAL)
    if new.copied > old.copied + _FREE_BYTES and new.copied > old.copied * (1 + tolerance / 100):
        over.append(Growth(TOTAL, "bytes copied", old.copied, new.copied))
    return Verdict(over, [] if over else unknown)


def conditions(run: Run) -> dict[str, str]:
    """What the counts depend on, beside the code and its input."""
    found = {name: version for name, version in run.machine.items() if name != "driver"}
    if run.sass:
        # The machine code has the meter in it, and that is longer if it counts lines.
        found.setdefault(LINE_COUNTERS, "on" if run.files else "off")
    return found


def mismatches(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[str]:
    """Two `conditions` need not name the same frameworks, since a part of a suite may load only some."""
    for name in sorted({"gpu", *(old.keys() & new.keys())}):
        before, after = (side.get(name, "not recorded") for side in (old, new))
        used = [set(each.split(", ")) for each in (before, after)]
        if not (used[0] <= used[1] or used[1] <= used[0]):
            yield f"the {name} was {before}, and is {after}"


def _counts(side: Context, kinds: list[str], measure: str) -> Counter[str]:
    counts = Counter[str]()
    for record in (record for kind in kinds for record in getattr(side, kind)):
        counts[record.name] += getattr(record, measure)
    return counts


def _over(old: Counter[str], new: Counter[str], allowed: Mapping[str, Fraction]) -> Iterator[tuple[str, int, int]]:
    yield from ((name, old[name], new[name]) for name in old if new[name] > allowed[name])
    gone, added = old.keys() - new.keys(), sum(new[name] for name in new.keys() - old.keys())
    if gone and added > sum(allowed[name] for name in gone):
        yield REPLACED, sum(old[name] for name in gone), added
    if new.total() > sum(allowed.values()):
        yield TOTAL, old.total(), new.total()


def _doubts(old: Context, new: Context) -> Iterator[str]:
    for age, side, other in (("old", old, new), ("new", new, old)):
        yield from (f"in the {age} run, {problem}" for problem in side.problems)
        launched = {each.name for each in side.kernels if each.launches} | {each.name for each in side.unmetered}
        unmetered = {each.name for each in side.unmetered} - {each.name for each in other.unmetered}
        found = {
            "a limit stopped": {each.name for each in side.kernels if each.stopped},
            "some fuel was never read from": {each.name for each in side.kernels if not each.complete},
            "there was no meter in": unmetered & {each.name for each in other.kernels},
            "machine code was not counted in": launched - {each.name for each in side.sass},
        }
        if not (old.sass or new.sass):
            del found["machine code was not counted in"]
        yield from (f"in the {age} run, {what} {_listed(kernels)}" for what, kernels in found.items() if kernels)
    if old.has_launched and not new.has_launched:
        yield "the new run launched no kernel"
    profiles = {kernel.name: kernel.profile for kernel in old.kernels}
    for kernel in new.kernels:
        if profiles.get(kernel.name, kernel.profile) != kernel.profile:
            yield f"{names.label(kernel.name)} was metered under two profiles"


def _listed(keys: Iterable[str]) -> str:
    return console.listed(sorted(map(names.label, keys)), 3)
