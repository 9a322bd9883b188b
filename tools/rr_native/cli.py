"""The command line. Each command loads its modules once it has work to do, which keeps an up-to-date build quick."""

import argparse
import os
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gpuforge.base import command_line, console, receipts
from gpuforge.errors import BuildError, MissingError, UsageError
from rr_native import request, up_to_date
from rr_native.request import ANY_KERNELS, DEFAULT_LEVEL, DEFAULT_WORK, FUSE, GFX11, MIX, RELAXED, absolute_path
from rr_native.stages import NATIVE_STAGES

__all__ = ["main", "parser"]

_USAGE = """%(prog)s --dll DLL --preset D|E OUT [OPTION ...]
       %(prog)s CAPTURE MODEL [OPTION ...]
       %(prog)s check MODEL [--json]
       %(prog)s restore MODEL [--json]
       %(prog)s example [OPTION ...]"""
_COMMANDS = """`check` says whether d4r's loader would take MODEL. `restore` goes back to the translated model.
`example` builds stand-in models in both ways under ./build/rr_native/, and needs no DLL, d4r or GPU."""
_DLL_OPTIONS = ("dll", "preset", "any_kernels")
_CAPTURE_OPTIONS = ("frame", "stage", "work", "dump_memory")


def parser() -> argparse.ArgumentParser:
    summary = "Build d4r's native Ray Reconstruction model, from your nvngx_dlssd.dll or from a capture."
    result = command_line.Parser(prog="rr-native", usage=_USAGE, description=summary, epilog=_COMMANDS)
    add, switch, path = result.add_argument, argparse.BooleanOptionalAction, absolute_path
    add("capture", metavar="CAPTURE", nargs="?", help="a capture's folder; with --dll, the output OUT; or a command")
    add("model", metavar="MODEL", nargs="?", type=path, help="the folder that d4r's engine/compile_rr.py wrote")
    add("--d4r-dir", metavar="DIR", type=path, help="your d4r checkout (default: $D4R_DIR, else this directory)")
    add("--output", metavar="DIR", type=path, help="write the native model here, and leave MODEL as it is")
    summary = f"0 rounds as NVIDIA does, and 3 is fastest (default with --dll: ${RELAXED}, else {DEFAULT_LEVEL})"
    add("--relaxed", metavar="0..3", type=int, choices=range(4), help=summary)
    add("--mix", action=switch, help=f"round each matrix step once (default with --dll: as {MIX}=1 says)")
    add("--gfx11", action=switch, help=f"build for RDNA3, which has no FP8 (default: as {GFX11}=1 says)")
    add("--fuse", action=switch, help=f"run d4r's scripts with {FUSE}=1 (default: as the environment has it)")
    add("-D", "--define", metavar="NAME[=V]", action="append", type=_define, help="define a macro in native shaders")
    add("-j", "--jobs", metavar="N", type=_count, help="steps at once, besides one dump (default: the cores, plus 1)")
    add("--dry-run", action="store_true", help="print the steps and whether each would run; change nothing")
    add("--json", action="store_true", help="print one JSON object")

    add = result.add_argument_group("from the DLL").add_argument
    add("--dll", metavar="DLL", type=path, help="your nvngx_dlssd.dll, which is only read")
    add("--preset", metavar="D|E", help="the network to build")
    add("--any-kernels", action=switch, help=f"take a version that d4r does not know (default: if ${ANY_KERNELS})")

    add = result.add_argument_group("from a capture").add_argument
    add("--frame", metavar="N", type=int, default=2, help="the captured frame to use, from 1 (default: %(default)s)")
    summary = "build only these, of %(choices)s (default: all)"
    add("--stage", metavar="NAME", nargs="+", action="extend", choices=NATIVE_STAGES, help=summary)
    add("--work", metavar="DIR", type=path, help=f"for copies of intermediate files (default: MODEL/{DEFAULT_WORK})")
    add("--dump-memory", metavar="GIB", type=_count, default=24, help="a dump's memory cap (default: %(default)s)")
    return result


def main(argv: Sequence[str] | None = None) -> int:
    return console.guard(lambda: _dispatch(parser(), argv))


def _dispatch(grammar: argparse.ArgumentParser, argv: Sequence[str] | None) -> None:
    options = grammar.parse_intermixed_args(argv)
    if sys.platform != "linux":
        raise MissingError("rr-native needs Linux", "on Windows, use d4r's build_native_model.py")
    given = [name for name, value in vars(options).items() if value != grammar.get_default(name)]
    of_dll, of_capture = ([name for name in given if name in names] for names in (_DLL_OPTIONS, _CAPTURE_OPTIONS))
    # The spare step keeps a core busy while another step's result is stored, and when an odd one is left at the end.
    options.jobs = options.jobs or len(os.sched_getaffinity(0)) + 1
    if options.capture in ("check", "restore"):
        _refuse(options.capture, [name for name in given if name not in ("capture", "model", "json", "jobs")])
    elif options.dll or (of_dll and options.capture == "example"):
        _refuse("a build from the DLL", of_capture)
    if options.capture == "example":
        _report(options, _example(options, bool(of_dll), bool(of_capture)))
    elif options.dll:
        _report(options, _build(request.from_dll(options), options))
    elif of_dll or options.capture is None:
        request.checked_preset(options.preset or "E")
        raise UsageError("neither a DLL nor a capture is named", "run `rr-native --dll DLL --preset D|E OUT`")
    elif options.model is None:
        raise UsageError("MODEL is missing", f"run `rr-native {options.capture} MODEL`")
    elif options.capture in ("check", "restore"):
        (_check if options.capture == "check" else _restore)(options)
    else:
        _report(options, _build(request.from_capture(options), options))


def _refuse(command: str, unwanted: Sequence[str]) -> None:
    if unwanted:
        raise UsageError(f"{command} takes no --{unwanted[0].replace('_', '-')}", "leave it out")


def _build(wanted: request.Request, options: argparse.Namespace, *, expect_pin: bool = True) -> dict[str, Any]:
    """Returns what --json prints."""
    if (steps := up_to_date.outcomes(wanted)) is None:
        from rr_native import build

        steps = build.build(wanted, dry_run=options.dry_run, expect_pin=expect_pin)
    if not options.dry_run:
        console.note(f"ran {sum(step['status'] == 'ran' for step in steps)} of {len(steps)} steps")
    return {"model": wanted.output, "receipt": os.path.join(wanted.output, receipts.NAME), "steps": steps}


def _report(options: argparse.Namespace, built: dict[str, Any]) -> None:
    rows = [(step["stage"], step["action"], step["status"], shlex.join(step["command"])) for step in built["steps"]]
    console.result(console.table(rows) if options.dry_run else [built["model"]], built, as_json=options.json)


def _check(options: argparse.Namespace) -> None:
    from rr_native.model import check, manifest

    live, problems = check.model(Path(options.model))
    details = {"model": options.model, "native_stages": live.native_stages, "problems": problems}
    console.result([] if problems else [options.model], details, as_json=options.json)
    if problems:
        fix = "build again, or make the model again with d4r's engine/compile_rr.py"
        raise BuildError(manifest.listing(f"{options.model} fails the check", problems), fix)
    console.note(f"the model is sound; {len(live.native_stages)} of {len(NATIVE_STAGES)} stages are native")


def _restore(options: argparse.Namespace) -> None:
    from rr_native.model import publishing

    stages = publishing.restore(Path(options.model))
    console.note(f"{len(stages)} stage(s) went back to the translated shaders")
    console.result([options.model], {"model": options.model, "restored_stages": stages}, as_json=options.json)


def _example(options: argparse.Namespace, only_dll: bool, only_capture: bool) -> dict[str, Any]:
    """Build in both ways, or in the one that the options belong to. The capture's model is the result."""
    if options.model or options.d4r_dir or options.dll:
        raise UsageError("the example brings its own model, DLL and checkout", "leave out MODEL, --dll and --d4r-dir")
    built = {}
    if only_dll or not (only_capture or options.output):
        root = _example_folder(options, "example-dll")
        options.dll, options.preset = f"{root}/nvngx_dlssd.dll", options.preset or "E"
        options.capture = None if options.output else f"{root}/model"
        built = _build(request.from_dll(options), options, expect_pin=False)
        if only_dll:
            return built
    root = _example_folder(options, "example")
    options.capture, options.model = f"{root}/capture", f"{root}/model"
    return _build(request.from_capture(options), options, expect_pin=False) | ({"from_dll": built} if built else {})


def _example_folder(options: argparse.Namespace, name: str) -> Path:
    root = Path("build/rr_native", name).resolve()
    console.note(f"from the stand-ins in {root}: {options.output or root / 'model'}")
    if not root.exists():
        from rr_native import example

        example.create(root, from_dll=name == "example-dll")
    options.d4r_dir = f"{root}/d4r"
    return root


def _count(argument: str) -> int:
    if not re.fullmatch("0*[1-9][0-9]{0,5}", argument):
        raise argparse.ArgumentTypeError(f"{argument!r} is not a whole number from 1 to 999999")
    return int(argument)


def _define(argument: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*(=.*)?", argument, re.ASCII):
        raise argparse.ArgumentTypeError(f"{argument!r} is not NAME or NAME=VALUE on one line")
    return argument
