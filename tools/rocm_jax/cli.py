"""The command line."""

import argparse
import importlib
import os
import sys
from typing import List, Optional, Sequence

from gpuforge.audit import manylinux
from gpuforge.base import command_line, console
from gpuforge.errors import MissingError
from rocm_jax.inputs import bazel, rocm

__all__ = ["main", "parser"]

_COMMANDS = {
    "build": "build, repair and audit JAX's wheels for ROCm (the default command)",
    "repair": "give wheels a true manylinux tag, without bundling ROCm",
    "audit": "show which GPUs and systems a wheel, library, folder or installed package runs on",
    "example": "run the whole pipeline on a stand-in JAX tree, under build/rocm_jax/",
    "zipapp": "write this tool as one file, to copy into a container",
}


def parser() -> argparse.ArgumentParser:
    summary = "Build JAX's wheels for ROCm, failing before the long build."
    whole = command_line.Parser(prog="rocm-jax", description=summary)
    subparsers = whole.add_subparsers(dest="command", metavar="COMMAND", prog="rocm-jax")
    commands = {name: subparsers.add_parser(name, help=text, description=text) for name, text in _COMMANDS.items()}
    build, repair, audit, example, zipapp = commands.values()

    build.usage = "rocm-jax [build] JAX_PATH [options]"
    build.epilog = f"Other commands, each with its own --help: {', '.join(list(_COMMANDS)[1:])}."
    _add_build_options(build)
    repair.add_argument("wheels", nargs="+", metavar="WHEEL", help="a .whl file")
    audit.add_argument("wheels", nargs="*", metavar="PATH", help="a wheel, a library, a file of GPU code or a folder")
    summary = "audit each ROCm package that this Python can import"
    audit.add_argument("--installed", metavar="PYTHON", action="append", help=summary)
    for each in (repair, audit):
        summary = "exit with 3 unless there is code for all of these; `local` is this machine's GPUs"
        each.add_argument("--gpu-targets", metavar="LIST", action="append", help=summary)
    repair.add_argument("--wheelhouse", metavar="DIR", default="wheelhouse", help="the output (default: %(default)s)")
    for each in (build, repair):
        summary = "the tag to repair to (default: %(default)s)"
        each.add_argument("--plat", metavar="TAG", default=manylinux.DEFAULT, type=manylinux.canonical, help=summary)
        summary = "an interpreter to try before those in /opt/python and on PATH; repeatable"
        each.add_argument("--python", metavar="FILE", action="append", default=[], type=os.path.abspath, help=summary)
    for each in (build, example):
        each.add_argument("--dry-run", action="store_true", help="print the plan and its problems, and build nothing")
    summary = "the file to write (default: %(default)s)"
    zipapp.add_argument("-o", "--output", metavar="FILE", default="build/rocm_jax/rocm-jax.pyz", help=summary)
    for each in commands.values():
        each.add_argument("--json", action="store_true", help="print the result as one JSON object")
    example.set_defaults(**vars(build.parse_args(["."])))
    return whole


def main(argv: Optional[Sequence[str]] = None) -> int:
    arguments = _normalized(list(sys.argv[1:] if argv is None else argv))

    def run() -> None:
        if not sys.platform.startswith("linux"):
            raise MissingError("rocm-jax runs only on Linux", "run it in a Linux container")
        options, unknown = parser().parse_known_args(arguments)
        if unknown:  # They may be meant for Bazel, and argparse would repeat the secrets in them.
            parser().error(f"unrecognized arguments: {' '.join(map(bazel.masked, unknown))}")
        importlib.import_module(f"rocm_jax.commands.{options.command}").run(options)

    return console.guard(run)


def _normalized(arguments: List[str]) -> List[str]:
    """Name the default command; and join `--bazel-option --x`, where argparse would see two options."""
    normalized = [] if arguments and arguments[0] in (*_COMMANDS, "--version") else ["build"]
    for word in arguments:
        if normalized[-1:] == ["--bazel-option"]:
            normalized[-1] += "=" + word
        else:
            normalized.append(word)
    return normalized


def _add_build_options(build: argparse.ArgumentParser) -> None:
    add = build.add_argument
    add("jax_path", metavar="JAX_PATH", help="a checkout of JAX 0.4.36 or newer")
    add(
        "--rocm-version",
        metavar="X.Y.Z",
        help="the ROCm to build against (default: 6.1.1, or a newer major that is found)",
    )
    add(
        "--rocm-path", metavar="DIR", help="where ROCm is (default: /opt/rocm-VERSION, else /opt/rocm, else rocm-sdk's)"
    )
    add("--rocm-sdk", action="store_true", help="take ROCm from `rocm-sdk path --root`, even if /opt has one")
    add(
        "--wheels",
        metavar="LIST",
        help="which of jaxlib, plugin and pjrt to compile (default: all; from JAX 0.10.1, not an unchanged jaxlib)",
    )
    add(
        "--jaxlib-from-pypi",
        action="store_true",
        help="put the published jaxlib in the wheelhouse, and do not compile it",
    )
    add("--version-suffix", metavar="SUFFIX", help="such as +rocm7.1.0 (default: $ML_WHEEL_VERSION_SUFFIX)")
    add("--git-hash", metavar="HASH", help="the commit to record in the wheels (default: from JAX 0.10.1, its HEAD)")
    add(
        "--python-versions", metavar="LIST", help="CPythons to build for (default: 3.10 and 3.12, if this JAX has them)"
    )
    add(
        "--xla-path",
        metavar="DIR",
        default=os.environ.get("JAXCI_XLA_GIT_DIR"),
        help="an XLA checkout in the place of JAX's pin (default: $JAXCI_XLA_GIT_DIR)",
    )
    add(
        "--compiler",
        choices=["gcc", "clang", "hermetic"],
        help="the host compiler (default: gcc; from JAX 0.7.1, clang; from 0.10.2, Bazel's hermetic clang)",
    )
    add(
        "--clang-path", metavar="FILE", help="compile with this clang (default: the highest /usr/lib/llvm-N, else PATH)"
    )
    add(
        "--gpu-targets",
        metavar="LIST",
        action="append",
        help="GPUs to compile for and to require, such as gfx90a:xnack+, gfx11-generic or local"
        f" (default: {rocm.DEFAULT_TARGETS.replace(',', ', ')})",
    )
    add("--wheelhouse", metavar="DIR", help="where wheels go (default: JAX_PATH/wheelhouse)")
    add("--bazel-option", metavar="OPT", action="append", default=[], help="an option for Bazel's build; repeatable")
    add("--remote-cache", metavar="URL", help="a Bazel remote cache")
    add("--remote-executor", metavar="URL", help="a Bazel remote execution service")
    add(
        "--write-rocm-targets", action="store_true", help="write bin/target.lst and .info/version into the ROCm install"
    )
    add("--check", action="store_true", help="run every check that comes before the build, and stop")
