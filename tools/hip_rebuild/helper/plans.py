"""What --dry-run prints."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from pathlib import Path

from gpuforge.base import console
from hip_rebuild.helper import outputs, recipes
from hip_rebuild.helper.request import Request


def show(requests: Sequence[Request], paths: Sequence[Path | None], *, as_json: bool) -> None:
    """A path is None where only the target's Triton can say it."""
    described = [describe(request, path) for request, path in zip(requests, paths, strict=True)]
    lines = [line for said, _ in described for line in said]
    console.result(lines, {"helpers": [plan for _, plan in described]}, as_json=as_json)


def describe(request: Request, path: Path | None) -> tuple[list[str], dict[str, object]]:
    """One build, as lines and as what --json says of it."""
    known = request.toolset.places() if request.toolset else {}
    wheels = list(dict.fromkeys(wheel["file"] for wheel in (request.release.wheel, request.release.headers)))
    environment = {name: recipes.expand(value, known) for name, value in request.recipe.environment.items()}
    commands = [[recipes.expand(argument, known) for argument in command] for command in request.recipe.commands]
    toolchains = request.recipe.toolchains
    plan = {"wheels": wheels, "toolchains": toolchains, "environment": environment, "commands": commands}
    lines = [
        f"would build {request.title}",
        f"  {{triton}}: {request.backend.folder} of {', with the headers of '.join(wheels)}",
        *(f"  {{{placeholder}}}: the toolchain {name}" for placeholder, name in toolchains.items()),
        *(f"  {name}={value}" for name, value in environment.items()),
        *(f"  $ {shlex.join(command)}" for command in commands),
        f"  -> {path or 'the cache of that Triton'}",
    ]
    return lines, outputs.identify(request, path) | plan
