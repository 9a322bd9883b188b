"""`hip-rebuild install --cache-only`: put the right helper in Triton's own cache, and leave the Python as it is."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from gpuforge.base import console, digests, files, receipts
from gpuforge.errors import MissingError, UsageError
from hip_rebuild import load_test
from hip_rebuild.helper import build, outputs, plans, request
from hip_rebuild.helper.request import Request
from hip_rebuild.hook import layout
from hip_rebuild.target import facts, interpreter
from hip_rebuild.target.facts import Facts
from hip_rebuild.target.interpreter import Interpreter


def install(options: argparse.Namespace) -> None:
    python = interpreter.find(options.python_exe, "install")
    if not interpreter.is_windows(python):
        raise UsageError(f"{python} is not a Windows program, which --cache-only needs", "leave out --cache-only")
    with interpreter.opened(python) as target:
        requests = _requests(options, target, facts.gather(target))
        if options.dry_run:
            plans.show(requests, [None] * len(requests), as_json=options.json)
            return
        helpers = []
        for wanted in requests:
            helper = build.helper(wanted) / wanted.binary
            passed = load_test.run(wanted, helper) if options.load_test else None
            path = _place(wanted, helper, target)
            helpers.append(outputs.summary(wanted, path, digests.of_file(path)) | {"load_test": passed})
    if not requests[0].release.has_launcher:
        console.warn(
            f"Triton {requests[0].release.version} also compiles a launcher for each kernel, so it still needs a C "
            "compiler. Without --cache-only, it needs none."
        )
    console.result([helper["path"] for helper in helpers], {"helpers": helpers}, as_json=options.json)


def remove(target: Interpreter, found: Facts) -> list[Path]:
    """Take out the helpers that were installed for this release and CPython, and put back what they displaced."""
    if not (found.cache and found.release):
        return []
    removed = []
    for path in target.outer(found.cache).glob(f"*/{receipts.NAME}"):
        receipt = receipts.read(path)
        if receipt.tool == outputs.TOOL and {found.release, found.python} <= set(receipt.arguments):
            layout.remove_outputs(path.parent, receipt)
            for helper in (path.with_name(name) for name in receipt.outputs if name.endswith(".pyd")):
                removed.append(helper)
                if displaced := sorted(path.parent.glob(f"{helper.name}.*.old"), key=os.path.getmtime):
                    displaced[-1].rename(helper)
    return removed


def _requests(options: argparse.Namespace, target: Interpreter, found: Facts) -> list[Request]:
    """The helpers that fit the target. A backend that it cannot run is an error only if it was asked for by name."""
    facts.require_python(target, found)
    facts.require_triton(target, found)
    facts.require_release(target, found, "--cache-only")
    chosen = {"backend": options.backend or "all", "python": found.python, "triton": found.release}
    requests = request.resolve(argparse.Namespace(**vars(options) | chosen))

    # The HIP runtime's path is part of Triton's cache key, so without one there is nowhere to install.
    names = [wanted.backend.name for wanted in requests]
    reasons = [
        f"no {name} helper can be installed: {found.obstacles[name]}" for name in names if name in found.obstacles
    ]
    if len(reasons) == len(requests):
        fix = "if the HIP runtime was not found, install ROCm or set TRITON_LIBHIP_PATH; otherwise reinstall Triton"
        raise MissingError("\n".join(reasons), fix)
    for reason in reasons:
        console.note(reason)
    requests = [wanted for wanted in requests if wanted.backend.name in found.helpers]
    for wanted in requests:
        facts.require_source(target, found, wanted.backend, wanted.release)
    return requests


def _place(wanted: Request, helper: Path, target: Interpreter) -> Path:
    job = {"backend": wanted.backend.name, "helper": target.inner(helper)}
    placed = target.ask("fill_cache", job, f"installing {wanted.title}").value
    if placed["kept"]:
        console.note(f"the helper that was there is kept as {target.outer(placed['kept'])}")
    path = target.outer(placed["path"])
    # Triton gives each helper a folder of its own, so the licences and the receipt can go with it.
    receipt = outputs.receipt_for(wanted, wanted.key(), helper.parent, path.parent)
    earlier = receipts.read_if_any(receipts.inside(path.parent))
    for name in receipt.outputs.keys() - {helper.name}:
        files.keep_if_edited(path.with_name(name), [str(each.outputs.get(name)) for each in (earlier, receipt) if each])
        files.write(path.with_name(name), helper.with_name(name).read_bytes())
    files.write(receipts.inside(path.parent), receipt.to_bytes())
    return path
