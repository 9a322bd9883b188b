"""Which of a plan's wheels exist already, in the cache, in the wheelhouse, or where gpuforge 0.1.0 left them."""

import os
from typing import Dict, List, Optional

from gpuforge.base import digests, locations, receipts
from gpuforge.errors import Problems
from gpuforge.store import cache
from rocm_jax.build.plan import Artifact, Plan
from rocm_jax.inputs import bazel
from rocm_jax.wheel import repair_lock, wheelhouse

_VARIABLES_OF_0_1 = ("HIPCC_COMPILE_FLAGS_APPEND", "JAX_GIT_HASH", "ROCM_VERSION_EXTRA", "WHEEL_VERSION_SUFFIX")


class Progress:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        # The files of the wheels that are repaired and audited, and of those that are as build.py made them.
        self.finished: Dict[Artifact, str] = {}
        self.compiled: Dict[Artifact, str] = {}
        if receipts.rebuilding():
            return
        folder, old = plan.wheelhouse, _keyed_as_in_0_1(plan)
        # The wheelhouse outlives a container's cache. If its receipt is bad, the preflight says so.
        entries = Problems().attempt(wheelhouse.recorded, folder) or []
        published = {
            each.key: os.path.join(folder, each.name) for each in entries if wheelhouse.is_intact(folder, each)
        }
        for artifact in plan.artifacts:
            finished = _cached(plan.finished_key(artifact)) or published.get(plan.finished_key(artifact))
            compiled = None if finished else _cached(plan.compiled_key(artifact))
            if old and not finished and not compiled:
                finished = _left_by_0_1(old, old.finished_key(artifact), published)
                compiled = _left_by_0_1(old, old.compiled_key(artifact), published)
            if finished:
                self.finished[artifact] = finished
            elif compiled:
                self.compiled[artifact] = compiled

    def to_compile(self, python: str) -> List[Artifact]:
        return [each for each in self.plan.artifacts_of(python) if each not in {**self.finished, **self.compiled}]


def _cached(key: str) -> Optional[str]:
    folder = cache.find(repair_lock.CACHE_KIND, key)
    return str(next(folder.glob("*.whl"))) if folder else None


def _keyed_as_in_0_1(plan: Plan) -> Optional[Plan]:
    """The plan with the key that 0.1.0 gave it, unless Bazel has settings which that key knew nothing of."""
    settings = plan.settings
    if settings.deciding()["options"] or settings.repositories or set(settings.variables) - set(_VARIABLES_OF_0_1):
        return None
    inputs = {name: plan.inputs[name] for name in ("jax", "xla", "hipcc", plan.compiler.kind) if name in plan.inputs}
    variables = [os.environ.get(name) for name in _VARIABLES_OF_0_1]
    choices: List[object] = [plan.installation, plan.gpu_targets, bazel.deciding(plan.bazel_options), variables]
    if plan.tree.has_release_config or plan.version_suffix or plan.git_hash:
        choices.append([plan.compiler.kind, plan.version_suffix, plan.git_hash])
    return plan._replace(compile_key=digests.of_data([1, inputs, choices]))


def _left_by_0_1(plan: Plan, key: str, published: Dict[str, str]) -> Optional[str]:
    """Its keys did not cover the toolchain's files, so a wheel counts only if it is newer than all of them."""
    place = locations.cache() / "rocm_jax/v1/builds" / plan.compile_key[:24] / "wheels" / key[:24]
    intact = (str(path) for path in place.glob("*/*.whl") if digests.of_file(path) == path.parent.name)
    wheel = next(intact, published.get(key))
    changed_ns = max(each.changed_ns for each in plan.toolchain.values())
    return wheel if wheel and os.stat(wheel).st_mtime_ns >= changed_ns else None
