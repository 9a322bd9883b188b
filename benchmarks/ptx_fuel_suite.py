"""What metering costs a test suite of Triton kernels, on a GPU.

Run it in the suite's folder, with gpuforge installed and this checkout on PYTHONPATH. The arguments are pytest's.
"""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import measuring
from benchmarks.measuring import Ratio
from gpuforge.base import console

ROUNDS = 5


def ratios(folder: Path, arguments: list[str]) -> Iterator[Ratio]:
    pytest = [sys.executable, "-m", "pytest", *arguments]
    fuel = [*pytest, f"--fuel-baseline={folder / 'baseline.json'}"]
    modes = {
        "plain": pytest,
        "lines": [sys.executable, "-m", "ptx_fuel", "exec", "--lines", "--", *pytest],
        "fuel": [*fuel, "--fuel"],
    }

    def caches(name: str) -> dict[str, str]:
        names = ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "GPUFORGE_CACHE")
        return os.environ | {variable: str(folder / name / variable) for variable in names}

    # The baseline is made first, since that run also writes the bytecode which all the others read.
    measuring.command(*fuel, "--fuel-update", env=caches("fuel"))()
    actions = {name: measuring.command(*argv, env=caches(name)) for name, argv in modes.items()}
    cold = measuring.medians({name: actions[name] for name in ("plain", "lines")}, 1)
    warm = measuring.medians(actions, ROUNDS)
    yield Ratio("exec --lines, on cold caches", cold["lines"], cold["plain"], 1.25)
    yield Ratio("exec --lines, on warm caches", warm["lines"], warm["plain"], 1.03)
    yield Ratio("pytest --fuel, on warm caches", warm["fuel"], warm["plain"], 1.10)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        measuring.report(list(ratios(Path(scratch), sys.argv[1:])))


if __name__ == "__main__":
    sys.exit(console.guard(main))
