"""AMD GPU target IDs, such as gfx942 or gfx90a:xnack+, and which code runs on which GPU."""

import functools
import itertools
import json
import os
import re
from typing import Any, Dict, FrozenSet, Iterable, List, Optional, Tuple

from gpuforge.base import locations
from gpuforge.errors import UsageError

# Code that the HIP runtime compiles when it loads it, for whichever GPU is there.
SPIRV = "amdgcnspirv"

_FEATURES = ("sramecc", "xnack")
_SHAPE = r"gfx(\d{1,2}\d[0-9a-f](-strict)?|\d+(-\d+)?-generic)(:sramecc[+-])?(:xnack[+-])?|" + SPIRV


@functools.lru_cache(maxsize=None)
def processors() -> Dict[str, Dict[str, Any]]:
    """LLVM's table: each processor's `elf_mach`, the `features` that its ID may name, and its `generic` target."""
    table = json.loads(locations.read_own(os.path.join(os.path.dirname(__file__), "processors.json")))
    return dict(table["processors"])


def normalized(target: str) -> str:
    name, *features = target.split(":")
    return ":".join([name, *sorted(features)])


def named(listings: Iterable[str]) -> List[str]:
    """The names in the values of --gpu-targets, each in one spelling."""
    names = re.findall(r"[^\s,;]+", ",".join(listings).lower())
    if not names:
        raise UsageError("--gpu-targets is empty", "name the GPUs, as in --gpu-targets gfx90a,gfx942")
    return list(map(normalized, names))


def checked(target: str) -> str:
    if not re.fullmatch(_SHAPE, target):
        raise UsageError(f"{target!r} is not a gfx target", "write it like gfx942, gfx1100 or gfx90a:xnack+")
    name, *stated = target.split(":")
    for setting in stated:
        if setting[:-1] not in features(name):
            raise UsageError(
                f"{target} is not a target: {name} has no {setting[:-1]} setting",
                f"write {target.replace(':' + setting, '')}",
            )
    return target


def processor(target: str) -> str:
    return target.partition(":")[0]


def features(name: str) -> List[str]:
    """A processor that is newer than the table may have either."""
    return list(processors()[name]["features"] if name in processors() else _FEATURES)


def generic_of(name: str) -> Optional[str]:
    return processors().get(name, {}).get("generic")


def members(name: str) -> List[str]:
    """The processors that code for `name` runs on: those of a generic target, or else itself."""
    return [each for each in processors() if generic_of(each) == name] or [name]


def ordered(targets: Iterable[str]) -> List[str]:
    return sorted(set(targets), key=lambda target: (len(processor(target)), target))


def covered(wanted: str, present: Iterable[str]) -> bool:
    """Whether code for the targets `present` runs on every GPU that `wanted` describes."""
    targets = set(present)
    return SPIRV in targets or _gpus(wanted) <= {gpu for target in targets for gpu in _gpus(target)}


@functools.lru_cache(maxsize=1024)
def _gpus(target: str) -> FrozenSet[Tuple[str, ...]]:
    """Each processor and setting of its features. Code that does not name a feature runs with it on or off."""
    name, *stated = target.split(":")

    def settings(feature: str) -> List[str]:
        both = [feature + "+", feature + "-"]
        return [each for each in both if each in stated] or both

    return frozenset(
        gpu for member in members(name) for gpu in itertools.product([member], *map(settings, features(member)))
    )
