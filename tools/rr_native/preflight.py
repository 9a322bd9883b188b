"""Everything that can be known to be wrong before the first dump, reported at once."""

import os

from gpuforge.base import locations
from gpuforge.errors import MissingError, UsageError
from rr_native import capture, loader, manifest, plan
from rr_native.checkout import Checkout
from rr_native.request import Request

_FIX = "correct each of these, and run again"


def inspect(request: Request, checkout: Checkout) -> dict[str, capture.Launch]:
    """Each stage's launch, if the build can go ahead."""
    problems = [] if request.frame >= 1 else [f"--frame {request.frame} does not exist: frames count from 1"]
    launches = capture.select(request.capture, request.stages, request.frame, problems)
    problems += _model_problems(request)
    if not request.in_place and request.model.is_relative_to(request.output):
        problems.append(f"--output {request.output} holds the model; name a folder of its own")
    missing = _checkout_problems(request, checkout)
    if missing or problems:
        error = UsageError if problems else MissingError
        raise error(loader.listing("cannot build", missing + problems + _access_problems(request)), _FIX)
    return launches


def demand_access(request: Request) -> None:
    """Apart from `inspect`, since a model that is up to date may well be read-only."""
    if problems := _access_problems(request):
        raise UsageError(loader.listing("cannot build", problems), _FIX)


def _checkout_problems(request: Request, checkout: Checkout) -> list[str]:
    if not checkout.files:
        return [f"{checkout.root} is not a checkout of d4r (it has no engine/rr/); name one with --d4r-dir or $D4R_DIR"]
    needed = {name for stage in request.stages for name in plan.sources_of(stage)}
    return [f"{checkout.sources / name} is missing" for name in sorted(needed - checkout.files.keys())]


def _model_problems(request: Request) -> list[str]:
    try:
        current = manifest.read(request.model)
    except UsageError as error:
        return [f"{error.cause}; {error.fix}"]
    problems = list(current.problems)
    if current.preset == "4":
        problems.append(f"{manifest.NAME} has preset 4 (D), and this build is for preset 5 (E) only")
    if current.arithmetic == "gfx11":
        problems.append(f"{manifest.NAME} has `arithmetic gfx11`, whose GPUs cannot run this build's FP8 shaders")
    if "enc0" in request.stages and not (request.model / plan.TRANSLATED_ENC0).is_file():
        problems.append(f"{request.model / plan.TRANSLATED_ENC0} is missing; d4r's engine/compile_rr.py writes it")
    if current.stages:
        kept = current.without(request.stages)
        problems += loader.file_problems(request.model, kept)
        outside = [name for name in kept.files if name.startswith("/") or ".." in name.split("/")]
        problems += [f"{manifest.NAME} names {name}, outside the model's folder; link to it there" for name in outside]
    return problems


def _access_problems(request: Request) -> list[str]:
    return [
        f"{place} is read-only" if place.is_dir() else f"{place} is not a folder"
        for place in dict.fromkeys(map(locations.nearest_existing, (request.output, request.work)))
        if not (place.is_dir() and os.access(place, os.W_OK))
    ]
