"""`hip-rebuild install`: put the right helper where a stock Triton finds it, so that it compiles none."""

from __future__ import annotations

import argparse
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gpuforge.base import console, digests, receipts
from gpuforge.errors import MismatchError, MissingError, UsageError
from gpuforge.store import publish
from hip_rebuild import build, load_test, outputs, plans, request, windows
from hip_rebuild.backends import PYTHONS, abi
from hip_rebuild.request import Request

_SCRIPT = "stock_triton.py"
_REINSTALL = "reinstall triton-windows in that Python"


def run(options: argparse.Namespace) -> None:
    python = _executable(options.python_exe)
    with windows.session(os.environ) as environment:
        _install(options, python, environment)


def _install(options: argparse.Namespace, python: Path, environment: Mapping[str, str]) -> None:
    target = windows.ask(python, _SCRIPT, {}, environment, f"asking {python} about its Triton")
    requests = _requests(options, python, target)
    if options.dry_run:
        plans.show(requests, [None] * len(requests), as_json=options.json)
        return

    helpers = []
    for wanted in requests:
        helper = build.helper(wanted) / wanted.binary
        passed = load_test.run(wanted, helper) if options.load_test else None
        path = _place(wanted, helper, python, environment)
        helpers.append(outputs.summary(wanted, path, digests.of_file(path)) | {"load_test": passed})
    if not requests[0].release.has_launcher:
        console.warn(
            f"Triton {target['release']} also compiles a launcher for each kernel, so it still needs a C compiler. "
            "From 3.7 on, the helper is all that it compiles."
        )
    console.result([helper["path"] for helper in helpers], {"helpers": helpers}, as_json=options.json)


def _executable(name: str | None) -> Path:
    fix = "pass the python.exe that runs Triton as --python-exe"
    if not name:
        raise UsageError("install needs to know which Python to fix", fix)
    path = Path(name if os.path.isfile(name) else shutil.which(name) or name).absolute()
    if not path.is_file():
        raise UsageError(f"there is no program {name}", fix)
    if not windows.NATIVE and path.suffix.lower() != ".exe":
        raise UsageError(f"{path} is not a Windows program, and these helpers are for Windows only", fix)
    return path


def _requests(options: argparse.Namespace, python: Path, target: Mapping[str, Any]) -> list[Request]:
    """The helpers that fit the target. A backend that it cannot run is an error only if it was asked for by name."""
    if target["python"] not in PYTHONS or target["suffix"] != f".{abi(target['python'])}-win_amd64.pyd":
        raise UsageError(
            f"{python} is Python {target['python']} and loads *{target['suffix']}, for which no helper is pinned",
            f"use a standard 64-bit CPython {PYTHONS[0]} to {PYTHONS[-1]}",
        )
    if not target["release"]:
        raise MissingError(f"{python} has no triton-windows", "install it there, or name the Python that has it")
    chosen = {"backend": options.backend or "all", "python": target["python"], "triton": target["release"]}
    requests = request.resolve(argparse.Namespace(**vars(options) | chosen))

    obstacles = {wanted.backend.name: target["obstacles"].get(wanted.backend.name) for wanted in requests}
    reasons = [f"no {name} helper can be installed: {reason}" for name, reason in obstacles.items() if reason]
    if len(reasons) == len(requests):
        fix = f"if the HIP runtime was not found, install ROCm or set TRITON_LIBHIP_PATH; otherwise {_REINSTALL}"
        raise MissingError("\n".join(reasons), fix)
    for reason in reasons:
        console.note(reason)
    requests = [wanted for wanted in requests if not obstacles[wanted.backend.name]]
    for wanted in requests:
        if wanted.release.driver_source_sha256 not in (None, target["sources"][wanted.backend.name]):
            cause = f"{wanted.backend.folder}/driver.c in {python} is not that of release {wanted.release.version}"
            raise MismatchError(cause, _REINSTALL)
    return requests


def _place(wanted: Request, helper: Path, python: Path, environment: Mapping[str, str]) -> Path:
    order = {"backend": wanted.backend.name, "helper": windows.guest_path(helper)}
    placed = windows.ask(python, _SCRIPT, order, environment, f"installing {wanted.title}")
    if placed["kept"]:
        console.note(f"the helper that was there is kept as {placed['kept']}")
    path = windows.host_path(placed["path"], environment)
    # Triton gives each helper a folder of its own, so the licences and the receipt can go with it.
    receipt = outputs.receipt_for(wanted, wanted.key(), helper.parent, path.parent)
    for name in receipt.outputs.keys() - {helper.name}:
        publish.write(path.with_name(name), helper.with_name(name).read_bytes())
    publish.write(receipts.inside(path.parent), receipt.to_bytes())
    return path
