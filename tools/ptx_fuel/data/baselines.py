"""The file in which a project commits each test's counts. It is a run with only what the gate compares."""

from __future__ import annotations

from pathlib import Path

from gpuforge.base import files
from ptx_fuel.data import gate, merging, runfile
from ptx_fuel.data.runfile import Run


def updated(old: Run | None, run: Run, root: Path) -> Run:
    """A test that failed or did not run keeps its old counts, as long as its file is there and they still hold."""
    machine = gate.conditions(run)
    tests = {}
    if old and not run.work.has_launched:
        machine = old.machine
    if old and not any(gate.mismatches(old.machine, machine)) and (gate.LINE_COUNTERS in machine) == bool(old.sass):
        machine = old.machine | machine
        tests = {test.name: test for test in old.contexts if (root / test.name.partition("::")[0]).exists()}
    tests |= {test.name: gate.comparable(test) for test in run.contexts if not test.problems}
    contexts = [tests[name] for name in sorted(tests)]
    baseline = Run(["pytest"], machine=dict(sorted(machine.items())), contexts=contexts)
    return baseline.with_work(merging.total("", contexts))


def write(path: Path, baseline: Run) -> None:
    """Version control is what keeps the earlier content, so no copy is made of a file that came from there."""
    data = {"format": runfile.FORMAT, "kind": runfile.KIND, "kernels": [], **runfile.to_data(baseline, brief=True)}
    files.write(path, runfile.encode(data))
