"""Taking each stage through its steps: from the cache where it can be, and side by side where it cannot."""

import json
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import NamedTuple

from gpuforge.base import console, digests
from gpuforge.store import cache, publish
from rr_native.commands import INCLUDED, Commands
from rr_native.manifest import native_files
from rr_native.plan import Plan, Stage, Step
from rr_native.request import Request

# Change it when the same command on the same files is to give another result.
_RECIPE = 1


class Built(NamedTuple):
    # The content of each native shader and weights file, by its name in the model.
    files: Mapping[str, bytes]
    ran: list[Step]


class _Abandoned(Exception):
    """Another stage has failed."""


def run(plan: Plan, request: Request, commands: Commands) -> Built:
    """After a failure no step starts. Those under way finish, since the next build can use them."""
    cores, gpu = threading.Semaphore(request.jobs), threading.Semaphore(1)
    failures: list[BaseException] = []
    files: dict[str, bytes] = {}
    ran: list[Step] = []
    # The pool loses track of a thread if Ctrl-C comes while it starts, so none may have begun a step by then.
    all_started = threading.Event()

    def obtain(step: Step, made: Mapping[str, Path]) -> Path | None:
        def make(folder: Path) -> None:
            with gpu if step.action == "dump" else cores:
                if failures:
                    raise _Abandoned
                console.note(step.title)
                try:
                    commands.run(step, {name: made[name] for name in step.takes}, folder)
                except BaseException as failure:
                    failures.append(failure)  # before the next step is let in
                    raise
                ran.append(step)

        folder = _find(plan, step, made, lambda kind, key: cache.result(kind, key, make))
        assert folder
        for name in set(step.makes) - set(native_files(step.stage)):
            _show(folder / name, request.work / step.stage / name)
        return folder

    def build(stage: Stage) -> None:
        all_started.wait()
        try:
            files.update(_products(stage, _walk(stage, obtain)))
        except BaseException as failure:
            failures.append(failure)

    # A stage's thread mostly waits for its turn, so every stage has one.
    with console.progress(f"building {len(plan.stages)} stage(s)"), ThreadPoolExecutor(len(plan.stages)) as pool:
        try:
            stages = [pool.submit(build, stage) for stage in plan.stages]
            all_started.set()
            wait(stages)
        except BaseException as failure:
            failures.append(failure)
            all_started.set()
    if failures:
        raise failures[0]
    return Built(files, ran)


def predict(plan: Plan) -> list[str]:
    """For each step of the plan: `cached`, `run`, or `maybe` if that depends on what an earlier step will make."""
    verdicts: list[str] = []

    def look(step: Step, made: Mapping[str, Path]) -> Path | None:
        ready = all(name in made for name in step.takes)
        try:
            folder = _find(plan, step, made, cache.peek) if ready else None
        except FileNotFoundError:  # a damaged entry, which the build would make again
            ready, folder = False, None
        verdicts.append("cached" if folder else "run" if ready else "maybe")
        return folder

    for stage in plan.stages:
        _walk(stage, look)
    return verdicts


def _walk(stage: Stage, visit: Callable[[Step, Mapping[str, Path]], Path | None]) -> dict[str, Path]:
    made: dict[str, Path] = {}
    for step in stage.steps:
        if folder := visit(step, made):
            made |= {name: folder / name for name in step.makes}
    return made


def _find(plan: Plan, step: Step, made: Mapping[str, Path], fetch: Callable[[str, object], Path | None]) -> Path | None:
    """The step's cache entry. It is keyed on the content of what it takes, so a change that has no effect stops here.

    What a shader includes is known only once it is compiled. Its entry lists those files' hashes; if they are not
    today's, today's extend the key, which leads to the entry that was or will be compiled from them.
    """
    key = [_RECIPE, plan.key(step), [digests.of_file(made[name]) for name in step.takes]]
    while (folder := fetch(f"rr-{step.action}", key)) and step.action == "compile":
        then = json.loads((folder / INCLUDED).read_bytes())
        now = {name: plan.hashes.get(name) for name in then}
        if now == then:
            break
        key.append(now)
    return folder


def _products(stage: Stage, made: Mapping[str, Path]) -> dict[str, bytes]:
    shader, weights = native_files(stage.name)
    prefix = b""
    if stage.prefix:
        image, padded_size = stage.prefix
        prefix = image.read_bytes().ljust(padded_size, b"\0")
    return {shader: made[shader].read_bytes(), weights: prefix + made[stage.packed].read_bytes()}


def _show(file: Path, copy: Path) -> None:
    """Leave an intermediate file where the user can read it, or hand it to d4r's own checking scripts."""
    if not copy.is_file() or digests.of_file(copy) != digests.of_file(file):
        with publish.claim(copy):
            publish.write(copy, file.read_bytes(), durable=False)
