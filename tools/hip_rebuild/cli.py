"""The command line of `hip-rebuild`."""

from __future__ import annotations

import argparse
import importlib
from collections.abc import Sequence
from pathlib import Path

from gpuforge.base import command_line, console
from gpuforge.errors import UsageError
from hip_rebuild.backends import BACKENDS, PYTHONS
from hip_rebuild.helper import msvc

__all__ = ["main", "parser"]

_MSVC_OPTIONS = ("msvc", "sdk", "sdk_version", "clang_cl")
# For each action: its module, its function, and the options that it takes besides --backend and --json.
# One flat parser lets them come in any order.
_ACTIONS = {
    "build": (
        "helper.command",
        "run",
        ("output", "triton", "python", "wheel", "manifest", *_MSVC_OPTIONS, "load_test", "dry_run"),
    ),
    "wheel": ("hook.wheel", "run", ("output", "system", "dry_run")),
    "install": ("hook.commands", "install", ("python_exe", "dry_run")),
    "uninstall": ("hook.commands", "uninstall", ("python_exe",)),
    "status": ("hook.commands", "status", ("python_exe",)),
    "record": ("record", "run", ("triton",)),
}


def parser() -> argparse.ArgumentParser:
    parser = command_line.Parser(
        prog="hip-rebuild",
        description="Let Triton and torch.compile run without a compiler, or build Triton's helper for Windows.",
    )
    add = parser.add_argument
    add(
        "action",
        nargs="?",
        choices=_ACTIONS,
        default="build",
        help="build a helper (the default); make the hook's wheels; install or uninstall the hook; try whether "
        "a Python can launch a kernel (status); record the helpers' hashes in pins/",
    )
    add("--backend", choices=[*BACKENDS, "all"], help="the helper to build (default: cuda), or the GPU to try")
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
    add(
        "--python-exe",
        metavar="PYTHON",
        help="for install, uninstall and status: a Python, or an environment's folder (default: the active one)",
    )
    add("--system", choices=["linux", "windows"], help="for wheel: make only this system's (default: both)")
    add("--load-test", action="store_true", help="call through the helper in the real Triton (needs Windows or Wine)")
    add("--json", action="store_true", help="print one JSON object, not paths")
    add("--dry-run", action="store_true", help="print the plan; download and write nothing")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    return console.guard(lambda: _run(parser().parse_args(argv)))


def _run(options: argparse.Namespace) -> None:
    module, function, taken = _ACTIONS[options.action]
    for name, value in vars(options).items():
        takers = [f"`hip-rebuild {action}`" for action, (*_, names) in _ACTIONS.items() if name in names]
        if value and takers and name not in taken:
            raise UsageError(
                f"--{name.replace('_', '-')} does not apply to {options.action}",
                f"leave it out, or use it with {' or '.join(takers)}",
            )
    getattr(importlib.import_module(f"hip_rebuild.{module}"), function)(options)
