"""A whole build. Up to the look at the receipt it starts no program and imports nothing heavy."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from gpuforge.base import digests, receipts
from gpuforge.provision import toolchains
from rr_native import manifest, plan, preflight
from rr_native.checkout import Checkout
from rr_native.manifest import Manifest
from rr_native.request import Request


class Outcome(NamedTuple):
    step: plan.Step
    # After a build: `ran` or `cached`. In a dry run: `run`, `maybe` or `cached`.
    status: str


def build(request: Request, *, dry_run: bool = False, expect_pin: bool = True) -> list[Outcome]:
    checkout = Checkout(request.d4r)
    planned = plan.make(request, checkout, preflight.inspect(request, checkout))
    copied = {} if request.in_place else _hashes(request.model, manifest.contents(request.model))
    steps = [planned.key(step) for step in planned.steps]
    key = digests.of_data([digests.of_package(__file__), request.arguments(), steps, planned.hashes, copied])
    tidy = request.work.is_dir() and not (request.output / manifest.INCOMING).exists()
    if receipts.current(receipts.inside(request.output), key) and tidy:
        return [Outcome(step, "cached") for step in planned.steps]

    from rr_native import graph, model
    from rr_native.commands import Commands

    if expect_pin:
        checkout.warn_unless_pinned()
    if dry_run:
        return list(map(Outcome, planned.steps, graph.predict(planned)))
    preflight.demand_access(request)

    def receipt(folder: Path, published: Manifest) -> bytes:
        return receipts.Receipt(
            tool="rr_native",
            key=key,
            outputs=_hashes(folder, [manifest.NAME, *published.files]),
            arguments=request.arguments(),
            inputs={
                **planned.hashes,
                **{f"model/{name}": digest for name, digest in copied.items()},
                **toolchains.inputs(plan.TOOLCHAIN),
                f"{plan.SCRIPTS_LOCK} on CPython {plan.SCRIPTS_PYTHON}": planned.interpreter,
            },
            commands=[step.portable_command for step in planned.steps],
            details={"copied": list(copied)},
        ).to_bytes()

    built = graph.run(planned, request, Commands(request, checkout, planned.hashes))
    if request.in_place:
        model.update(request.model, built.files, receipt, request.jobs)
    else:
        model.export(request.model, request.output, built.files, receipt, request.jobs)
    return [Outcome(step, "ran" if step in built.ran else "cached") for step in planned.steps]


def _hashes(folder: Path, names: Sequence[str]) -> Mapping[str, str]:
    return {name: digests.of_file(folder / name) for name in names}
