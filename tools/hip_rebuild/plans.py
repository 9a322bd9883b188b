"""What --dry-run prints."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from pathlib import Path

from gpuforge.base import console
from hip_rebuild import outputs, recipes
from hip_rebuild.request import Request


def show(requests: Sequence[Request], paths: Sequence[Path | None], *, as_json: bool) -> None:
    """A path is None where only the target's Triton can say it."""
    lines, plans = [], []
    for request, path in zip(requests, paths, strict=True):
        known = request.toolset.places() if request.toolset else {}
        wheels = list(dict.fromkeys(wheel["file"] for wheel in (request.release.wheel, request.release.headers)))
        environment = {name: recipes.expand(value, known) for name, value in request.recipe.environment.items()}
        commands = [[recipes.expand(word, known) for word in command] for command in request.recipe.commands]
        toolchains = request.recipe.toolchains
        plan = {"wheels": wheels, "toolchains": toolchains, "environment": environment, "commands": commands}
        plans.append(outputs.identify(request, path) | plan)
        lines += [
            f"would build {request.title}",
            f"  {{triton}}: {request.backend.folder} of {', with the headers of '.join(wheels)}",
            *(f"  {{{placeholder}}}: the toolchain {name}" for placeholder, name in toolchains.items()),
            *(f"  {name}={value}" for name, value in environment.items()),
            *(f"  $ {shlex.join(command)}" for command in commands),
            f"  -> {path or 'the cache of that Triton'}",
        ]
    console.result(lines, {"helpers": plans}, as_json=as_json)
