"""Judging a wheel: what it needs from the system, which GPUs it runs on, and whether its tags are true."""

import os
import re
from typing import Any, Dict, List, Optional, Sequence, Tuple

from rocm_jax.errors import MismatchError, Problems
from rocm_jax.gpu import targets
from rocm_jax.wheel import manylinux, wheel_names, wheels
from rocm_jax.wheel.wheels import Wheel

_ROCM_LIBRARY = re.compile(r"lib(amd|hip|hsa|roc|rccl|MIOpen|migraphx)")


def read_all(paths: Sequence[str], wanted: Sequence[str], problems: Problems) -> List[Wheel]:
    """The wheels that can be read, each checked for the wanted targets. One at least must have GPU code."""
    found = [wheel for wheel in (problems.attempt(wheels.read, path) for path in paths) if wheel]
    for wheel in found:
        problems.attempt(check_targets, wheel, wanted)
    if wanted and not problems.failures and not any(each.bundles for wheel in found for each in wheel.natives.values()):
        problems.add(
            MismatchError(f"no wheel has code for {', '.join(wanted)}, nor for any GPU", "name the ROCm plugin too")
        )
    return found


def needed_libraries(wheel: Wheel) -> List[str]:
    """Every library that the wheel links to, apart from those that each manylinux system has."""
    needed = {name for native in wheel.natives.values() for name in native.library.needed}
    return sorted(name for name in needed if not manylinux.provides(name))


def newest_symbols(wheel: Wheel) -> List[str]:
    return [f"{family}_{manylinux.dotted(version)}" for family, version in sorted(_newest_versions(wheel).items())]


def missing_targets(wheel: Wheel, wanted: Sequence[str]) -> Dict[str, List[str]]:
    """Each wanted target that the wheel cannot run on, with the libraries at fault.

    A kernel fails at launch if its own bundle lacks the target, so every bundle must have it. Of the wheels with no
    GPU code, only the plugin is wrong.
    """
    bundles = [(name, bundle) for name, native in wheel.natives.items() for bundle in native.bundles]
    if not bundles and wheel.name.role == wheel_names.PLUGIN:
        return {target: [] for target in wanted}
    lacking = {each: sorted({name for name, bundle in bundles if not targets.covered(each, bundle)}) for each in wanted}
    return {target: names for target, names in lacking.items() if names}


def check_targets(wheel: Wheel, wanted: Sequence[str]) -> None:
    missing = missing_targets(wheel, wanted)
    if missing:
        at_fault = sorted({name for names in missing.values() for name in names})
        raise MismatchError(
            f"{os.path.basename(wheel.path)} has no code for {', '.join(missing)}"
            + (f" in {', '.join(at_fault)}" if at_fault else ", nor for any GPU"),
            "build it with them (a Bazel option or rc file can override the list), or drop them from --gpu-targets",
        )


def check_tags(wheel: Wheel) -> None:
    name, floor = os.path.basename(wheel.path), _glibc_floor(wheel)
    if wheel.tags != wheel.name.tags:
        raise MismatchError(f"{name} is tagged {', '.join(wheel.tags) or 'nothing'} inside", "repair it")
    for platform in wheel.name.platform.split("."):
        promised = manylinux.glibc_of(platform)
        if floor and promised and floor[:2] > promised:
            raise MismatchError(
                f"{name} needs glibc {manylinux.dotted(floor)}, so its tag {platform} is not true",
                "repair it with a newer --plat, or build it in a manylinux container",
            )


def report(wheel: Wheel, wanted: Sequence[str]) -> Dict[str, Any]:
    """What `--json` and the receipt say of the wheel."""
    inside = {os.path.basename(name) for name in wheel.payload}
    external = [name for name in needed_libraries(wheel) if name not in inside]
    natives = wheel.natives.values()
    anywhere = targets.ordered(target for native in natives for bundle in native.bundles for target in bundle)
    partial = missing_targets(wheel, anywhere)
    floor = _glibc_floor(wheel)
    return {
        "tags": wheel.tags,
        "glibc": manylinux.dotted(floor) if floor else None,
        "rocm_libraries": [name for name in external if _ROCM_LIBRARY.match(name)],
        "other_libraries": [name for name in external if not _ROCM_LIBRARY.match(name)],
        "run_paths": sorted({native.library.run_path for native in natives if native.library.run_path}),
        "gpu_targets": [target for target in anywhere if target not in partial],
        "partial_targets": list(partial),
        "missing_targets": list(missing_targets(wheel, wanted)),
    }


def described(facts: Dict[str, Any]) -> List[str]:
    """A report, for people."""
    always = [
        ("tags", facts["tags"]),
        ("glibc floor", [facts["glibc"] or "none"]),
        ("ROCm libraries", facts["rocm_libraries"] or ["none"]),
        ("gfx targets", facts["gpu_targets"] or ["none"]),
    ]
    if_any = [
        ("only in part", facts["partial_targets"]),
        ("missing", facts["missing_targets"]),
        ("other libraries", facts["other_libraries"]),
    ]
    return [
        facts["path"],
        *(f"  {label:<16} {' '.join(arguments)}" for label, arguments in always + if_any if arguments),
    ]


def _glibc_floor(wheel: Wheel) -> Optional[Tuple[int, ...]]:
    return _newest_versions(wheel).get("GLIBC")


def _newest_versions(wheel: Wheel) -> Dict[str, Tuple[int, ...]]:
    return manylinux.newest(version for native in wheel.natives.values() for version in native.library.symbol_versions)
