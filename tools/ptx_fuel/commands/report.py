"""`report`: what a source would cost, or what a run did."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gpuforge.base import console
from gpuforge.errors import UsageError
from gpuforge.store import publish
from ptx_fuel import contract
from ptx_fuel.commands import arguments, build
from ptx_fuel.compiling import tig, toolchain
from ptx_fuel.compiling.sources import Settings
from ptx_fuel.coverage import lcov, project
from ptx_fuel.data import runfile
from ptx_fuel.reporting import cost_report, costs, markup, run_page, runs


def declare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    arguments.add_input(parser, "a .cu or .ptx file, a RUN.json, or an algorithm in TIG's tree")
    for flag, text in {"--html": "write one page", "--lcov": "write a run's line coverage"}.items():
        add(flag, nargs="?", const="-", metavar="FILE", help=f"{text} (default: to stdout)")
    arguments.add_top(parser)
    add("--profile", choices=contract.PROFILES, help="prices (default: weighted, or tig for an algorithm)")
    build.add_tree(parser)
    arguments.add_skip(parser)
    arguments.add_compilers(parser)
    arguments.add_json(parser)


def main(options: argparse.Namespace) -> None:
    asked = {kind: vars(options)[kind] for kind in ("html", "lcov") if vars(options)[kind] is not None}
    if len(asked) > 1 and ("-" in asked.values() or len(set(map(os.path.realpath, asked.values()))) == 1):
        raise UsageError("--html and --lcov cannot share a file or stdout", "name a file for each")
    for kind, name in asked.items():
        if name != "-":
            runfile.check_output(Path(name), "such a report", re.escape(markup.START if kind == "html" else lcov.START))
    is_run = options.input.lower().endswith(".json") and not options.challenge
    lines, data, documents = _of_run(options) if is_run else _of_source(options)
    if "-" in asked.values():
        console.result(documents.values(), data | documents, as_json=options.json)
    elif asked:
        for kind, name in asked.items():
            publish.file(Path(name), f"{documents[kind]}\n".encode(errors="replace"))
        paths = [Path(name).absolute() for name in asked.values()]
        console.result(paths, data | {"path": paths[0], "paths": paths}, as_json=options.json)
    else:
        console.result(lines, data, as_json=options.json)


def _of_run(options: argparse.Namespace) -> tuple[Iterable[str], dict[str, Any], dict[str, str]]:
    run, documents = runfile.read(Path(options.input)), {}
    if options.profile not in (None, run.profile):
        raise UsageError(f"{options.input} was recorded under the profile {run.profile}", "give --profile to `exec`")
    covered = project.of(run)
    if options.lcov is not None:
        if not run.complete:
            console.warn(f"{options.input} is not complete, so lines that did run may be shown as never reached")
        documents["lcov"] = lcov.tracefile(covered)
    if options.html is not None:
        documents["html"] = run_page.html(run, covered, options.top)
    return runs.lines(run, covered, options.top), runs.to_data(run, covered, options.top), documents


def _of_source(options: argparse.Namespace) -> tuple[Iterable[str], dict[str, Any], dict[str, str]]:
    if options.lcov is not None:
        raise UsageError("only a run has coverage", "name the RUN.json that `ptx-fuel exec --lines` wrote")
    if options.challenge or (os.environ.get("CHALLENGE") and not Path(options.input).suffix):
        sources = tig.sources(options.root, build.challenge_of(options), options.input, options.extra_cu_files)
        sources = sources._replace(defines=options.define, fast_math=options.fast_math is not False)
        sources = sources._replace(includes=list(map(os.path.abspath, options.include)))
        profile, compilers = options.profile or "tig", toolchain.for_tig(options.nvcc, options.ptxas)
    elif not options.input.lower().endswith((".cu", ".ptx")):
        fix = "name a .cu, .ptx or .json file, or give --challenge for an algorithm"
        raise UsageError(f"{options.input} is neither CUDA nor PTX nor a run", fix)
    else:
        sources = arguments.input_of(options)
        profile, compilers = options.profile or "weighted", toolchain.choose(options.nvcc, options.ptxas)
    report = costs.of(sources, Settings(profile, options.arch, options.skip), compilers)
    documents = {} if options.html is None else {"html": cost_report.html(report)}
    return cost_report.lines(report, options.top), report.to_data(), documents
