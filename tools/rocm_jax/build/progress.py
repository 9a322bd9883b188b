"""Which of a plan's wheels exist already."""

import os
from typing import Dict, List, NamedTuple

from gpuforge.base import rebuilds
from gpuforge.errors import Problems
from rocm_jax import cache
from rocm_jax.build.plan import Artifact, Plan
from rocm_jax.wheel import wheelhouse
from rocm_jax.wheel.wheel_cache import WheelCache

KIND = "builds"


class Progress(NamedTuple):
    # Repaired and audited.
    finished: Dict[Artifact, str]
    # As build.py made them.
    compiled: Dict[Artifact, str]

    def to_compile(self, artifacts: List[Artifact]) -> List[Artifact]:
        return [artifact for artifact in artifacts if artifact not in self.finished and artifact not in self.compiled]


def wheel_cache(plan: Plan) -> WheelCache:
    return WheelCache(os.path.join(cache.place(KIND, plan.compile_key), "wheels"))


def of(plan: Plan) -> Progress:
    progress = Progress({}, {})
    if rebuilds.rebuilding():
        return progress
    published = Problems().attempt(wheelhouse.reusable, plan.wheelhouse) or {}  # preflight reports a bad receipt
    for artifact in plan.artifacts:
        finished = wheel_cache(plan).get(plan.finished_key(artifact)) or published.get(plan.finished_key(artifact))
        compiled = None if finished else wheel_cache(plan).get(plan.compiled_key(artifact))
        if finished:
            progress.finished[artifact] = finished
        elif compiled:
            progress.compiled[artifact] = compiled
    return progress
