"""Timing and reporting, shared by the benchmarks."""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from gpuforge.base import console, locations, processes

# The console scripts, and the interpreter that they start, as `./run` installs them.
SCRIPTS = locations.PROJECT / ".venv" / "bin"


class Ratio(NamedTuple):
    what: str
    measured: float
    baseline: float
    at_most: float | None = None
    unit: str = "s"

    @property
    def met(self) -> bool:
        return self.at_most is None or self.measured <= self.at_most * self.baseline


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def medians(actions: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """The median time of each action. They take turns, so that a busy spell falls on all alike."""
    times = [{name: seconds(action) for name, action in actions.items()} for _ in range(rounds)]
    return {name: statistics.median(each[name] for each in times) for name in actions}


def command(*argv: str | Path, cwd: Path | None = None, env: Mapping[str, str] | None = None) -> Callable[[], object]:
    """An action that runs a program, which must succeed."""
    return lambda: processes.run(argv, step="a timed command", cwd=cwd, env=env)


def report(ratios: Sequence[Ratio]) -> None:
    """Print the table, and exit with 1 if a target is missed."""
    rows = [("", "measured", "baseline", "ratio", "target", "")]
    for ratio in ratios:
        figures = (f"{ratio.measured:.3f} {ratio.unit}", f"{ratio.baseline:.3f} {ratio.unit}")
        target = "" if ratio.at_most is None else f"<= {ratio.at_most:.3g}"
        rows.append(
            (ratio.what, *figures, f"{ratio.measured / ratio.baseline:.3f}", target, "" if ratio.met else "MISSED")
        )
    console.result(console.table(rows))
    if not all(ratio.met for ratio in ratios):
        sys.exit(1)
