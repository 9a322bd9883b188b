"""What hip-rebuild costs, against one bare compile and link of the same source."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import measuring
from benchmarks.measuring import Ratio
from gpuforge.base import console, processes
from gpuforge.store import cache
from hip_rebuild import build, cli, recipes, request, wheels
from hip_rebuild.backends import BACKENDS

ROUNDS = 7
MEMORY_LIMIT_MB = 150
_PEAK_MEMORY = """
import resource, sys
from hip_rebuild.cli import main
code = main()
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)
sys.exit(code)
"""


def cold_peak_memory(folder: Path) -> Ratio:
    """This also fills the empty cache. pip and the compiler are processes of their own, and are not counted."""
    command = [str(measuring.SCRIPTS / "python"), "-c", _PEAK_MEMORY, "--backend", "all"]
    done = processes.run(command, step="a build on an empty cache", cwd=folder)
    return Ratio("peak memory on an empty cache / the limit", float(done.stdout.split()[-1]), MEMORY_LIMIT_MB, 1, "MB")


def bare_build(name: str, folder: Path) -> Callable[[], object]:
    """The recipe's own commands, on sources and headers that are already in place."""
    [wanted] = request.resolve(cli.parser().parse_args(["--backend", name]))
    shutil.copytree(build.helper(wanted), folder)
    shutil.copytree(wheels.sources(wanted.backend, wanted.release, None) / wanted.backend.folder, folder / "triton")
    where = build.places(wanted.recipe.toolchains, folder / "triton")
    commands = [[recipes.expand(word, where) for word in command] for command in wanted.recipe.commands]
    return lambda: [measuring.command(*command, cwd=folder)() for command in commands]


def times(name: str, folder: Path) -> Iterator[Ratio]:
    tool = measuring.command(measuring.SCRIPTS / "hip-rebuild", "--backend", name, "--output", name, cwd=folder)

    def forget() -> None:
        """Only downloads and toolchains stay, so a first build also unpacks its wheel."""
        for made in (cache.slots() / "helpers", cache.slots() / "triton", folder / name):
            shutil.rmtree(made, ignore_errors=True)

    start_up = measuring.command(measuring.SCRIPTS / "python", "-c", "pass")
    actions = {"bare": bare_build(name, folder / f"bare-{name}"), "forget": forget, "first": tool, "rerun": tool}
    took = measuring.medians({**actions, "python": start_up}, ROUNDS)
    yield Ratio(f"{name}: first build / bare compile and link", took["first"], took["bare"], 3)
    yield Ratio(f"{name}: unchanged rerun / bare compile and link", took["rerun"], took["bare"], 1 / 5)
    yield Ratio(f"{name}: unchanged rerun / python -c pass", took["rerun"], took["python"], 6)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["GPUFORGE_CACHE"] = str(folder / "cache")
        memory = cold_peak_memory(folder)
        measuring.report([*(ratio for name in BACKENDS for ratio in times(name, folder)), memory])


if __name__ == "__main__":
    sys.exit(console.guard(main))
