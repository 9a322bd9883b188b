"""The GPUs that a command line names, and the machine that they are in."""

import os
import re
from typing import List, NamedTuple, Optional, Sequence

from gpuforge.audit.gpus import nvidia, topology
from gpuforge.binaries import gfx
from gpuforge.errors import MissingError, UsageError

_NVIDIA_TARGET = r"sm_?([1-9][0-9]{1,2})[af]?|([1-9][0-9]?)\.([0-9])"


class Machine(NamedTuple):
    # Such as gfx942 or sm_90.
    gpus: Sequence[str]
    # None if any driver may be installed.
    driver: Optional[nvidia.Driver] = None
    # Whether it is the one that we run on.
    is_local: bool = False


def machine(listings: Sequence[str], driver: Optional[str]) -> Machine:
    """From each --gpu-targets and --driver, which may name either vendor's GPUs."""
    names = gfx.named(listings)
    gpus = [_named(name) for name in names if name != "local"]
    own_driver = None
    if "local" in names:
        found, own_driver = nvidia.local()
        if not found and not os.path.isdir(topology.NODES):
            raise MissingError(
                "this machine has no NVIDIA or AMD GPU that its driver shows to this process",
                "install the driver (in a container, pass the GPU in), or name the GPUs, as in "
                "--gpu-targets sm_120 or --gpu-targets gfx1100",
            )
        try:
            found += topology.gpus()
        except MissingError:
            if not found:
                raise
        gpus += found
    chosen = own_driver if driver is None else nvidia.parse_driver(driver)
    return Machine(sorted(set(gpus), key=gpus.index), chosen, set(names) == {"local"})


def parse(listings: Optional[Sequence[str]]) -> List[str]:
    """The AMD targets to look for. `local` stands for this machine's GPUs, with their features as they are now."""
    names = gfx.named(listings) if listings else []
    return gfx.ordered(each for name in names for each in (topology.gpus() if name == "local" else [gfx.checked(name)]))


def _named(name: str) -> str:
    """A GPU has no suffix: an H100 is sm_90, and runs code for sm_90a too."""
    match = re.fullmatch(_NVIDIA_TARGET, name)
    if match:
        return "sm_" + "".join(filter(None, match.groups()))
    if not name.startswith("gfx"):
        fix = "write AMD's like gfx1100, and NVIDIA's like sm_120 or 12.0: see nvidia-smi --query-gpu=compute_cap"
        raise UsageError(f"{name!r} is not a GPU target", fix)
    return gfx.checked(name)
