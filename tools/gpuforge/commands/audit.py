"""`audit`: will these packages run on this GPU, and if not, why?"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any

from gpuforge.audit import findings, installed, manylinux, targets, verdicts
from gpuforge.audit.gpus import amd, nvidia
from gpuforge.audit.packages import Package
from gpuforge.audit.verdicts import Verdict
from gpuforge.base import command_line, console
from gpuforge.errors import MismatchError, Problems, UsageError


def parser() -> argparse.ArgumentParser:
    result = command_line.Parser(
        prog="gpuforge audit",
        description="Say whether packages will run on a GPU, and if not, why. Nothing of them is run.",
        epilog="Exits with 0 if all of it runs, 3 if something does not, and 2 if that cannot be told.",
    )
    result.add_argument("paths", nargs="*", metavar="PATH", help="a wheel, a folder, a library or a program")
    result.add_argument(
        "--installed",
        metavar="PYTHON",
        action="append",
        help="a Python or a virtual environment: audit its packages, and each PATH as if it were installed there "
        "(default, with no PATH: the active environment)",
    )
    result.add_argument(
        "--gpu-targets",
        metavar="LIST",
        action="append",
        help="GPUs such as sm_120 or gfx1100, all of which must work; repeatable (default: `local`, this machine's)",
    )
    result.add_argument(
        "--driver",
        metavar="VERSION",
        help="NVIDIA's driver, such as 570.86, or the CUDA version that it supports, such as 12.8 "
        "(default: this machine's for its own GPUs, and else any)",
    )
    result.add_argument("--json", action="store_true", help="print one JSON object")
    return result


def main(argv: Sequence[str] | None = None) -> int:
    return console.guard(lambda: _audit(parser().parse_args(argv)))


def _audit(options: argparse.Namespace) -> int:
    machine = targets.machine(options.gpu_targets or ["local"], options.driver)
    environments = [path for path in options.paths if installed.is_environment(path)] + (options.installed or [])
    pythons = [installed.find(name) for name in environments or ([] if options.paths else [installed.active()])]
    problems = Problems()
    named: list[Package] = []
    for path in options.paths:
        if path not in environments:
            with console.progress(f"reading {path}"):
                named += problems.attempt(installed.at, path, problems) or []
    # Of the wheels or installed packages in a folder, only those that have to do with a GPU are worth a line.
    chosen = [each for each in named if each.path in options.paths or verdicts.uses_gpu(each)] or named
    results = [each for python in pythons for each in _judge(named, chosen, python, machine, problems)]
    if not pythons:
        results = verdicts.Auditor(named, machine).judge(chosen)

    outcomes = [verdict.outcome for verdict in results] + ([findings.UNKNOWN] if problems.failures else [])
    outcome = max(outcomes, key=findings.OUTCOMES.index, default=findings.UNKNOWN)
    details = {
        "verdict": outcome,
        "gpu_targets": machine.gpus,
        "driver_cuda": manylinux.dotted(machine.driver.cuda) if machine.driver else None,
        "packages": list(map(_as_data, results)),
        "errors": [failure.cause for failure in problems.failures],
    }
    # The worst come last, where the eye falls.
    lines = []
    for verdict in sorted(results, key=lambda verdict: findings.OUTCOMES.index(verdict.outcome)):
        lines += [f"{verdict.package.label}: {verdict.summary}", *(f"  note: {each}" for each in verdict.remarks)]
    console.result(map(console.printable, lines), details, as_json=options.json)
    for failure in problems.failures:
        console.note(f"error: {failure}")
    if outcome in (findings.PARTIAL, findings.NO):
        return MismatchError.exit_code
    return UsageError.exit_code if outcome == findings.UNKNOWN else 0


def _judge(
    named: list[Package], chosen: list[Package], python: installed.Python, machine: targets.Machine, problems: Problems
) -> list[Verdict]:
    present = installed.read(python, problems, named)
    audited = chosen + list(filter(verdicts.uses_gpu, present))
    if not audited:
        cause = f"{python.label} has no package with GPU code, nor one that links to CUDA, ROCm or PyTorch"
        problems.add(UsageError(cause, "activate the environment that you mean, or name it with --installed"))
    with console.progress(f"checking {len(audited)} packages against {', '.join(machine.gpus)}"):
        return verdicts.Auditor(present + named, machine, python).judge(audited)


def _as_data(verdict: Verdict) -> dict[str, Any]:
    package = verdict.package
    nvidias = nvidia.targets(each.cuda for each in package.binaries.values() if each.cuda)
    return {
        "path": package.path,
        "package": package.distribution or None,
        "version": package.version or None,
        "verdict": verdict.outcome,
        "summary": verdict.summary,
        "min_driver": nvidia.branch_for(verdict.cuda) if verdict.cuda else None,
        "min_driver_cuda": manylinux.dotted(verdict.cuda) if verdict.cuda else None,
        "code_for": [*nvidias, *amd.coverage(package).targets],
        "conditions": verdict.conditions,
        "problems": [
            {
                "file": each.file or None,
                "gpu": each.gpu or None,
                "verdict": each.outcome,
                "cause": each.sentence,
                "fix": each.fix,
            }
            for each in verdict.problems
        ],
        "remarks": verdict.remarks,
    }
