"""What metering costs a test suite of Triton kernels, on a GPU.

Run it in the suite's folder, with gpuforge installed and this checkout on PYTHONPATH. The arguments are pytest's.
"""

from __future__ import annotations

import statistics
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from benchmarks import measuring, time_slices
from benchmarks.measuring import Ratio
from gpuforge.base import console

ROUNDS = 3


def ratios(folder: Path, arguments: list[str]) -> Iterator[Ratio]:
    pytest = [sys.executable, "-m", "pytest", *arguments]
    modes = {
        "plain": pytest,
        "lines": [sys.executable, "-m", "ptx_fuel", "exec", "--lines", "--", *pytest],
        "fuel": [*pytest, f"--fuel-baseline={folder / 'baseline.json'}", "--fuel"],
        "control": pytest,
    }

    def timed(commands: Mapping[str, list[str]]) -> dict[str, float]:
        seconds = time_slices.seconds(commands)
        console.note(", ".join(f"{name} {each:.2f} s" for name, each in seconds.items()))  # The whole takes minutes.
        return seconds

    def on_cold_caches(mode: str) -> list[str]:
        names = ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "GPUFORGE_CACHE")
        return ["env", *(f"{name}={folder / mode / name}" for name in names), *modes[mode]]

    # These two fill the usual caches.
    measuring.command(*modes["fuel"], "--fuel-update")()
    measuring.command(*modes["lines"])()
    rounds = [timed(modes) for _ in range(ROUNDS)]
    warm = {mode: statistics.mean(each[mode] for each in rounds) for mode in modes}
    cold = timed({mode: on_cold_caches(mode) for mode in ("plain", "lines")})
    # Where like runs differ by as much as the cost that is allowed, a ratio within its target shows nothing.
    like = warm["plain"], warm["control"]
    yield Ratio("noise: the slower of two plain runs against the faster", max(like), min(like), 1.02)
    yield Ratio("pytest --fuel, on warm caches", warm["fuel"], warm["plain"], 1.10)
    yield Ratio("exec --lines, on warm caches", warm["lines"], warm["plain"], 1.03)
    yield Ratio("exec --lines, on cold caches", cold["lines"], cold["plain"], 1.25)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        measuring.report(list(ratios(Path(scratch), sys.argv[1:])))


if __name__ == "__main__":
    sys.exit(console.guard(main))
