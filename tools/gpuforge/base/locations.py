"""Where things are: gpuforge's own files, in a checkout and in an installed wheel, and the cache."""

import os
from pathlib import Path

from gpuforge.base import roots

PACKAGES = Path(roots.PACKAGES)
INSTALLED = roots.INSTALLED
PROJECT = Path(roots.PROJECT)
PINS = Path(roots.PINS)


def cache() -> Path:
    return Path(roots.cache())


def store() -> Path:
    return Path(roots.store())


def nearest_existing(path: Path) -> Path:
    """`path`, or the place that it would be made in."""
    return next((place for place in (path, *path.parents) if os.path.exists(place)), path)
