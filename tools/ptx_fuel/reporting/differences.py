"""How two runs differ, and whether the later one passes the gate: as data, as text and as Markdown."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

from gpuforge.base import console
from gpuforge.errors import UsageError
from ptx_fuel.coverage import project
from ptx_fuel.data import gate, merging, names
from ptx_fuel.data.runfile import Run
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
        if not self.has_tests:
            before, after = ({"": replace(run.work, files=[], problems=[])} for run in (old, new))
        self.pairs = [(before[name], after[name]) for name in after if name in before]
        self.added, self.removed = sorted(after.keys() - before), sorted(before.keys() - after)
        self.old, self.new = (merging.total("", [pair[side] for pair in self.pairs]) for side in (0, 1))
        self.unknown = list(_doubts(old, new))
        if self.has_tests and not (self.old.has_launched or self.new.has_launched):
            self.unknown = ["the runs have no test in common that launched a kernel"]
        self.over: list[tuple[str, gate.Growth]] = []  # each with its test's name
        is_judged = tolerance is not None and not self.unknown
        for was, now in self.pairs:
            over, unknown = gate.judge(was, now, tolerance or Fraction())
            self.unknown += (f"{now.name}: {reason}" if now.name else reason for reason in unknown)
            self.over += ((now.name, growth) for growth in over if is_judged)
        self.verdict = None if tolerance is None else "fail" if self.over else "unknown" if self.unknown else "pass"
        changed = ((now.name, was.fuel, now.fuel) for was, now in self.pairs if now.name and was.fuel != now.fuel)
        self._tests = sorted(changed, key=lambda test: -abs(test[2] - test[1]))
        self._lines, self._root = line_changes.between(old, new), project.folder(new)
        # A baseline has a long symbol only by its key.
        launched = (each for side in (self.old, self.new) for group in (side.kernels, side.unmetered) for each in group)
        self._symbols = {names.key(each.name): names.stable(each.name) for each in launched}

    def to_data(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "old": self.old.fuel,
            "new": self.new.fuel,
            "over": list(dict.fromkeys(test or growth.name for test, growth in self.over)),
            "growth": [{"test": test or None, **growth._asdict()} for test, growth in self.over],
            "unknown": self.unknown,
            "kernels": [each._asdict() for each in self._kernels()],
            "unmetered": [
                {"name": name, "old": old, "new": new} for old, new, name in self._unmetered(self._symbols.__getitem__)
            ],
            "tests": [{"name": name, "old": old, "new": new} for name, old, new in self._tests],
            "new_tests": self.added,
            "removed_tests": self.removed,
            "lines": [each._asdict() for each in self._lines],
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
        yield Table((*numbers, "test"), [(*change(old, new), name) for name, old, new in self._tests], 3)
        kernels = [(*change(each.old, each.new), names.label(each.name), _remarks(each)) for each in self._kernels()]
        yield Table((*numbers, "kernel", ""), kernels, 3)
        changed = [(*change(each.old, each.new), self._place(each), each.text.strip()) for each in self._lines]
        yield Table((*numbers, "line", "source"), changed, 3)
        yield Table(("old", "new", "launches that were not metered"), self._unmetered(names.family), 2)

    def _kernels(self) -> list[KernelChange]:
        old, new = ({each.name: each for each in gate.comparable(side).kernels} for side in (self.old, self.new))
        changes = []
        for key in old | new:
            sides = old.get(key), new.get(key)
            fuel = [side.fuel if side else None for side in sides]
            launches = [side.launches if side else 0 for side in sides]
            varies = next((side.varies for side in sides if side and side.varies), None)
            if fuel[0] != fuel[1] or launches[0] != launches[1]:
                changes.append(KernelChange(self._symbols[key], fuel[0], fuel[1], launches[0], launches[1], varies))
        return sorted(changes, key=lambda each: (-abs((each.new or 0) - (each.old or 0)), each.name))

    def _unmetered(self, named: Callable[[str], str]) -> list[tuple[int, int, str]]:
        """The launches that changed, the largest change first. `named` gives the name under which a key counts."""
        old, new = Counter[str](), Counter[str]()
        for launches, side in ((old, self.old), (new, self.new)):
            for each in side.unmetered:
                launches[named(names.key(each.name))] += each.launches
        changed = ((old[name], new[name], name) for name in sorted({*old, *new}) if old[name] != new[name])
        return sorted(changed, key=lambda row: -abs(row[1] - row[0]))

    def _place(self, line: line_changes.LineChange) -> str:
        return f"{project.relative(line.file, self._root)}:{line.new_line or f'{line.old_line} (old)'}"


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
