"""What the hook costs against gcc, and what a helper's build costs against one bare compile and link."""

from __future__ import annotations

import json
import os
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import measuring
from benchmarks.measuring import Ratio
from gpuforge.base import console, processes
from gpuforge.store import cache
from hip_rebuild import cli
from hip_rebuild.backends import BACKENDS
from hip_rebuild.helper import build, recipes, request, wheels
from hip_rebuild_support import machines

ROUNDS = 5
HOOK_LIMIT_MB = 300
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
    where = build.places(wanted.recipe, folder / "triton")
    commands = [[recipes.expand(argument, where) for argument in command] for command in wanted.recipe.commands]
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


def hook(folder: Path) -> Iterator[Ratio]:
    """Two copies of one Linux Python with a real Triton: one has the hook, and the other has gcc and the headers."""
    for python, triton in (("3.12", "3.6.0"), ("3.14", "3.9.0")):
        hooked, stock = (machines.Linux(folder / triton / name, python).add_triton(triton) for name in ("hook", "gcc"))
        size = json.loads(hooked.install("--json").stdout)["hook"]["bytes"]
        gcc = {"CC": "gcc", "PATH": os.environ["PATH"], "CPATH": str(hooked.hook / "python" / python)}
        launches: dict[str, Callable[[], object]] = {
            "hook": partial(first_launch, hooked, {}),
            "gcc": partial(first_launch, stock, gcc),
        }
        measuring.medians(launches, 1)  # This writes Triton's bytecode.
        took = measuring.medians(launches, 11)
        yield Ratio(f"Triton {triton}: first launch with the hook / with gcc", took["hook"], took["gcc"], 1)

    starts = {name: measuring.command(each.python, "-c", "pass") for name, each in (("hook", hooked), ("no", stock))}
    took = measuring.medians(starts, 200)
    yield Ratio("the hook's share of python -c pass / the limit", (took["hook"] - took["no"]) * 1e3, 2, 1, "ms")
    yield Ratio("the hook's size on Linux / the limit", size / 1e6, HOOK_LIMIT_MB, 1, "MB")


def compiled_functions(folder: Path) -> Iterator[Ratio]:
    """The tests' functions of CPU tensors, on one PyTorch: with the hook's compiler, and with g++ left in charge."""
    machine = machines.LinuxWithTorch(folder)
    machine.install()
    gcc = {"CXX": "g++", "PATH": os.environ["PATH"], "CPATH": str(machine.hook / "python" / machine.version)}
    # conda-forge keeps Sleef apart from PyTorch. Without this, g++ would fail Inductor's probe and use no vectors.
    gcc["LD_PRELOAD"] = str(machine.prefix / "lib/libsleef.so")
    vectors = machine.compile_functions("pointwise", env=gcc)["vectors"]  # This also writes PyTorch's bytecode.
    assert vectors.startswith("avx")
    reports: dict[str, list[Any]] = {"hook": [], "g++": []}
    for _ in range(2):
        for name, variables in (("hook", {}), ("g++", gcc)):
            with tempfile.TemporaryDirectory(dir=folder) as empty_cache:
                report = machine.compile_functions(env={**variables, "TMPDIR": empty_cache, "REPEATS": "300"})
            assert (report["compiler"] == "g++") == (name == "g++") and report["vectors"] == vectors
            reports[name].append(report["functions"])

    def least(name: str, call: str) -> list[float]:
        return [min(each[function][call] for each in reports[name]) for function in reports[name][0]]

    yield Ratio("torch.compile: first calls / with g++", sum(least("hook", "first")), sum(least("g++", "first")), 0.9)
    for function, *seconds in zip(reports["hook"][0], least("hook", "later"), least("g++", "later"), strict=True):
        yield Ratio(f"  {function}", seconds[0] * 1e3, seconds[1] * 1e3, None, "ms")
    hooked, stock = (statistics.geometric_mean(least(name, "later")) * 1e3 for name in reports)
    yield Ratio("torch.compile: compiled code, geometric mean / with g++", hooked, stock, 1.05, "ms")


def first_launch(machine: Any, variables: Mapping[str, str]) -> None:
    """A whole process on an empty Triton cache: it imports Triton, compiles one kernel and launches it."""
    machines.assert_launched(machine.launch(env=variables))


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        ratios = [*compiled_functions(folder / "torch"), *hook(folder)]
        os.environ["GPUFORGE_CACHE"] = str(folder / "cache")
        memory = cold_peak_memory(folder)
        measuring.report([*ratios, *(ratio for name in BACKENDS for ratio in times(name, folder)), memory])


if __name__ == "__main__":
    sys.exit(console.guard(main))
