"""AMD GPU target IDs, such as gfx942 or gfx90a:xnack+."""

import itertools
import re
from typing import Iterable, List, Optional, Set, Tuple

from rocm_jax.errors import UsageError

DEFAULT = "gfx900,gfx906,gfx908,gfx90a,gfx942,gfx1030,gfx1100,gfx1101,gfx1200,gfx1201"
# For a ROCm that does not say which processors it can compile for.
KNOWN = frozenset(
    "gfx" + number
    for numbers in (
        "700 701 702 703 704 705 801 802 803 805 810 900 902 904 906 908 909 90a 90c 940 941 942 950",
        "1010 1011 1012 1013 1030 1031 1032 1033 1034 1035 1036 1100 1101 1102 1103 1150 1151 1152 1153",
        "1200 1201 1250 1251 9-generic 9-4-generic 10-1-generic 10-3-generic 11-generic 12-generic",
    )
    for number in numbers.split()
)

_FEATURES = ("sramecc", "xnack")
_SHAPE = r"gfx(\d{1,2}\d[0-9a-f]|\d+(-\d+)?-generic)(:sramecc[+-])?(:xnack[+-])?"


def split(listing: str) -> List[str]:
    """The IDs in a list with commas, semicolons or spaces: once each, in one spelling and one order."""
    parts = [word.split(":") for word in re.findall(r"[^\s,;]+", listing.lower())]
    if not parts:
        raise UsageError("--gpu-targets is empty", "name the GPUs, as in --gpu-targets gfx90a,gfx942")
    return ordered(":".join([name, *sorted(features)]) for name, *features in parts)


def parse(listing: Optional[str]) -> List[str]:
    """For a wheel that exists already, whose processors may be newer than any that we know."""
    return [] if listing is None else [checked(target) for target in split(listing)]


def checked(target: str) -> str:
    if not re.fullmatch(_SHAPE, target):
        raise UsageError(f"{target!r} is not a gfx target", "write it like gfx942, gfx1100 or gfx90a:xnack+")
    return target


def processor(target: str) -> str:
    return target.partition(":")[0]


def ordered(targets: Iterable[str]) -> List[str]:
    return sorted(set(targets), key=lambda target: (len(processor(target)), target))


def covered(wanted: str, present: Iterable[str]) -> bool:
    """Whether code for the targets `present` runs on every GPU that `wanted` describes."""
    return _modes(wanted) <= {mode for target in present for mode in _modes(target)}


def _modes(target: str) -> Set[Tuple[str, ...]]:
    """Code that does not name a feature runs with it on or off."""
    name, *stated = target.split(":")
    settings = [[feature + sign for sign in "+-"] for feature in _FEATURES]
    return set(itertools.product([name], *([each for each in both if each in stated] or both for both in settings)))
