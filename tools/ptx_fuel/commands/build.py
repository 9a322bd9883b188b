"""`build`: compile and meter an algorithm in TIG's tree."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from gpuforge.base import console, receipts
from gpuforge.errors import UsageError
from ptx_fuel.commands import arguments
from ptx_fuel.compiling import outputs, tig, toolchain
from ptx_fuel.compiling.sources import Settings


def declare(parser: argparse.ArgumentParser) -> None:
    arguments.add_common(parser, "tig")
    parser.add_argument("algorithm", metavar="ALGORITHM", help="its folder's name")
    add_tree(parser)
    parser.add_argument("-o", "--output", type=Path, metavar="OUT", help="where to write (default: in the tree)")
    arguments.add_skip(parser)
    arguments.add_stack(parser, None)


def add_tree(parser: argparse.ArgumentParser) -> None:
    """The options that find an algorithm's sources."""
    add = parser.add_argument
    add("--challenge", metavar="NAME", help="the algorithm's challenge (default: $CHALLENGE)")
    add("--extra-cu-files", action="extend", nargs="*", default=[], type=Path, metavar="FILE", help="more to meter")
    add("--root", type=Path, default=Path(), metavar="DIR", help="TIG's tree (default: .)")


def challenge_of(options: argparse.Namespace) -> str:
    challenge: str | None = options.challenge or os.environ.get("CHALLENGE")
    if not challenge:
        raise UsageError("no challenge is named", "give --challenge, or set CHALLENGE")
    return challenge


def main(options: argparse.Namespace) -> None:
    challenge = challenge_of(options)
    sources = tig.sources(options.root, challenge, options.algorithm, options.extra_cu_files)
    output = options.output or tig.output(options.root, challenge, options.algorithm)

    def rebuild(folder: Path) -> list[str]:
        extra = (f"--extra-cu-files={receipts.relative(path, folder)}" for path in options.extra_cu_files)
        root = receipts.relative(options.root, folder)
        return ["build", options.algorithm, f"--challenge={challenge}", f"--root={root}", *extra]

    settings = Settings(options.profile, options.arch, sorted(set(options.skip)), options.stack)
    made = outputs.produce(sources, settings, toolchain.for_tig(options.nvcc, options.ptxas), output, rebuild)
    console.result([made["path"]], made, as_json=options.json)
