"""`hip-rebuild install`: leave the hook, its toolchain and the helpers that fit in the target's site folder."""

from __future__ import annotations

import argparse
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gpuforge.base import console, digests, receipts, text
from gpuforge.base.receipts import Receipt
from gpuforge.errors import BuildError, MissingError
from gpuforge.store import publish
from hip_rebuild import load_test, releases
from hip_rebuild.backends import BACKENDS, HIP, Backend
from hip_rebuild.helper import build, outputs, plans, request, wheels
from hip_rebuild.helper.request import Request
from hip_rebuild.hook import layout, status
from hip_rebuild.hook.layout import Layout
from hip_rebuild.hook.runtime import compiler
from hip_rebuild.hook.toolchain import Toolchain
from hip_rebuild.target import facts, interpreter
from hip_rebuild.target.facts import Facts, HelperSource
from hip_rebuild.target.interpreter import Interpreter

# These options are about a build from a pinned wheel, so with any of them the target must have that release.
_WHEEL_OPTIONS = ("wheel", "manifest", "msvc", "sdk", "sdk_version", "clang_cl", "load_test")


class Helper(NamedTuple):
    backend: Backend
    source: HelperSource
    # Its name in the hook's folder.
    name: str
    # The recorded build, if a pinned release has the same source. Any other helper is compiled in the target.
    pinned: Request | None


def run(options: argparse.Namespace) -> None:
    with interpreter.opened(interpreter.find(options.python_exe, "install")) as target:
        found = facts.gather(target)
        facts.require_python(target, found)
        facts.require_triton(target, found)
        helpers = _choose_helpers(options, target, found)
        place = Layout.inside(target.outer(found.sites[0]))
        if options.dry_run:
            _show_plan(target, found, helpers, place, as_json=options.json)
            return

        passed = {
            helper.name: load_test.run(helper.pinned, build.helper(helper.pinned) / helper.pinned.binary)
            for helper in helpers
            if helper.pinned and options.load_test
        }
        earlier = place.receipt()
        receipt = _ensure_folder(target, found, helpers, place)
        place.switch_on(earlier)
        changed = [] if found.reads_pth else layout.enable_site(target.path)
        for path in changed:
            console.note(f"added `import site` to {path}, without which this Python reads no .pth file")
        _confirm(target, found, options.backend, place)

    reports = [
        _report(helper, found, place, str(receipt.outputs[helper.name])) | {"load_test": passed.get(helper.name)}
        for helper in helpers
    ]
    size = sum((place.folder / name).stat().st_size for name in receipt.outputs)
    console.note(f"the hook is installed, and takes {size / 1e6:.0f} MB")
    details = {"helpers": reports, "hook": {"paths": list(place), "changed": changed, "bytes": size}}
    console.result([*(report["path"] for report in reports), *place], details, as_json=options.json)


def _choose_helpers(options: argparse.Namespace, target: Interpreter, found: Facts) -> list[Helper]:
    """The helpers to build ahead. A backend that cannot run is an error only if it was asked for by name."""
    if options.backend in found.obstacles:
        raise MissingError(
            f"no {options.backend} helper can be installed: {found.obstacles[options.backend]}",
            "if the HIP runtime was not found, install ROCm or set TRITON_LIBHIP_PATH; otherwise leave out --backend",
        )
    requests = _pinned_requests(options, target, found)
    helpers = []
    for name, source in found.helpers.items():
        if options.backend in (None, "all", name):
            backend = BACKENDS[name]
            path = f"helpers/{name}/{backend.module}{found.suffix}"
            helpers.append(Helper(backend, source, path, requests.get(name)))
    return helpers


def _pinned_requests(options: argparse.Namespace, target: Interpreter, found: Facts) -> dict[str, Request]:
    def resolve(backend: str, version: str | None) -> list[Request]:
        chosen = {"backend": backend, "python": found.python, "triton": version}
        return request.resolve(argparse.Namespace(**vars(options) | chosen))

    if given := [name for name in _WHEEL_OPTIONS if getattr(options, name)]:
        facts.require_release(target, found, "--" + given[0].replace("_", "-"))
        backend = options.backend or ("all" if len(found.helpers) > 1 or options.manifest else "cuda")
        requests = [each for each in resolve(backend, found.release) if each.backend.name in found.helpers]
        for each in requests:
            facts.require_source(target, found, each.backend, each.release)
        return {each.backend.name: each for each in requests}

    pinned = {}
    for name, source in found.helpers.items() if target.windows else ():
        catalogue = releases.pinned(BACKENDS[name], found.python).releases
        same = [key for key, each in catalogue.items() if each.driver_source_sha256 == source.driver_source_sha256]
        if found.release in same:
            [pinned[name]] = resolve(name, found.release)
        # Another release may have the same driver.c, and yet other contents in the headers that belong to it.
        elif same and not compiler.own_headers(source.source.encode("latin-1")):
            [pinned[name]] = resolve(name, same[-1])
    return pinned


def _ensure_folder(target: Interpreter, found: Facts, helpers: Sequence[Helper], place: Layout) -> Receipt:
    toolchain = Toolchain(target.windows, found.python)
    sources = [(helper.name, helper.source.key, helper.pinned and helper.pinned.key()) for helper in helpers]
    key = digests.of_data([digests.of_package(releases.__file__), found.suffix, toolchain.inputs(), sources])
    path = receipts.inside(place.folder)
    if current := receipts.current(path, key, tool=outputs.TOOL):
        return current
    with publish.claim(place.folder):
        if current := receipts.current(path, key, tool=outputs.TOOL):  # A parallel install was quicker.
            return current
        earlier = place.receipt()
        with publish.folder(place.folder, ours=[receipts.NAME, *earlier.outputs] if earlier else []) as draft:
            _assemble(target, found, toolchain, helpers, draft)
            made = sorted(file for file in draft.rglob("*") if file.is_file())
            hashes = {file.relative_to(draft).as_posix(): digests.of_content(file) for file in made}
            receipt = Receipt(outputs.TOOL, key, hashes, ["install"], toolchain.inputs())
            receipts.inside(draft).write_bytes(receipt.to_bytes())
    return receipt


def _assemble(target: Interpreter, found: Facts, toolchain: Toolchain, helpers: Sequence[Helper], draft: Path) -> None:
    for module in layout.RUNTIME.glob("*.py"):
        shutil.copyfile(module, draft / module.name)
    with console.progress("unpacking the hook's toolchain"):
        toolchain.unpack(draft)
    served: dict[str, Mapping[str, str]] = {}
    settings = {"format": compiler.FORMAT, "suffix": found.suffix, **toolchain.commands(), "helpers": served}
    (draft / compiler.SETTINGS).write_bytes(text.to_json(settings))
    for helper in helpers:
        (draft / helper.name).parent.mkdir(parents=True)
        if helper.pinned:
            _copy_pinned(helper.pinned, draft, (draft / helper.name).parent)
        else:
            _compile_in_target(target, helper, draft)
        served[helper.source.key] = {"path": helper.name, "sha256": digests.of_content(draft / helper.name)}
    (draft / compiler.SETTINGS).write_bytes(text.to_json(settings))


def _copy_pinned(pinned: Request, draft: Path, folder: Path) -> None:
    built = build.helper(pinned)
    shutil.copytree(built, folder, copy_function=shutil.copyfile, dirs_exist_ok=True)
    receipts.inside(folder).write_bytes(outputs.receipt_for(pinned, pinned.key(), built, folder).to_bytes())
    if pinned.release.headers != pinned.release.wheel:
        # This release compiles launchers against HIP's headers, and ships none.
        headers = wheels.sources(HIP, pinned.release, pinned.wheel_file) / HIP.folder / "include"
        shutil.copytree(headers / "hip", draft / "include" / "hip", copy_function=shutil.copyfile)


def _compile_in_target(target: Interpreter, helper: Helper, draft: Path) -> None:
    source = (draft / helper.name).with_name(f"{helper.backend.module}.c")
    source.write_bytes(helper.source.source.encode("latin-1"))
    job = {
        "compiler": target.inner(draft / "compiler.py"),
        "name": helper.backend.module,
        "src": target.inner(source),
        "include_dirs": helper.source.include_dirs,
        "libraries": helper.source.libraries,
    }
    step = f"building the {helper.backend.name.upper()} helper"
    with console.progress(step):
        failure = target.ask("prebuild_helper", job, step).value
    if failure:
        raise BuildError(f"{step} failed: {failure}", "reinstall Triton there, or name the other backend as --backend")


def _confirm(target: Interpreter, found: Facts, backend: str | None, place: Layout) -> None:
    """Ask a new process whether the hook works. It also writes the bytecode that keeps the hook's start cheap."""
    verdict = status.check(target, found, backend, byte_compile=[place.module, *place.folder.glob("*.py")])
    if verdict.hook == "other":
        console.note("another hook already replaces Triton's compile step there, and ours leaves it alone")
    elif verdict.hook == "none":
        raise BuildError(f"{target.path} does not run {place.pth}", "start that Python without -S, and try again")
    elif not verdict.backends:
        console.note("no GPU driver was found, so nothing was loaded; `hip-rebuild status` checks that later")
    elif not verdict.ok:
        raise BuildError("\n".join(["the hook is installed, but Triton still fails", *verdict.causes]), verdict.cure)


def _report(helper: Helper, found: Facts, place: Layout, sha256: str) -> dict[str, Any]:
    path = place.folder / helper.name
    summary = outputs.summary(helper.pinned, path, sha256) if helper.pinned else {"recorded_sha256": None}
    return summary | _identify(helper, found, place) | {"sha256": sha256}


def _identify(helper: Helper, found: Facts, place: Layout) -> dict[str, Any]:
    triton, path = found.release or found.triton, place.folder / helper.name
    return {"backend": helper.backend.name, "triton": triton, "python": found.python, "path": path}


def _show_plan(target: Interpreter, found: Facts, helpers: Sequence[Helper], place: Layout, *, as_json: bool) -> None:
    toolchain = Toolchain(target.windows, found.python)
    commands = toolchain.commands()
    lines, entries = [], []
    for helper in helpers:
        if helper.pinned:
            said, entry = plans.describe(helper.pinned, place.folder / helper.name)
        else:
            said = [f"would build {place.folder / helper.name} from that Triton's own source"]
            entry = {"wheels": [], "toolchains": {"zig": "zig", **toolchain.parts}, "environment": {}}
            entry["commands"] = [commands["compile"], commands["link"]]
        lines += said
        entries.append(entry | _identify(helper, found, place))
    lines += [f"would write {path}" for path in place]
    lines += [] if found.reads_pth else [f"would add `import site` to the ._pth file beside {target.path}"]
    console.result(lines, {"helpers": entries, "hook": {"paths": list(place)}}, as_json=as_json)
