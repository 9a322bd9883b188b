"""What a wheel's file name says."""

import os
import re
from typing import List, NamedTuple, Optional

PURE, JAXLIB, PLUGIN, PJRT = "jax", "jaxlib", "jax-rocm-plugin", "jax-rocm-pjrt"
WITH_GPU_CODE = (PLUGIN, PJRT)

_NAME = r"([\w.]+)-([\w.!+]+)(?:-\d\w*)?-([\w.]+)-([\w.]+)-([\w.]+)\.whl"


class WheelName(NamedTuple):
    distribution: str
    version: str
    python: str
    abi: str
    platform: str

    @property
    def role(self) -> str:
        return role(self.distribution)

    @property
    def tags(self) -> List[str]:
        pythons, abis, platforms = (part.split(".") for part in (self.python, self.abi, self.platform))
        return sorted(f"{python}-{abi}-{platform}" for python in pythons for abi in abis for platform in platforms)


def role(distribution: str) -> str:
    """The name that JAX's build.py has for the wheel, which is the same for every ROCm."""
    return re.sub(r"^jax_rocm\d*_", "jax-rocm-", distribution)


def parse(path: str) -> Optional[WheelName]:
    match = re.fullmatch(_NAME, os.path.basename(path))
    return WheelName(*match.groups()) if match else None
