"""gpuforge's tasks, and those for work on its source. Any `@task` that is added here is listed and chains with them."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).with_name("tools")))

from gpuforge.automation.command_task import command_task
from gpuforge.automation.runner import Command, nox_on_source
from gpuforge.tasks import *  # noqa: F403


@command_task(valued=["-k", "-m", "-p"])
def test(argv: list[str]) -> Command:
    """Run the quick tests, or with --slow the rest: `test [SUITE ...] [--slow] [PYTEST OPTION ...]`."""
    count = next((position for position, argument in enumerate(argv) if argument.startswith("-")), len(argv))
    return nox_on_source([f"test({suite})" for suite in argv[:count]] or ["test"], argv[count:])


@command_task()
def lint(argv: list[str]) -> Command:
    """Check the style of all code with ruff."""
    return nox_on_source(["lint"], argv)


@command_task()
def typecheck(argv: list[str]) -> Command:
    """Check the source with strict mypy."""
    return nox_on_source(["typecheck"], argv)


@command_task()
def format_(argv: list[str]) -> Command:
    """Format the code, or only the paths given."""
    return nox_on_source(["format"], argv)


@command_task()
def benchmark(argv: list[str]) -> Command:
    """Run a module of benchmarks/: `benchmark NAME [OPTION ...]`."""
    return nox_on_source(["benchmark"], argv)
