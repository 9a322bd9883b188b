"""Where things are: gpuforge's own files, in a checkout and in an installed wheel, and the cache."""

from __future__ import annotations

import os
import sys
from pathlib import Path

# The folder that holds every tool's package: `tools/`, or site-packages.
PACKAGES = Path(__file__).resolve().parents[2]
_BUNDLE = PACKAGES / "gpuforge" / "bundle"
INSTALLED = _BUNDLE.is_dir()
# The folder that holds `tasks.py`, `noxfile.py` and `pins/`.
PROJECT = _BUNDLE if INSTALLED else PACKAGES.parent
PINS = PROJECT / "pins"


def cache() -> Path:
    """`$GPUFORGE_CACHE`, else gpuforge's folder in the user's cache directory."""
    if chosen := os.environ.get("GPUFORGE_CACHE"):
        return Path(os.path.abspath(os.path.expanduser(chosen)))
    variable = "LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME"
    return Path(os.environ.get(variable) or Path.home() / ".cache") / "gpuforge"


def store() -> Path:
    """The part of the cache that has this release's layout. Its name is the layout's version."""
    return cache() / "v1"


def nearest_existing(path: Path) -> Path:
    """`path`, or the place that it would be made in."""
    return next((place for place in (path, *path.parents) if os.path.exists(place)), path)
