"""The command line."""

import argparse
import os
import re
from collections.abc import Sequence
from pathlib import Path

from gpuforge.base import console, receipts
from gpuforge.errors import BuildError, MissingError, UsageError
from rr_native import build, loader
from rr_native.manifest import NATIVE_STAGES
from rr_native.request import DEFAULT_WORK, FUSE, WORK_SUBFOLDER, Request

_USAGE = """%(prog)s CAPTURE MODEL [OPTION ...]
       %(prog)s check MODEL [--json]
       %(prog)s restore MODEL [--json]
       %(prog)s example [OPTION ...]"""
_COMMANDS = """`check` says whether d4r's loader would take MODEL. `restore` goes back to the translated model.
`example` builds a stand-in model under ./build/rr_native/, and needs neither d4r nor a GPU."""
_SHARED_OPTIONS = ("capture", "model", "json", "jobs")


def parser() -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(
        prog="rr-native",
        usage=_USAGE,
        description="Turn a preset-E Ray Reconstruction model of d4r into the native one.",
        epilog=_COMMANDS,
        # Left to find the terminal's width, argparse imports shutil, a twentieth of an up-to-date build.
        formatter_class=lambda prog: argparse.HelpFormatter(prog, width=80),
    )
    add = result.add_argument
    add("capture", metavar="CAPTURE", help="a capture's folder, or one of the commands check, restore and example")
    add("model", metavar="MODEL", nargs="?", type=_path, help="the folder that d4r's engine/compile_rr.py wrote")
    add("--d4r-dir", metavar="DIR", type=_path, help="your d4r checkout (default: $D4R_DIR, else this directory)")
    add("--frame", metavar="N", type=int, default=2, help="the captured frame to use, from 1 (default: %(default)s)")
    add("--work", metavar="DIR", type=_path, help=f"for copies of intermediate files (default: MODEL/{DEFAULT_WORK})")
    add("--output", metavar="DIR", type=_path, help="write the native model here, and leave MODEL as it is")
    add("-j", "--jobs", metavar="N", type=_count, help="steps at once, besides one dump (default: one for each core)")
    add(
        "--stage",
        metavar="NAME",
        nargs="+",
        action="extend",
        choices=NATIVE_STAGES,
        help="build only these, of %(choices)s (default: all)",
    )
    add("-D", "--define", metavar="NAME[=V]", action="append", type=_define, help="define a macro in every shader")
    add(
        "--fuse",
        action=argparse.BooleanOptionalAction,
        help=f"run d4r's scripts with {FUSE}=1 (default: as the environment has it)",
    )
    add("--dump-memory", metavar="GIB", type=_count, default=24, help="a dump's memory cap (default: %(default)s)")
    add("--dry-run", action="store_true", help="print the steps and whether each would run; change nothing")
    add("--json", action="store_true", help="print one JSON object")
    return result


def main(argv: Sequence[str] | None = None) -> int:
    return console.guard(lambda: _dispatch(parser().parse_intermixed_args(argv)))


def _dispatch(options: argparse.Namespace) -> None:
    if os.name != "posix":
        raise MissingError("d4r's dumps, and so rr-native, need Linux", "on Windows, use d4r's build_native_model.py")
    options.jobs = options.jobs or _cores()
    if options.capture == "example":
        _example(options)
    elif options.model is None:
        raise UsageError("MODEL is missing", f"run `rr-native {options.capture} MODEL`")
    elif options.capture in ("check", "restore"):
        _refuse_build_options(options)
        (_check if options.capture == "check" else _restore)(options)
    else:
        _build(options)


def _build(options: argparse.Namespace, *, expect_pin: bool = True) -> None:
    request = _request(options)
    outcomes = build.build(request, dry_run=options.dry_run, expect_pin=expect_pin)
    steps = [
        {"stage": step.stage, "action": step.action, "status": status, "command": step.command}
        for step, status in outcomes
    ]
    details = {"model": request.output, "receipt": receipts.inside(request.output), "steps": steps}
    if options.dry_run:
        import shlex

        rows = [(step.stage, step.action, status, shlex.join(map(str, step.command))) for step, status in outcomes]
        console.result(console.table(rows), details, as_json=options.json)
    else:
        console.note(f"ran {sum(status == 'ran' for _, status in outcomes)} of {len(outcomes)} steps")
        console.result([request.output], details, as_json=options.json)


def _check(options: argparse.Namespace) -> None:
    from rr_native import check

    live, problems = check.model(options.model, options.jobs)
    details = {"model": options.model, "native_stages": live.native_stages, "problems": problems}
    console.result([] if problems else [options.model], details, as_json=options.json)
    if problems:
        fix = "build again, or make the model again with d4r's engine/compile_rr.py"
        raise BuildError(loader.listing(f"{options.model} fails the check", problems), fix)
    console.note(f"the model is sound; {len(live.native_stages)} of {len(NATIVE_STAGES)} stages are native")


def _restore(options: argparse.Namespace) -> None:
    from rr_native import model

    stages = model.restore(options.model)
    console.note(f"{len(stages)} stage(s) went back to the translated shaders")
    console.result([options.model], {"model": options.model, "restored_stages": stages}, as_json=options.json)


def _example(options: argparse.Namespace) -> None:
    if options.model or options.d4r_dir:
        raise UsageError("the example brings its own model and checkout", "leave out MODEL and --d4r-dir")
    root = _path("build/rr_native/example")
    if not root.exists():
        from rr_native import standin

        standin.create(root)
    options.capture, options.model, options.d4r_dir = root / "capture", root / "model", root / "d4r"
    _build(options, expect_pin=False)


def _request(options: argparse.Namespace) -> Request:
    variables = {name: value for name, value in os.environ.items() if name.startswith("D4R_") and name != FUSE}
    if os.environ.get(FUSE) == "1" if options.fuse is None else options.fuse:
        variables[FUSE] = "1"
    output = options.output or options.model
    return Request(
        capture=_path(options.capture),
        model=options.model,
        d4r=options.d4r_dir or _path(os.environ.get("D4R_DIR") or "."),
        frame=options.frame,
        stages=tuple(stage for stage in NATIVE_STAGES if stage in (options.stage or NATIVE_STAGES)),
        defines=tuple(options.define or ()),
        variables=variables,
        output=output,
        work=(options.work or output / DEFAULT_WORK) / WORK_SUBFOLDER,
        jobs=options.jobs,
        dump_memory=options.dump_memory << 30,
    )


def _refuse_build_options(options: argparse.Namespace) -> None:
    defaults = parser()
    for name, value in vars(options).items():
        if name not in _SHARED_OPTIONS and value != defaults.get_default(name):
            raise UsageError(f"{options.capture} takes no --{name.replace('_', '-')}", "leave it out")


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _path(word: str) -> Path:
    # A shell leaves the tilde of --work=~/x alone.
    return Path(os.path.realpath(os.path.expanduser(word)))


def _count(word: str) -> int:
    if not re.fullmatch("0*[1-9][0-9]{0,5}", word):
        raise argparse.ArgumentTypeError(f"{word!r} is not a whole number from 1 to 999999")
    return int(word)


def _define(word: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*(=.*)?", word, re.ASCII):
        raise argparse.ArgumentTypeError(f"{word!r} is not NAME or NAME=VALUE on one line")
    return word
