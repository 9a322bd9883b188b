"""What a toolchain costs from an empty cache: downloading, unpacking and sealing it.

The downloads come from the user's own mirrors, so their figures depend on that line.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from functools import partial

from benchmarks.measuring import Ratio, medians, report, seconds
from gpuforge.provision import downloads, toolchains
from gpuforge.store import integrity

# One of wheels, and one of conda packages.
TOOLCHAINS = ("nvcc", "python-3.12")
ROUNDS = 3


def main() -> None:
    report([ratio for name in TOOLCHAINS for ratio in _measure(name)])


def _measure(name: str) -> list[Ratio]:
    packages = toolchains.packages(name)
    times = medians(
        {
            "together": partial(_in_an_empty_cache, lambda: downloads.fetch_all(packages)),
            "in turn": partial(_in_an_empty_cache, lambda: list(map(downloads.fetch, packages))),
        },
        ROUNDS,
    )

    def install() -> None:
        downloads.fetch_all(packages)
        times["install"] = seconds(lambda: toolchains.ensure(name))
        folder = toolchains.ensure(name)
        times["seal"] = seconds(lambda: integrity.make(folder))
        times["reuse"] = seconds(lambda: toolchains.ensure(name))

    _in_an_empty_cache(install)
    return [
        Ratio(f"{name}: downloads together, to one at a time", times["together"], times["in turn"]),
        Ratio(f"{name}: sealing, to unpacking and sealing", times["seal"], times["install"], 0.5),
        Ratio(f"{name}: reusing, to unpacking and sealing", times["reuse"], times["install"], 0.05),
    ]


def _in_an_empty_cache(action: Callable[[], object]) -> None:
    with tempfile.TemporaryDirectory() as os.environ["GPUFORGE_CACHE"]:
        action()


if __name__ == "__main__":
    main()
