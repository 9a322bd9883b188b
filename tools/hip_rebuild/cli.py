"""The command line of `hip-rebuild`."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

from gpuforge.base import command_line, console
from gpuforge.errors import UsageError
from hip_rebuild.backends import BACKENDS, PYTHONS
from hip_rebuild.helper import msvc, outputs, request

__all__ = ["main", "parser"]

_BUILD_OPTIONS = ("wheel", "manifest", "msvc", "sdk", "sdk_version", "clang_cl", "load_test", "dry_run")
# The options that each action takes, besides --backend and --json. One flat parser lets them come in any order.
_ACTIONS = {
    "build": ("output", "triton", "python", *_BUILD_OPTIONS),
    "install": ("python_exe", "cache_only", *_BUILD_OPTIONS),
    "uninstall": ("python_exe",),
    "status": ("python_exe",),
    "record": ("triton",),
}


def parser() -> argparse.ArgumentParser:
    parser = command_line.Parser(
        prog="hip-rebuild",
        description="Let a Python's Triton run without a C compiler, or build its CUDA or HIP helper for Windows.",
    )
    add = parser.add_argument
    add(
        "action",
        nargs="?",
        choices=_ACTIONS,
        default="build",
        help="build a helper (the default); install or uninstall the hook in --python-exe, or show its status; "
        "record the helpers' hashes in pins/",
    )
    add("--backend", choices=[*BACKENDS, "all"], help="the helper to build (default: cuda; to install: all that fit)")
    add("--output", type=Path, metavar="DIR", help="a new, empty or earlier output folder (default: under build/)")
    add("--wheel", type=Path, metavar="FILE", help="your copy of a pinned triton-windows wheel (default: download it)")
    add(
        "--triton",
        metavar="VERSION",
        help="the release of triton-windows (default: that of --wheel, or the pinned one)",
    )
    add("--python", choices=PYTHONS, help="the target CPython (default: 3.11 for cuda, 3.12 for hip)")
    add("--manifest", type=Path, metavar="FILE", help="a WanGP manifest, used in place of gpuforge's pins")
    add("--msvc", type=Path, metavar="DIR", help="build with this MSVC toolset, VC/Tools/MSVC/VERSION")
    add("--sdk", type=Path, metavar="DIR", help="with --msvc: the Windows SDK, Windows Kits/10")
    add("--sdk-version", metavar="VERSION", help=f"with --msvc: the SDK's version (default: {msvc.SDK_VERSION})")
    add("--clang-cl", type=Path, metavar="FILE", help="with --msvc: compile with this clang-cl.exe, as hip must")
    add("--python-exe", metavar="PYTHON", help="for install, uninstall and status: the Python that runs Triton")
    add("--cache-only", action="store_true", help="for install: leave no hook, and only fill Triton's cache (Windows)")
    add("--load-test", action="store_true", help="call through the helper in the real Triton (needs Windows or Wine)")
    add("--json", action="store_true", help="print one JSON object, not paths")
    add("--dry-run", action="store_true", help="print the plan; download and write nothing")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    return console.guard(lambda: _run(parser().parse_args(argv)))


def _run(options: argparse.Namespace) -> None:
    for name in sorted({name for names in _ACTIONS.values() for name in names} - set(_ACTIONS[options.action])):
        if getattr(options, name):
            takers = " or ".join(f"`hip-rebuild {action}`" for action, names in _ACTIONS.items() if name in names)
            flag = "--" + name.replace("_", "-")
            raise UsageError(f"{flag} does not apply to {options.action}", f"leave it out, or use it with {takers}")
    if options.cache_only:
        from hip_rebuild import triton_cache

        triton_cache.install(options)
    elif options.action == "install":
        from hip_rebuild.hook import install

        install.run(options)
    elif options.action == "uninstall":
        from hip_rebuild.hook import uninstall

        uninstall.run(options)
    elif options.action == "status":
        from hip_rebuild.hook import status

        status.run(options)
    elif options.action == "record":
        from hip_rebuild import record

        record.run(options.triton, as_json=options.json)
    else:
        _build(options)


def _build(options: argparse.Namespace) -> None:
    requests = request.resolve(options)
    folders = outputs.choose(requests, options.output, each_apart=options.backend == "all" and not options.manifest)
    paths = [folder / wanted.binary for wanted, folder in zip(requests, folders, strict=True)]
    if options.dry_run:
        from hip_rebuild.helper import plans

        plans.show(requests, paths, as_json=options.json)
        return
    if options.load_test:
        from hip_rebuild import load_test
        from hip_rebuild.target import wine

        wine.launcher()  # It is better to hear now that Wine is missing than after a build.

    helpers = []
    for wanted, path in zip(requests, paths, strict=True):
        sha256, up_to_date = outputs.ensure(wanted, path.parent)
        summary = outputs.summary(wanted, path, sha256)
        passed = load_test.run(wanted, path) if options.load_test else None
        helpers.append(summary | {"up_to_date": up_to_date, "load_test": passed})
    console.result(paths, {"helpers": helpers}, as_json=options.json)
