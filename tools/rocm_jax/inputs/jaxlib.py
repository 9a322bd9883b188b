"""The published jaxlib wheels that `pins/` vouches for."""

import os
from typing import Dict, NamedTuple, Sequence

from gpuforge.base import roots, shapes, text

PINS = "pins/jaxlib.json"
PINS_PATH = os.path.join(roots.PROJECT, PINS)


class Published(NamedTuple):
    file: str
    sha256: str


def pinned(version: str, pythons: Sequence[str], platform: str) -> Dict[str, Published]:
    """That release's wheel for each of the Pythons that has one, on the processor of `platform`."""
    pins = text.read_versioned(PINS_PATH)
    shapes.check(pins, {"sha256": {str: shapes.SHA256}}, PINS_PATH, "restore the file from git")
    return {
        python: Published(file, sha256.lower())
        for python in pythons
        for file, sha256 in pins["sha256"].items()
        if file.startswith("jaxlib-{0}-cp{1}-cp{1}-".format(version, python.replace(".", "")))
        and file.endswith("_" + platform.split("_", 3)[-1] + ".whl")
    }
