"""`rocm-jax audit`: what is really inside wheels, libraries and installed packages."""

import argparse
import os
from itertools import zip_longest
from typing import Any, Dict, List, Optional, Sequence

from gpuforge.audit import findings, installed, packages, stacks, tags, targets, verdicts
from gpuforge.audit.gpus import launching
from gpuforge.audit.packages import Package
from gpuforge.base import console
from gpuforge.errors import MismatchError, Problems, UsageError
from rocm_jax.audit import checks, reports


def run(options: argparse.Namespace) -> None:
    if not options.wheels and not options.installed:
        raise UsageError("there is nothing to audit", "name a wheel, a library or a folder, or pass --installed PYTHON")
    wanted = targets.parse(options.gpu_targets)
    problems = Problems()
    named = [each for path in options.wheels for each in problems.attempt(packages.read, path, problems) or []]
    results = []
    for name in options.installed or [None]:
        results += _audit(named, problems.attempt(installed.find, name) if name else None, wanted, problems)
    if results or not problems.failures:
        lines = [line for result in results for line in reports.described(result)]
        console.result(lines, {"wheels": results, "wanted_targets": wanted}, as_json=options.json)
    if wanted and not problems.failures:
        console.note(f"there is code for {', '.join(wanted)}")
    for untruth in filter(None, (tags.untruth(package.wheel) for package in named if package.wheel)):
        problems.add(untruth)
    problems.raise_if_any()


def _audit(
    named: List[Package], python: Optional[installed.Python], wanted: Sequence[str], problems: Problems
) -> List[Dict[str, Any]]:
    present = installed.read(python, problems, named) if python else []
    audited = named + list(filter(_uses_rocm, present))
    if python and len(audited) == len(named):
        console.note(f"{python.label} has no package that uses ROCm")
    judged = verdicts.Auditor(present + named, targets.Machine(wanted), python).judge(audited) if wanted else []
    codes = checks.check_together([verdict.package for verdict in judged] or audited, wanted, problems)
    # Verdicts add what a package's own code does not show: that it would not load, or that a system's library fails.
    is_explained = bool(problems.failures)
    for label, each in ((verdict.package.label, each) for verdict in judged for each in verdict.problems):
        is_own_code = each.gpu and each.file and not os.path.isabs(each.file)
        if each.outcome == findings.UNKNOWN and not is_explained:
            problems.add(UsageError(f"{label}: {each.sentence}", each.fix))
        elif each.outcome != findings.UNKNOWN and not is_own_code:
            problems.add(MismatchError(f"{label}: {each.sentence}", each.fix))
    checks.check_pairs(audited, problems)
    return [
        reports.full(package, code, wanted, verdict) for package, code, verdict in zip_longest(audited, codes, judged)
    ]


def _uses_rocm(package: Package) -> bool:
    stacks_used = {*launching.vendors(package), *map(stacks.stack_of, package.needed_libraries)}
    return stacks.ROCM in stacks_used or any(each.unknown for each in package.binaries.values())
