"""Carrying out a plan. Each wheel is shelved as soon as it is compiled, and again once it is repaired and audited."""

import glob
import os
import shutil
from typing import Dict, List, NamedTuple

from rocm_jax import audit, build_py, console, files, progress, repair, sources, wheels
from rocm_jax.errors import BuildError, MismatchError, Problems
from rocm_jax.interpreters import Interpreter
from rocm_jax.plan import PURE_COMMAND, Plan, Slot
from rocm_jax.shelf import Shelf
from rocm_jax.toolbox import Toolbox
from rocm_jax.wheel_names import PURE


class _Run(NamedTuple):
    plan: Plan
    tools: Toolbox
    workspace: str
    shelf: Shelf

    def place(self, name: str) -> str:
        return os.path.join(self.workspace, name)


def run(plan: Plan, pythons: Dict[str, Interpreter], tools: Toolbox, workspace: str) -> Dict[Slot, wheels.Wheel]:
    """Every wheel of the plan, audited. The caller holds the lock of the workspace."""
    this = _Run(plan, tools, workspace, progress.shelf(plan))
    for python in plan.pythons:
        _shelve_output(this, python)  # what a failed or killed run completed
    done = progress.of(plan)
    done.finished.update({slot: _secured(this, slot, path) for slot, path in done.finished.items()})
    # The pure wheel takes seconds, so whatever is wrong with it is heard of before the hours that the others take.
    result = {Slot(PURE): _reused(done.finished[Slot(PURE)]) if Slot(PURE) in done.finished else _pure(this)}
    for python in plan.pythons:
        missing = done.to_compile(plan.slots_of(python))
        if missing:
            done.compiled.update(_compile(this, pythons[python], missing))
        problems = Problems()
        slots = plan.slots_of(python)
        new = {slot: problems.attempt(_audited, this, done.compiled[slot]) for slot in slots if slot in done.compiled}
        problems.raise_if_any()
        for slot in slots:
            wheel = new.get(slot)
            result[slot] = _repaired(this, slot, wheel) if wheel else _reused(done.finished[slot])
    return result


def _secured(this: _Run, slot: Slot, path: str) -> str:
    """A wheel that is only in the wheelhouse is copied, since another run may replace it there in the hours to come."""
    if os.path.dirname(path) != this.plan.wheelhouse:
        return path
    with files.scratch(this.place("scratch")) as scratch:
        return this.shelf.put(this.plan.finished_key(slot), shutil.copy(path, scratch))


def _reused(path: str) -> wheels.Wheel:
    console.note(f"reusing {os.path.basename(path)}")
    return wheels.read(path)


def _pure(this: _Run) -> wheels.Wheel:
    """Built in a copy, so that setuptools leaves nothing in the tree, and the user's own dist/ is never in the way."""
    console.note("building the jax wheel")
    with files.scratch(this.place("scratch")) as scratch:
        tree = os.path.join(scratch, "jax")
        sources.copy(this.plan.sources, tree)
        _check_unchanged(this.plan)
        this.tools.run(PURE_COMMAND, "building the jax wheel", scratch, cwd=tree)
        (path,) = glob.glob(os.path.join(glob.escape(tree), "dist", "*.whl"))
        return _shelve_finished(this, Slot(PURE), wheels.read(path))


def _compile(this: _Run, python: Interpreter, slots: List[Slot]) -> Dict[Slot, str]:
    console.note(f"building {', '.join(slot.role for slot in slots)} for Python {python.version}")
    output = _output(this, python.version)
    try:
        with files.scratch(this.place("scratch")) as scratch, open(this.place("build.log"), "ab") as log:
            build_py.build(this.plan, python, slots, output, scratch, log)
    finally:
        try:
            _check_unchanged(this.plan)
        except BuildError:
            files.discard(output)
            raise
    compiled = _shelve_output(this, python.version)
    for slot in slots:
        if slot not in compiled:
            raise BuildError(f"the build made a damaged wheel of {slot}", "run again: the other wheels are kept")
    return compiled


def _output(this: _Run, python: str) -> str:
    return this.place(f"output-{python}")


def _shelve_output(this: _Run, python: str) -> Dict[Slot, str]:
    """Keep the whole wheels in build.py's output folder, and remove the folder."""
    shelved = {}
    for slot in this.plan.slots_of(python):
        path = build_py.find(this.plan, slot, _output(this, python))
        if path and wheels.is_whole(path):
            shelved[slot] = this.shelf.put(this.plan.compiled_key(slot), path)
    files.discard(_output(this, python))
    return shelved


def _audited(this: _Run, compiled: str) -> wheels.Wheel:
    try:
        wheel = wheels.read(compiled)
        audit.check_targets(wheel, this.plan.gpu_targets)
        return wheel
    except (MismatchError, wheels.DamagedWheel, wheels.UnreadableCode) as failure:
        # The cure may lie outside the key, as in ~/.bazelrc, so the next run has to compile this wheel again.
        rejected = this.place(os.path.basename(compiled))
        os.replace(compiled, rejected)
        kind = MismatchError if isinstance(failure, MismatchError) else BuildError
        raise kind(f"{failure.cause}\nthe rejected wheel is {rejected}", failure.fix) from None


def _repaired(this: _Run, slot: Slot, wheel: wheels.Wheel) -> wheels.Wheel:
    console.note(f"repairing {os.path.basename(wheel.path)}")
    with files.scratch(this.place("scratch")) as scratch:
        return _shelve_finished(this, slot, repair.repaired(wheel, this.plan.platform, this.tools, scratch))


def _shelve_finished(this: _Run, slot: Slot, wheel: wheels.Wheel) -> wheels.Wheel:
    audit.check_tags(wheel)
    return wheel._replace(path=this.shelf.put(this.plan.finished_key(slot), wheel.path))


def _check_unchanged(plan: Plan) -> None:
    for tree in filter(None, (plan.sources, plan.xla)):
        changed = sources.changed_since(tree)
        if changed:
            raise BuildError(
                f"{changed} changed during the build, so no receipt could say what the wheels were made from",
                "run again: Bazel redoes only what the change affects. If it is a log of yours, name it *.log",
            )
