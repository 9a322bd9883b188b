"""A whole build: the checks, the steps, and publishing their result with a receipt."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gpuforge.base import digests, receipts
from gpuforge.errors import BuildError
from gpuforge.provision import toolchains
from rr_native import up_to_date
from rr_native.inputs import checkout, preflight
from rr_native.inputs.snapshot import NOT_A_FILE, Snapshot, State
from rr_native.model import check, contents, manifest, publishing
from rr_native.model.ownership import Written
from rr_native.request import DEFAULT_WORK, FromCapture, Request
from rr_native.steps import dependencies, routes
from rr_native.steps.commands import SCRIPTS_LOCK, SCRIPTS_PYTHON, Commands
from rr_native.steps.graph import Graph
from rr_native.steps.plan import Product


def build(request: Request, *, dry_run: bool = False, expect_pin: bool = True) -> list[dict[str, Any]]:
    snapshot = Snapshot(request)
    graph = Graph(preflight.inspect(request, snapshot, dry_run=dry_run), snapshot)
    Written.read(Path(request.output))  # A receipt that we cannot go on from is refused before the first step.
    if expect_pin:
        checkout.warn_unless_pinned(request)
    if dry_run:
        statuses = graph.predict()
    else:
        graph.run(Commands(request, snapshot), request.jobs)
        statuses = [(step, "ran" if step.title in graph.ran else "cached") for step in graph.steps()]
        if isinstance(request.source, FromCapture):
            _publish_capture(request, request.source, graph)
        else:
            _publish_dll(request, graph)
    return [up_to_date.outcome(step.title, status, snapshot.argv(step.command)) for step, status in statuses]


def _publish_dll(request: Request, graph: Graph) -> None:
    plan = graph.plan
    files = contents.from_dll(graph.path(routes.TRANSLATED), _read(graph, plan.native_files()), plan.variant)
    # d4r's builder of D3D12 shaders compiles the stages again from these.
    files |= {f"{DEFAULT_WORK}/{name}": data for name, data in _read(graph, plan.intermediate_files()).items()}
    # An .npz is compressed, and its bytes may differ with the machine's zlib, so it is only a byproduct.
    subjects = [name for name in files if not name.endswith(".npz")]
    publishing.export(Path(request.output), files, subjects, _receipt(request, graph, [], {}, {}))


def _publish_capture(request: Request, source: FromCapture, graph: Graph) -> None:
    model, output, snapshot, variant = Path(source.model), Path(request.output), graph.snapshot, graph.plan.variant
    native = _read(graph, graph.plan.native_files())
    intermediate = {name: graph.path(product) for name, product in graph.plan.intermediate_files().items()}
    work = publishing.copy_intermediate(intermediate, Path(source.work), Written.read(output))
    # What the result keeps of the model. It is the same in place, so a rebuild elsewhere finds the same inputs.
    live = manifest.read(model)
    finished = contents.native_manifest(live, native, variant)
    kept = snapshot.states(f"model/{name}" for name in finished.files if name not in native)
    kept[f"model/{manifest.NAME} with native stages"] = digests.of_bytes(finished.to_bytes())
    copied = [] if request.in_place else contents.to_copy(model, live)
    receipt = _receipt(request, graph, copied, kept, work)
    # `verify` checks the intermediate files too, where they are part of the output.
    if receipts.stays_inside(folder := receipts.relative(source.work, output)):
        receipt = receipt._replace(byproducts={f"{folder}/{name}": work[name] for name in intermediate})
    if request.in_place:
        publishing.update(model, native, variant, receipt)
        return
    files = {name: (model / name).read_bytes() for name in copied}
    if changed := [name for name in copied if not snapshot.is_unchanged(f"model/{name}")]:
        raise BuildError(f"{model / changed[0]} changed during the build", "run again")
    if not live.native_stages:  # `restore` goes back to this.
        files[manifest.TRANSLATED] = files[manifest.NAME]
    files |= {**native, manifest.NAME: finished.to_bytes()}
    publishing.export(output, files, [manifest.NAME, *finished.files], receipt)


def _receipt(
    request: Request, graph: Graph, copied: list[str], kept: Mapping[str, State], work: Mapping[str, str]
) -> receipts.Receipt:
    """The receipt, but for what publishing adds: the outputs, and what was written in the model."""
    snapshot, steps = graph.snapshot, graph.steps()
    read = {name for step in steps for name in (*step.reads, *graph.results[step.title].read)}
    watched = dependencies.summary({*read, *graph.plan.also_read, *(f"model/{name}" for name in copied)}, snapshot)
    states = {**snapshot.states(name for name in read if not name.endswith("/")), **kept}
    inputs = {name: state for name, state in states.items() if state and state != NOT_A_FILE}
    inputs |= {**toolchains.inputs(check.TOOLCHAIN), f"{SCRIPTS_LOCK} on CPython {SCRIPTS_PYTHON}": graph.interpreter}
    titles = [step.title for step in steps]
    details = {"copied": copied, "steps": titles, "watched": watched, "work": dict(sorted(work.items()))}
    key, commands = up_to_date.key(request.arguments(), snapshot, watched), [step.command for step in steps]
    return receipts.Receipt(up_to_date.TOOL, key, {}, request.arguments(), inputs, commands, details)


def _read(graph: Graph, products: Mapping[str, Product]) -> dict[str, bytes]:
    return {name: graph.path(product).read_bytes() for name, product in products.items()}
