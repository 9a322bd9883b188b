"""What `ptx-fuel exec` costs on a GPU: kernels of Triton, Inductor and CuPy, and a whole training step.

Each program runs three times over: plain, under `exec`, and under `exec --lines`. The processes take turns on the GPU.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from typing import Any

from benchmarks import measuring
from benchmarks.measuring import Ratio
from gpuforge.base import console, locations, processes
from gpuforge.errors import BuildError
from ptx_fuel.collector import native
from ptx_fuel.data import runfile

PROGRAMS = locations.PROJECT / "tests/ptx_fuel_support/gpu_programs"
# Maps each program to its processes in each mode. A step waits for the host, where like processes differ by 5 to 10%.
SERVERS = {"triton_kernels.py": 1, "cupy_kernels.py": 1, "train_step.py": 4}
MODES = {"plain": None, "exec": [], "lines": ["--lines"]}
STEPS = {"step": "training step", "gpu": "its time on the GPU"}
ROUNDS = 11


class Server:
    """A program that times its cases when asked."""

    def __init__(self, stack: ExitStack, argv: list[str], environment: dict[str, str]) -> None:
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = stack.enter_context(processes.started(argv, env=environment, text=True, **pipes))

    def answer(self, question: str | None = None) -> str:
        assert self._process.stdin
        assert self._process.stdout
        if question:
            print(question, file=self._process.stdin, flush=True)
        if not (line := self._process.stdout.readline()):
            raise BuildError(f"{self._process.args!r} ended early", "correct what it reports")
        return str(line)

    def finish(self) -> None:
        self._process.communicate()


def microseconds(python: str, folder: Path) -> dict[str, dict[str, float]]:
    """For each case and mode, the median."""
    samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with ExitStack() as stack:
        servers = []
        for name, copies in SERVERS.items():
            for copy, (mode, options) in product(range(copies), MODES.items()):
                output = f"--output={folder / f'{name}-{mode}-{copy}.json'}"
                prefix = [] if options is None else [sys.executable, "-m", "ptx_fuel", "exec", output, *options, "--"]
                servers.append(
                    (mode, Server(stack, [*prefix, python, str(PROGRAMS / name), "--serve"], _environment()))
                )
        # Nothing is timed until all have compiled.
        timers = defaultdict(list)
        for mode, server in servers:
            for case in json.loads(server.answer()):
                timers[case].append((mode, server))
        for case, _ in product(timers, range(ROUNDS)):
            for mode, server in timers[case]:
                samples[case][mode].append(float(server.answer(case)))
        for _, server in servers:
            server.finish()
    for path in folder.glob("*.py-*.json"):
        run = runfile.read(path)
        if not run.complete or any(each.name.startswith(("triton", "cupy")) for each in run.unmetered):
            raise BuildError(f"{path.name} was not metered whole, so its times mean nothing", "see its summary above")
    return {case: {mode: statistics.median(each) for mode, each in modes.items()} for case, modes in samples.items()}


def ratios(python: str, folder: Path) -> Iterator[Ratio]:
    times = microseconds(python, folder)
    steps = {title: times.pop(case) for case, title in STEPS.items()}
    for case, took in times.items():
        yield Ratio(f"{case} (--lines: {took['lines'] / took['plain']:.2f})", took["exec"], took["plain"], 1.2, "us")
    mean = {mode: statistics.geometric_mean(took[mode] for took in times.values()) for mode in MODES}
    yield Ratio(f"geometric mean of {len(times)}", mean["exec"], mean["plain"], 1.03, "us")
    yield Ratio("the same with --lines", mean["lines"], mean["plain"], 1.15, "us")
    for title, took in steps.items():
        yield Ratio(title, took["exec"], took["plain"], 1.03, "us")
        yield Ratio(f"{title}, with --lines", took["lines"], took["plain"], 2, "us")
    done = processes.run([python, PROGRAMS / "work_and_time.py"], step="timing a gather", env=_environment())
    for unit, (ordered, shuffled) in json.loads(done.stdout).items():
        yield Ratio("a gather: shuffled / in order", shuffled, ordered, None, unit)


def _environment() -> dict[str, str]:
    return dict(os.environ, PYTHONPATH=str(locations.PACKAGES))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="an interpreter that has PyTorch, Triton and CuPy")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="an empty folder for the runs' files")
    options = parser.parse_args()
    native.start_cuda()
    with tempfile.TemporaryDirectory() as scratch:
        measuring.report(list(ratios(options.python, options.keep or Path(scratch))))


if __name__ == "__main__":
    sys.exit(console.guard(main))
