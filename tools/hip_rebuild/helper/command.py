"""`hip-rebuild build`, the default action: bring each helper's output folder up to date, or print the plan."""

from __future__ import annotations

import argparse
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from gpuforge.base import console, digests, receipts
from gpuforge.base.receipts import Receipt
from gpuforge.errors import UsageError
from hip_rebuild import TOOL
from hip_rebuild.backends import abi
from hip_rebuild.helper import recipes, request
from hip_rebuild.helper.request import Request

_OTHER_OUTPUT = "name a new or empty folder as --output"


def run(options: argparse.Namespace) -> None:
    requests = request.resolve(options)
    folders = _choose_folders(requests, options)
    if options.load_test and not options.dry_run:
        # These are too heavy for an unchanged rerun.
        from hip_rebuild import load_test
        from hip_rebuild.target import wine

        wine.launcher()  # It is better to hear now that Wine is missing than after a build.

    lines: list[object] = []
    helpers = []
    for wanted, folder in zip(requests, folders, strict=True):
        path = folder / wanted.binary
        if options.dry_run:
            said, details = _plan(wanted, path)
            lines += said
        else:
            details = _build(wanted, folder)
            details["load_test"] = load_test.run(wanted, path) if options.load_test else None
            lines.append(path)
        identity = {"backend": wanted.backend.name, "triton": wanted.release.version, "python": wanted.python}
        helpers.append({**identity, "path": path, **details})
    console.result(lines, {"helpers": helpers}, as_json=options.json)


def _choose_folders(requests: Sequence[Request], options: argparse.Namespace) -> list[Path]:
    """A folder for each request, none of which is someone else's."""
    if options.output is None:
        names = [f"{each.backend.name}-{each.release.version}-{abi(each.python)}" for each in requests]
        folders = [Path("build", TOOL, name) for name in names]
    elif options.backend == "all" and not options.manifest:
        folders = [options.output / each.backend.name for each in requests]
        _refuse_foreign(options.output, folders)
    else:
        folders = [options.output]
    for folder in folders:
        _refuse_foreign(folder, [folder])
    return [folder.resolve() for folder in folders]


def _refuse_foreign(folder: Path, outputs: Sequence[Path]) -> None:
    """`folder` may hold anything once one of `outputs` has our receipt; until then, only they may be in it."""
    if not os.path.lexists(folder):
        return
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder", _OTHER_OUTPUT)
    # The names are listed before the receipts are read, because a parallel build may publish at any moment.
    # Such a build keeps its lock and its draft beside its output, as .NAME.gpuforge-*.
    inside = [output.name for output in outputs if output != folder]
    drafts = tuple(f".{name}.gpuforge-" for name in inside)
    foreign = [name for name in os.listdir(folder) if name not in inside and not name.startswith(drafts)]
    found = (receipts.read_if_any(receipts.inside(output)) for output in outputs)
    if foreign and not any(receipt and receipt.tool == TOOL for receipt in found):
        raise UsageError(f"{folder} holds files that this build did not make, such as {min(foreign)}", _OTHER_OUTPUT)


def _build(wanted: Request, folder: Path) -> dict[str, object]:
    key = digests.of_data([wanted.key(), wanted.arguments(folder)])
    current = receipts.current(receipts.inside(folder), key)
    sha256 = (current or _publish(wanted, key, folder)).outputs[wanted.binary]
    console.note(f"SHA256: {sha256}  {wanted.binary}")
    recorded = None if wanted.recipe.unpinned else wanted.release.helper_sha256
    if recorded not in (None, sha256):
        console.warn(
            f"this build differs from the recorded one, {recorded}, though its inputs are pinned.\n"
            "If you changed a pin or gpuforge's C files, run `hip-rebuild record`; otherwise please report it."
        )
    return {"sha256": sha256, "recorded_sha256": recorded, "up_to_date": current is not None}


def _publish(wanted: Request, key: str, folder: Path) -> Receipt:
    # These are too heavy for an unchanged rerun.
    from gpuforge.store import publish
    from hip_rebuild.helper import build

    built = build.helper(wanted)
    outputs = {file.name: digests.of_file(file) for file in built.iterdir()}
    receipt = Receipt(TOOL, key, outputs, wanted.arguments(folder), wanted.inputs(), wanted.recipe.commands)
    with publish.claim(folder):
        if not receipts.current(receipts.inside(folder), key):  # A parallel build may have been quicker.
            earlier = receipts.read_if_any(receipts.inside(folder), tool=TOOL)
            with publish.folder(folder, ours=[receipts.NAME, *earlier.outputs] if earlier else []) as draft:
                for name in outputs:
                    (draft / name).write_bytes((built / name).read_bytes())
                receipts.inside(draft).write_bytes(receipt.to_bytes())
    return receipt


def _plan(wanted: Request, path: Path) -> tuple[list[str], dict[str, object]]:
    """One build, as lines and as what --json says of it."""
    recipe = wanted.recipe
    wheels = list(dict.fromkeys(wheel["file"] for wheel in (wanted.release.wheel, wanted.release.headers)))
    variables = {name: recipes.expand(value, recipe.unpinned) for name, value in recipe.environment.items()}
    commands = [[recipes.expand(argument, recipe.unpinned) for argument in command] for command in recipe.commands]
    lines = [
        f"would build {wanted.title}",
        f"  {{triton}}: {wanted.backend.folder} of {', with the headers of '.join(wheels)}",
        *(f"  {{{placeholder}}}: the toolchain {name}" for placeholder, name in recipe.toolchains.items()),
        *(f"  {name}={value}" for name, value in variables.items()),
        *(f"  $ {shlex.join(command)}" for command in commands),
        f"  -> {path}",
    ]
    return lines, {"wheels": wheels, "toolchains": recipe.toolchains, "environment": variables, "commands": commands}
