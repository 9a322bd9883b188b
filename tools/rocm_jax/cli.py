"""The command line."""

import argparse
import importlib
import os
import re
import sys
from typing import Any, List, Optional, Sequence

from rocm_jax import __version__, console, credentials, manylinux, targets
from rocm_jax.errors import MissingError

_COMMANDS = {
    "build": "build, repair and audit JAX's wheels for ROCm (the default command)",
    "repair": "give wheels a true manylinux tag, without bundling ROCm",
    "audit": "show the tags, glibc floor, ROCm libraries and gfx targets of wheels",
    "example": "run the whole pipeline on a stand-in JAX tree, under build/rocm_jax/",
    "zipapp": "write this tool as one file, to copy into a container",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> Any:
        """argparse repeats the words that it does not understand, and they may hold a password."""
        super().error(re.sub(r"\S+", lambda word: credentials.masked(word.group()), message))


def parser() -> argparse.ArgumentParser:
    whole = _Parser(prog="rocm-jax", description="Build JAX's wheels for ROCm, failing before the long build.")
    whole.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    subparsers = whole.add_subparsers(dest="command", metavar="COMMAND", prog="rocm-jax")
    commands = {name: subparsers.add_parser(name, help=text, description=text) for name, text in _COMMANDS.items()}
    build, repair, audit, example, zipapp = commands.values()

    build.usage = "rocm-jax [build] JAX_PATH [options]"
    build.epilog = f"Other commands, each with its own --help: {', '.join(list(_COMMANDS)[1:])}."
    _add_build_options(build)
    for each in (repair, audit):
        each.add_argument("wheels", nargs="+", metavar="WHEEL", help="a .whl file")
        each.add_argument("--gpu-targets", metavar="LIST", help="exit with 3 unless the wheels have code for all these")
    repair.add_argument(
        "--wheelhouse", metavar="DIR", default="wheelhouse", help="where wheels go (default: %(default)s)"
    )
    for each in (build, repair):
        each.add_argument(
            "--plat", metavar="TAG", default=manylinux.DEFAULT, help="the tag to repair to (default: %(default)s)"
        )
        each.add_argument(
            "--python",
            metavar="FILE",
            action="append",
            default=[],
            type=os.path.abspath,
            help="an interpreter to try before those in /opt/python and on PATH; repeatable",
        )
    for each in (build, example):
        each.add_argument("--dry-run", action="store_true", help="print the plan and its problems, and build nothing")
    zipapp.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        default="build/rocm_jax/rocm-jax.pyz",
        help="the file to write (default: %(default)s)",
    )
    for each in commands.values():
        each.add_argument("--json", action="store_true", help="print the result as one JSON object")
    example.set_defaults(**vars(build.parse_args(["."])))
    return whole


def _add_build_options(build: argparse.ArgumentParser) -> None:
    add = build.add_argument
    add("jax_path", metavar="JAX_PATH", help="a checkout of JAX 0.4.36 or newer")
    add("--rocm-version", metavar="X.Y.Z", default="6.1.1", help="the ROCm to build against (default: %(default)s)")
    add("--rocm-path", metavar="DIR", help="where ROCm is (default: /opt/rocm-VERSION, else /opt/rocm)")
    add(
        "--python-versions", metavar="LIST", default="3.10.19,3.12", help="CPythons to build for (default: %(default)s)"
    )
    add("--xla-path", metavar="DIR", help="an XLA checkout to use instead of the one that JAX pins")
    add(
        "--compiler",
        choices=["gcc", "clang"],
        default="gcc",
        help="the host compiler; JAX 0.7.1 and newer always use clang (default: %(default)s)",
    )
    add(
        "--clang-path", metavar="FILE", help="compile with this clang (default: the highest /usr/lib/llvm-N, else PATH)"
    )
    add(
        "--gpu-targets",
        metavar="LIST",
        default=targets.DEFAULT,
        help=f"GPUs to compile for, and to require in the wheels (default: {targets.DEFAULT.replace(',', ', ')})",
    )
    add("--wheelhouse", metavar="DIR", help="where wheels go (default: JAX_PATH/wheelhouse)")
    add("--bazel-option", metavar="OPT", action="append", default=[], help="an option for Bazel's build; repeatable")
    add("--remote-cache", metavar="URL", help="a Bazel remote cache")
    add("--remote-executor", metavar="URL", help="a Bazel remote execution service")
    add(
        "--write-rocm-targets", action="store_true", help="write bin/target.lst and .info/version into the ROCm install"
    )
    add("--check", action="store_true", help="run every check that comes before the build, and stop")


def main(argv: Optional[Sequence[str]] = None) -> int:
    if not sys.platform.startswith("linux"):
        console.note("error: rocm-jax runs only on Linux\nfix: run it in a Linux container")
        return MissingError.exit_code
    words = _spelled_out(list(sys.argv[1:] if argv is None else argv))

    def run() -> None:
        options = parser().parse_args(words)
        importlib.import_module(f"rocm_jax.commands.{options.command}").run(options)

    return console.guard(run)


def _spelled_out(words: List[str]) -> List[str]:
    """Name the default command; and join `--bazel-option --x`, where argparse would see two options."""
    spelled = [] if words and words[0] in (*_COMMANDS, "--version") else ["build"]
    for word in words:
        if spelled[-1:] == ["--bazel-option"]:
            spelled[-1] += "=" + word
        else:
            spelled.append(word)
    return spelled
