"""How two runs differ, and whether the later one passes the gate: as data, as text and as Markdown."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

from gpuforge.base import console
from gpuforge.errors import UsageError
from ptx_fuel.coverage import project
from ptx_fuel.data import gate, merging, names
from ptx_fuel.data.runfile import Context, Run
from ptx_fuel.reporting import line_changes, runs
from ptx_fuel.reporting.tables import Table, change, counted


class KernelChange(NamedTuple):
    name: str
    old: int | None  # None if that run did not launch it
    new: int | None
    old_launches: int
    new_launches: int
    varies: str | None


class Difference:
    """Where both runs have tests, it is of the tests that they share, so that adding a test changes nothing."""

    def __init__(self, old: Run, new: Run, tolerance: Fraction | None) -> None:
        if old.profile != new.profile:
            cause = f"one run has the profile {old.profile}, and the other {new.profile}"
            raise UsageError(cause, "record both with one")
        before, after = ({test.name: test for test in run.contexts if test.name} for run in (old, new))
        self.has_tests = bool(before and after)
        self.pairs = [(before[name], after[name]) for name in after if name in before]
        self.added, self.removed = sorted(after.keys() - before), sorted(before.keys() - after)
        if not self.has_tests:
            self.pairs, self.added, self.removed = (
                [(replace(old.work, files=[], problems=[]), replace(new.work, files=[], problems=[]))],
                [],
                [],
            )
        self.old, self.new = (merging.total("", [pair[side] for pair in self.pairs]) for side in (0, 1))
        self.is_gated = tolerance is not None
        self.unknown = list(_doubts(old, new)) if self.pairs else ["the runs have no test in common"]
        self.over: list[tuple[str, gate.Growth]] = []  # each with its test's name
        is_comparable = not self.unknown
        for pair in self.pairs:
            verdict = gate.judge(*pair, tolerance or Fraction())
            prefix = f"{pair[1].name}: " if self.has_tests else ""
            self.unknown += (prefix + reason for reason in verdict.unknown)
            if self.is_gated and is_comparable:
                self.over += ((pair[1].name, growth) for growth in verdict.over)
        self.changed_lines = line_changes.between(old, new)
        self._root = project.folder(new)

    @property
    def verdict(self) -> str | None:
        if not self.is_gated:
            return None
        return "fail" if self.over else "unknown" if self.unknown else "pass"

    def to_data(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "old": self.old.fuel,
            "new": self.new.fuel,
            "over": list(dict.fromkeys(test or growth.name for test, growth in self.over)),
            "growth": [{"test": test or None, **growth._asdict()} for test, growth in self.over],
            "unknown": self.unknown,
            "kernels": [each._asdict() for each in self._kernels()],
            "unmetered": [{"name": name, "old": old, "new": new} for name, (old, new) in self._unmetered().items()],
            "tests": [{"name": new.name, "old": old.fuel, "new": new.fuel} for old, new in self._tests()],
            "new_tests": self.added,
            "removed_tests": self.removed,
            "lines": [each._asdict() for each in self.changed_lines],
        }

    def text(self, top: int) -> Iterator[str]:
        yield f"{self.verdict}: {self._headline()}" if self.verdict else self._headline()
        for table in self._tables():
            yield from table.text(top)

    def markdown(self, top: int) -> Iterator[str]:
        yield from (f"### GPU work: {self.verdict}" if self.verdict else "### GPU work", "", self._headline())
        for table in self._tables():
            yield from table.markdown(top)

    def _headline(self) -> str:
        totals = {"fuel": (self.old.fuel, self.new.fuel)}
        if self.old.sass and self.new.sass:
            for measure in ("instructions", "sectors"):
                old, new = (sum(getattr(each, measure) for each in side.sass) for side in (self.old, self.new))
                totals[measure] = old, new
        headline = ", ".join("{} {} -> {} ({})".format(measure, *change(*pair)) for measure, pair in totals.items())
        if self.has_tests:
            headline += (
                f" in {counted(len(self.pairs), 'test')}; {len(self.added):,} new, {len(self.removed):,} removed"
            )
        return headline

    def _tables(self) -> Iterator[Table]:
        numbers = ("old", "new", "change")
        over = [(*change(each.old, each.new), each.measure, names.label(each.name), test) for test, each in self.over]
        yield Table((*numbers, "over the threshold", "kernel", "test" if self.has_tests else ""), over, 3)
        yield Table(["unknown: what could not be compared"], [[reason] for reason in self.unknown], 0)
        yield Table((*numbers, "test"), [(*change(old.fuel, new.fuel), new.name) for old, new in self._tests()], 3)
        kernels = [(*change(each.old, each.new), names.label(each.name), _remarks(each)) for each in self._kernels()]
        yield Table((*numbers, "kernel", ""), kernels, 3)
        changed = [(*change(each.old, each.new), self._place(each), each.text.strip()) for each in self.changed_lines]
        yield Table((*numbers, "line", "source"), changed, 3)
        launches = _changed(_launches_by_family(self.old), _launches_by_family(self.new))
        rows = [(f"{old:,}", f"{new:,}", name) for name, (old, new) in launches.items()]
        yield Table(("old", "new", "launches that were not metered"), rows, 2)

    def _tests(self) -> list[tuple[Context, Context]]:
        changed = ((old, new) for old, new in self.pairs if new.name and old.fuel != new.fuel)
        return sorted(changed, key=lambda pair: -abs(pair[1].fuel - pair[0].fuel))

    def _kernels(self) -> list[KernelChange]:
        old, new = ({each.name: each for each in gate.comparable(side).kernels} for side in (self.old, self.new))
        symbols, changes = self._symbols(), []
        for key in old | new:
            sides = old.get(key), new.get(key)
            fuel = [side.fuel if side else None for side in sides]
            launches = [side.launches if side else 0 for side in sides]
            varies = next((side.varies for side in sides if side and side.varies), None)
            if fuel[0] != fuel[1] or launches[0] != launches[1]:
                changes.append(KernelChange(symbols[key], fuel[0], fuel[1], launches[0], launches[1], varies))
        return sorted(changes, key=lambda each: (-abs((each.new or 0) - (each.old or 0)), each.name))

    def _unmetered(self) -> dict[str, tuple[int, int]]:
        sides = (gate.comparable(side).unmetered for side in (self.old, self.new))
        symbols = self._symbols()
        return _changed(*({symbols[each.name]: each.launches for each in side} for side in sides))

    def _symbols(self) -> dict[str, str]:
        found = [each.name for side in (self.old, self.new) for each in side.kernels]
        found += (each.name for side in (self.old, self.new) for each in side.unmetered)
        return {names.key(symbol): names.stable(symbol) for symbol in found}

    def _place(self, line: line_changes.LineChange) -> str:
        return f"{project.relative(line.file, self._root)}:{line.new_line or f'{line.old_line} (old)'}"


def _launches_by_family(side: Context) -> Counter[str]:
    launches = Counter[str]()
    for each in side.unmetered:
        launches[names.family(names.key(each.name))] += each.launches
    return launches


def _changed(old: Mapping[str, int], new: Mapping[str, int]) -> dict[str, tuple[int, int]]:
    """The largest change comes first."""
    pairs = ((name, (old.get(name, 0), new.get(name, 0))) for name in sorted({*old, *new}))
    changed = (pair for pair in pairs if pair[1][0] != pair[1][1])
    return dict(sorted(changed, key=lambda pair: -abs(pair[1][1] - pair[1][0])))


def _doubts(old: Run, new: Run) -> Iterator[str]:
    """What makes the two runs unfit to be compared at all."""
    for side, run in (("old", old), ("new", new)):
        if run.problems or run.signal:
            yield f"the {side} run is not complete: {console.listed(list(runs.caveats(run)), 3)}"
        if run.out_of_fuel:
            yield f"the {side} run was stopped by its limit"
        if not (run.sass or any(kernel.launches for kernel in run.kernels)):
            yield f"the {side} run has no metered kernel"
    # Each test says for itself whether it failed.
    if old.exit_code != new.exit_code and not (old.contexts and new.contexts and new.exit_code <= 1):
        yield f"the command exited with {old.exit_code} in the old run, and with {new.exit_code} in the new"
    if bool(old.sass) != bool(new.sass):
        yield "only one of the runs counted machine code"
    yield from gate.mismatches(gate.conditions(old), gate.conditions(new))


def _remarks(kernel: KernelChange) -> str:
    remarks = [f"can vary: {kernel.varies}"] if kernel.varies else []
    if kernel.old is not None and kernel.new is not None and kernel.old_launches != kernel.new_launches:
        remarks.append(f"launches {kernel.old_launches:,} -> {kernel.new_launches:,}")
    return "; ".join(remarks)
