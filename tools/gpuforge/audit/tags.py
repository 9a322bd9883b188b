"""The verdict on a wheel's tags."""

import os
from typing import Dict, List, Optional

from gpuforge.audit import manylinux
from gpuforge.audit.wheels import Wheel
from gpuforge.base import console
from gpuforge.binaries import elf
from gpuforge.errors import MismatchError


def untruth(wheel: Wheel) -> Optional[MismatchError]:
    """What is wrong with its tags, if anything is known to be."""
    name = os.path.basename(wheel.path)
    if wheel.tags != wheel.name.tags:
        return MismatchError(f"{name} is tagged {', '.join(wheel.tags) or 'nothing'} inside", "repair it")
    machines = {binary.host.machine for binary in wheel.binaries.values() if binary.host}
    present = sorted(each for machine, each in elf.ARCHITECTURES.items() if machine in machines)
    for platform in wheel.name.platform.split("."):
        if present and manylinux.architecture_of(platform) in set(elf.ARCHITECTURES.values()) - set(present):
            cause = f"{name} has libraries only for {', '.join(present)}, so its tag {platform} is not true"
            return MismatchError(cause, "build it for that processor, or give it the right tag")
        excess = too_new(wheel, platform) if manylinux.glibc_of(platform) else {}
        if excess:
            oldest = oldest_platform(wheel)
            return MismatchError(
                f"{name} needs {_described([each for versions in excess.values() for each in versions])}, "
                f"so its tag {platform} is not true: see {console.listed(sorted(excess))}",
                (f"repair it with --plat {oldest}, or " if oldest else "") + f"build it in a {platform} container",
            )
    return None


def too_new(wheel: Wheel, platform: str) -> Dict[str, List[str]]:
    """The libraries that need more than this manylinux platform has, each with those symbol versions."""
    hosts = _hosts(wheel, manylinux.architecture_of(platform))
    excess = {name: manylinux.too_new(host.symbol_versions, platform) for name, host in hosts.items()}
    return {name: versions for name, versions in excess.items() if versions}


def verdict(wheel: Wheel) -> Optional[bool]:
    """Whether the tags are true. None if a library could not be read, or the policy table does not have a platform."""
    if untruth(wheel):
        return False
    promises = [each for each in wheel.name.platform.split(".") if each != "any" and not each.startswith("linux_")]
    has_unknown_needs = any(binary.has_unknown_needs for binary in wheel.binaries.values())
    return None if promises and (has_unknown_needs or not all(map(manylinux.is_in_table, promises))) else True


def oldest_platform(wheel: Wheel) -> Optional[str]:
    """The oldest manylinux platform that has every symbol version that the wheel needs."""
    architecture = manylinux.architecture_of(wheel.name.platform.partition(".")[0])
    policies = sorted(manylinux.policies(architecture)) if _hosts(wheel, architecture) else []
    platforms = (f"manylinux_{major}_{minor}_{architecture}" for major, minor in policies)
    return next((platform for platform in platforms if not too_new(wheel, platform)), None)


def _hosts(wheel: Wheel, architecture: str) -> Dict[str, elf.File]:
    """As for auditwheel, a library for another processor does not count."""
    is_known = architecture in elf.ARCHITECTURES.values()
    return {
        name: binary.host
        for name, binary in wheel.binaries.items()
        if binary.host and (not is_known or elf.ARCHITECTURES.get(binary.host.machine) == architecture)
    }


def _described(symbol_versions: List[str]) -> str:
    """The highest of each family, and those that are not numbers, such as GLIBC_ABI_DT_RELR."""
    highest = [
        ("glibc " if family == "GLIBC" else family + "_") + manylinux.dotted(version)
        for family, version in manylinux.newest(symbol_versions).items()
    ]
    return " and ".join(highest + sorted({each for each in symbol_versions if not manylinux.newest([each])}))
