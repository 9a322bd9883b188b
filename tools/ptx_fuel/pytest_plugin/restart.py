"""Starting a session afresh when a kernel that has no meter hangs. Only the end of its process stops such a kernel.

The collector executes this file in place of that process, so it imports only the standard library.
"""

from __future__ import annotations

import json
import os
import sys
import tempfile

_HUNG = "PTX_FUEL_HUNG_TESTS"
_MOST_RESTARTS = 10


def hung_tests() -> dict[str, str]:
    """The kernel that hung in each of the earlier starts, by what pytest had put in PYTEST_CURRENT_TEST."""
    return dict(json.loads(os.environ.get(_HUNG, "{}")))


def command() -> list[str]:
    """Call this while the output is not captured, and before the recorder changes the environment."""
    # xdist's worker, or a program that calls `pytest.main`, must not be run again.
    is_pytest = sys.argv[0].endswith(("pytest", "py.test", "pytest/__main__.py"))
    argv = [sys.executable, *sys.orig_argv[1:]] if is_pytest else []
    with tempfile.TemporaryFile() as state:
        kept = [os.dup(each) for each in (state.fileno(), 1, 2)]
    os.pwrite(kept[0], json.dumps([argv, os.getcwd(), dict(os.environ), hung_tests()]).encode(), 0)
    for descriptor in kept:
        os.set_inheritable(descriptor, True)
    return [sys.executable, "-I", __file__, *map(str, kept)]


def _main(state: int, stdout: int, stderr: int) -> None:
    with open(state) as file:
        argv, folder, environment, hung = json.load(file)
    os.dup2(stdout, 1)
    os.dup2(stderr, 2)
    kernel, test = os.environ["PTX_FUEL_HUNG"], os.environ.get("PYTEST_CURRENT_TEST")
    cause = f"\nptx-fuel: {kernel} is past its time limit and cannot be stopped"
    if not (argv and test) or len(hung) == _MOST_RESTARTS:
        sys.exit(f"{cause}, so the process ends")
    print(f"{cause}, so pytest starts again, and fails {test} without running it", file=sys.stderr, flush=True)
    os.chdir(folder)
    os.execve(argv[0], argv, environment | {_HUNG: json.dumps(hung | {test: kernel})})


if __name__ == "__main__":
    _main(*map(int, sys.argv[1:]))
