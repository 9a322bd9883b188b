"""Everything that can be known to be wrong before the first step, reported at once."""

import os
from pathlib import Path

from gpuforge.base import locations, receipts
from gpuforge.errors import MissingError, UsageError
from rr_native.inputs import capture, checkout, dll
from rr_native.inputs.snapshot import Snapshot
from rr_native.model import manifest, spirv
from rr_native.request import FOR_GFX11, GFX11, FromCapture, FromDll, Request, Variant
from rr_native.stages import TRANSLATED_ENC0
from rr_native.steps import routes
from rr_native.steps.plan import Plan


def inspect(request: Request, snapshot: Snapshot, *, dry_run: bool) -> Plan:
    """The plan, if the build can go ahead."""
    source, problems = request.source, list[str]()
    if isinstance(source, FromDll):
        dll.refuse_other_files(source.dll)
        plan = routes.from_dll(source, Variant(source.preset, request.arithmetic, request.defines))
    else:
        plan, problems = _from_capture(request, source, snapshot)
    # What is in d4r/build/ is no part of a commit, and only a dump that has to run needs it.
    needed = {name for step in plan.steps for name in step.reads if name.startswith(("d4r/engine/", "d4r/kernels/"))}
    needed |= {dll.KNOWN_KERNELS} if isinstance(source, FromDll) and not source.any_kernels else set()
    of_checkout = checkout.problems(request, snapshot, needed, plan.variant.macros())
    problems += _output_problems(request, dry_run)
    if of_checkout or problems:
        route = "the DLL" if isinstance(source, FromDll) else "a capture"
        fixes = [f"to build from {route}, use d4r at commit {checkout.pinned_commit(request)}"] if of_checkout else []
        fixes += ["correct each of these, and run again"] if problems else []
        error = UsageError if problems else MissingError
        raise error(manifest.listing("cannot build", of_checkout + problems), "; ".join(fixes))
    if isinstance(source, FromDll):
        dll.refuse_unknown(source, snapshot)
    return plan


def _from_capture(request: Request, source: FromCapture, snapshot: Snapshot) -> tuple[Plan, list[str]]:
    # These decide which launches are used. Their state is taken before they are read, so a later edit is noticed.
    deciding = ["capture/replay/", "capture/dump/"]
    deciding += [f"capture/replay/{name}/manifest.txt" for name in snapshot.listing("capture/replay/")]
    deciding += [] if request.in_place else ["model/", f"model/{manifest.NAME}"]
    snapshot.states(deciding)

    problems = [] if source.frame >= 1 else [f"--frame {source.frame} does not exist: frames count from 1"]
    try:
        model = manifest.read(Path(source.model))
    except UsageError as error:
        model = manifest.parse("")._replace(problems=(f"{error.cause}; {error.fix}",))
    arithmetic = FOR_GFX11 if model.arithmetic == "gfx11" else request.arithmetic
    launches = capture.select(Path(source.capture), source.stages, source.frame, model.preset, problems)
    problems += [*model.problems, *(_model_problems(source, model, arithmetic.gfx11) if model.stages else [])]
    if arithmetic.gfx11 and (request.arithmetic.relaxed or request.arithmetic.mix):
        problems.append(f"{manifest.NAME} has `arithmetic gfx11`, which has neither --relaxed nor --mix")
    plan = routes.from_capture(source, Variant(model.preset or "E", arithmetic, request.defines), launches, snapshot)
    return plan._replace(also_read=plan.also_read + deciding), problems


def _model_problems(source: FromCapture, model: manifest.Manifest, gfx11: bool) -> list[str]:
    folder = Path(source.model)
    kept = model._replace(stages={stage: line for stage, line in model.stages.items() if stage not in source.stages})
    problems = manifest.file_problems(folder, kept)
    if "enc0" in source.stages and not (folder / TRANSLATED_ENC0).is_file():
        problems.append(f"{folder / TRANSLATED_ENC0} is missing; d4r's engine/compile_rr.py writes it")
    outside = [name for name in kept.files if name.startswith("/") or ".." in name.split("/")]
    problems += [f"{manifest.NAME} names {name}, outside the model's folder; link to it there" for name in outside]
    shaders = [folder / line.shader for line in kept.stages.values()] if gfx11 else []
    if fp8 := [path.name for path in shaders if not manifest.size_problem(path) and spirv.uses_fp8(path.read_bytes())]:
        fix = f"translate the model with {GFX11}=1, and build every stage"
        problems.append(f"gfx11 has no FP8, which {', '.join(fp8)} would still use; {fix}")
    return problems


def _output_problems(request: Request, dry_run: bool) -> list[str]:
    output, source, problems = Path(request.output), request.source, []
    if not request.in_place:
        held = {"checkout": request.d4r} | ({"model": source.model} if isinstance(source, FromCapture) else {})
        for what in (what for what, path in held.items() if Path(path).is_relative_to(output)):
            problems.append(f"the output {output} holds the {what}; name a folder of its own")
        if request.output.startswith("/proc/"):  # A name such as /dev/stdout leads here.
            problems.append("the output is a standard stream; name a folder")
        if not problems and (output / manifest.NAME).exists() and not receipts.inside(output).exists():
            problems.append(f"the model in {output} was not made by gpuforge; move it away, or name another output")
    written = [] if dry_run else [request.output, *([source.work] if isinstance(source, FromCapture) else [])]
    for place in dict.fromkeys(locations.nearest_existing(Path(path)) for path in written):
        if not (place.is_dir() and os.access(place, os.W_OK)):
            problems.append(f"{place} is read-only" if place.is_dir() else f"{place} is not a folder")
    return problems
