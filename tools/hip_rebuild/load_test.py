"""--load-test: the helper, in the real Triton of its wheel, on Windows CPython, against a stand-in driver."""

from __future__ import annotations

import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpuforge.base import console, digests, files
from gpuforge.errors import BuildError
from gpuforge.provision import toolchains
from gpuforge.store import cache
from hip_rebuild.backends import DRIVER_DLLS
from hip_rebuild.helper import build, recipes, wheels
from hip_rebuild.helper.request import Request
from hip_rebuild.target import wine
from hip_rebuild.target.interpreter import Interpreter
from hip_rebuild.target.scripts import load_cases

_EXAMPLE = Path(__file__).with_name("example")
_EXPORT_ALL = "-export-all-symbols"  # The vendors' headers declare their functions without dllexport.
_STANDIN = {
    "cuda": recipes.dll("standin_cuda.c", "nvcuda.dll", libraries=[_EXPORT_ALL]),
    "hip": [
        *recipes.dll("standin_neighbour.c", "standin_neighbour.dll", libraries=[_EXPORT_ALL]),
        *recipes.dll("standin_hip.c", "amdhip64.dll", libraries=[_EXPORT_ALL, "standin_neighbour.lib"]),
    ],
}
# With this compiler, a Triton that passed over the helper could not make its own. Triton writes the runtime's path
# into a file, in an encoding that must be able to spell it.
_VARIABLES = {"CC": "no-such-compiler", "PYTHONUTF8": "1", "PYTHONFAULTHANDLER": "1", "TRITON_CACHE_DIR": "cache"}


def run(request: Request, helper: Path) -> list[str]:
    """The cases that `helper` passed. If it fails one, that is an error."""
    python = toolchains.ensure(f"windows-python-{request.python}") / "python.exe"
    triton = wheels.importable(request.release, request.wheel_file)
    paths = {"helper": wine.windows_path(helper), "standin": wine.windows_path(standin(request))}
    cases = list(load_cases.CASES[request.backend.name])
    if wine.NATIVE and Path(os.environ["SYSTEMROOT"], "System32", "nvcuda.dll").exists():
        cases = [case for case in cases if case != load_cases.NO_DRIVER]

    def failure_of(case: str) -> str | None:
        """A helper binds to its driver once, so each case gets a process of its own."""
        job = {**paths, "backend": request.backend.name, "case": case}
        try:
            target.ask("load_cases", job, f"the case of {case}", cwd=Path(tempfile.mkdtemp(dir=scratch)))
        except BuildError as error:
            return error.cause
        return None

    # Wine needs 700 MB, so it works in the cache, under a lock that lets the next test clear up after a killed one.
    # That one's programs may still be running, so each test has a folder of its own.
    with cache.workspace("load-tests", None) as workspace:
        files.discard(workspace / "scratch")
        with (
            files.scratch(str(workspace / "scratch" / os.urandom(4).hex())) as scratch,
            console.progress(f"load-testing {request.title}"),
            wine.pristine(Path(scratch)) as environment,
            ThreadPoolExecutor() as pool,
        ):
            target = Interpreter(python, environment | _VARIABLES | {"PYTHONPATH": wine.windows_path(triton)})
            failures = list(pool.map(failure_of, cases))
    for case, failure in zip(cases, failures, strict=True):
        console.note(f"  {'FAILED' if failure else 'passed'}: {case}")
    if any(failures):
        cause = "\n".join([f"{helper} failed its load test", *filter(None, failures)])
        raise BuildError(cause, "do not ship this helper")
    return cases


def standin(request: Request) -> Path:
    """A stand-in for the backend's driver DLL, in a folder with what it needs."""
    backend = request.backend
    recipe = recipes.Recipe(_STANDIN[backend.name], recipes.TOOLCHAINS, {})

    def make(folder: Path) -> None:
        triton = wheels.sources(backend, request.release, request.wheel_file) / backend.folder
        shutil.copytree(_EXAMPLE, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
        build.run(recipe, build.places(recipe, triton), folder, "building a stand-in driver")

    tools = list(map(toolchains.identity, recipe.toolchains.values()))
    key = [backend.name, request.release.headers, digests.of_package(__file__), tools]
    return cache.entry("stand-ins", key, make) / DRIVER_DLLS[backend]
