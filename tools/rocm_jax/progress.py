"""Which of a plan's wheels exist already."""

import os
from typing import Dict, List, NamedTuple

from rocm_jax import cache, wheelhouse
from rocm_jax.errors import Problems
from rocm_jax.plan import Plan, Slot
from rocm_jax.shelf import Shelf

KIND = "builds"


class Progress(NamedTuple):
    # Repaired and audited.
    finished: Dict[Slot, str]
    # As build.py made them.
    compiled: Dict[Slot, str]

    def to_compile(self, slots: List[Slot]) -> List[Slot]:
        return [slot for slot in slots if slot not in self.finished and slot not in self.compiled]


def shelf(plan: Plan) -> Shelf:
    return Shelf(os.path.join(cache.place(KIND, plan.compile_key), "wheels"))


def of(plan: Plan) -> Progress:
    progress = Progress({}, {})
    if cache.rebuilding():
        return progress
    published = Problems().attempt(wheelhouse.reusable, plan.wheelhouse) or {}  # preflight reports a bad receipt
    for slot in plan.slots:
        finished = shelf(plan).get(plan.finished_key(slot)) or published.get(plan.finished_key(slot))
        compiled = None if finished else shelf(plan).get(plan.compiled_key(slot))
        if finished:
            progress.finished[slot] = finished
        elif compiled:
            progress.compiled[slot] = compiled
    return progress
