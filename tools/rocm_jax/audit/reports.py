"""What an audit says of a package, as data and for people."""

import os
from typing import Any, Dict, List, Optional, Sequence

from gpuforge.audit import manylinux, stacks, tags
from gpuforge.audit.gpus import amd
from gpuforge.audit.gpus.amd import Coverage
from gpuforge.audit.packages import Package
from gpuforge.audit.verdicts import Verdict
from gpuforge.binaries import gfx
from rocm_jax.audit import checks

_MOST_LINES = 6
_TAG_REMARKS = {True: "", False: " (not true)", None: " (unknown whether true)"}


def summary(package: Package, code: Coverage, wanted: Sequence[str]) -> Dict[str, Any]:
    """What a receipt stores of a wheel, and `build` and `repair` print."""
    own = set(map(os.path.basename, package.files))
    external = [name for name in package.needed_libraries if name not in own]
    floor = manylinux.newest(package.symbol_versions).get("GLIBC")
    hosts = [binary.host for binary in package.binaries.values() if binary.host]
    return {
        "tags": package.wheel.tags if package.wheel else [],
        "glibc": manylinux.dotted(floor) if floor else None,
        "rocm_libraries": [name for name in external if stacks.stack_of(name) == stacks.ROCM],
        "other_libraries": [name for name in external if stacks.stack_of(name) != stacks.ROCM],
        "run_paths": sorted({host.runpath or host.rpath for host in hosts} - {""}),
        "gpu_targets": [target for target in code.targets if code.runs_on(target)],
        "partial_targets": [target for target in code.targets if not code.runs_on(target)],
        "missing_targets": checks.missing(package, code, wanted),
    }


def full(package: Package, code: Coverage, wanted: Sequence[str], verdict: Optional[Verdict] = None) -> Dict[str, Any]:
    """What `audit --json` prints."""
    wheel = package.wheel
    candidates = [member for each in code.targets for member in gfx.members(gfx.processor(each))]
    newest = manylinux.newest(package.symbol_versions)
    judged = (".aks2",) if amd.aotriton_targets(package) else ()
    skipped = {name: each.skipped for name, each in package.binaries.items() if not name.endswith(judged)}
    folders = {gpu: [code.folders[name] for name in code.lacking(gpu) if name in code.folders] for gpu in wanted}
    return {
        "path": package.path,
        "verdict": verdict.outcome if verdict else None,
        "summary": verdict.summary if verdict else None,
        **summary(package, code, wanted),
        "package": package.distribution or None,
        "version": package.version or None,
        "tags_true": tags.verdict(wheel) if wheel else None,
        "oldest_platform": tags.oldest_platform(wheel) if wheel else None,
        "glibcxx": manylinux.dotted(newest["GLIBCXX"]) if "GLIBCXX" in newest else None,
        "runs_on": [each for each in gfx.ordered(candidates) if code.runs_on(each)],
        "lacking": {target: code.lacking(target) for target in checks.missing(package, code, wanted)},
        "folders_lacking": {target: each for target, each in folders.items() if each},
        "unknown_targets": [target for target in wanted if code.runs_on(target) is None],
        "unknown": code.unknown,
        "skipped": {name: why for name, why in skipped.items() if why},
        "kpack_archives": sorted({place for places in code.archives.values() for place in places}),
        "record": list(wheel.misrecorded.values()) if wheel else [],
        "unknown_needs": sorted(name for name, each in package.binaries.items() if each.has_unknown_needs),
    }


def described(report: Dict[str, Any]) -> List[str]:
    nothing = "unknown" if report["unknown_needs"] else "none"
    no_targets = "unknown" if report["unknown"] else "none in every library" if report["partial_targets"] else "none"
    is_generic = any("-generic" in each for each in report["gpu_targets"])
    runs_on = " ".join(report["runs_on"]) if is_generic else ""
    if gfx.SPIRV in report["gpu_targets"]:
        runs_on = "any GPU that the installed ROCm can compile SPIR-V for"
    rows = [
        ("tags", " ".join(report["tags"]) + _TAG_REMARKS[report["tags_true"]] if report["tags"] else ""),
        ("glibc floor", report["glibc"] or nothing),
        ("libstdc++ floor", "GLIBCXX_" + report["glibcxx"] if report["glibcxx"] else ""),
        ("oldest platform", report["oldest_platform"]),
        ("ROCm libraries", " ".join(report["rocm_libraries"]) or nothing),
        ("gfx targets", " ".join(report["gpu_targets"]) or no_targets),
        ("runs on", runs_on),
        ("only in part", " ".join(report["partial_targets"])),
        ("missing", " ".join(report["missing_targets"])),
        ("GPU code is in", " ".join(report["kpack_archives"])),
        ("other libraries", " ".join(report["other_libraries"])),
    ]
    for label, lines in (
        ("unknown", [f"{name}: {why}" for name, why in report["unknown"].items()]),
        ("not judged", [f"{name}: {why}" for name, why in report["skipped"].items() if name not in report["unknown"]]),
        ("stale RECORD", report["record"]),
    ):
        more = f"and {len(lines) - _MOST_LINES} more: see --json" if len(lines) > _MOST_LINES else ""
        rows += [(label, line) for line in [*lines[:_MOST_LINES], more]]
    rows.append(("verdict", report["summary"]))
    return [report["path"], *(f"  {label:<16} {text}" for label, text in rows if text)]
