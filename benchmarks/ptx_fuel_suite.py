"""What metering costs a test suite of Triton kernels, on a GPU.

Run it in the suite's folder, with gpuforge installed and this checkout on PYTHONPATH. The arguments are pytest's.
"""

from __future__ import annotations

import os
import statistics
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
    modes = {
        "plain": pytest,
        "lines": [sys.executable, "-m", "ptx_fuel", "exec", "--lines", "--", *pytest],
        "fuel": [*pytest, f"--fuel-baseline={folder / 'baseline.json'}", "--fuel"],
    }

    def timed(mode: str, *more: str, cold: bool = False) -> float:
        names = ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "GPUFORGE_CACHE") if cold else ()
        caches = {name: str(folder / mode / name) for name in names}
        seconds = measuring.seconds(measuring.command(*modes[mode], *more, env=os.environ | caches))
        console.note(f"{' '.join([mode, *more])}: {seconds:.2f} s")  # The whole can take a quarter of an hour.
        return seconds

    # These two fill the usual caches.
    timed("fuel", "--fuel-update")
    timed("lines")
    rounds = [{mode: timed(mode) for mode in modes} for _ in range(ROUNDS)]
    warm = {mode: statistics.median(each[mode] for each in rounds) for mode in modes}
    # Where like runs differ by more than the cost that is allowed, a ratio within its target shows nothing.
    plain = [each["plain"] for each in rounds]
    yield Ratio("noise: the slowest plain run against the fastest", max(plain), min(plain), 1.10)
    yield Ratio("pytest --fuel, on warm caches", warm["fuel"], warm["plain"], 1.10)
    yield Ratio("exec --lines, on warm caches", warm["lines"], warm["plain"], 1.03)
    yield Ratio("exec --lines, on cold caches", timed("lines", cold=True), timed("plain", cold=True), 1.25)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        measuring.report(list(ratios(Path(scratch), sys.argv[1:])))


if __name__ == "__main__":
    sys.exit(console.guard(main))
