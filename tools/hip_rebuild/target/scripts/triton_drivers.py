"""The parts of Triton's two backends that the scripts use, under the names that every release has for them."""

from __future__ import annotations

import importlib
import os
import sys
from typing import Any

# For each backend: its package, and how the names of its classes begin.
BACKENDS = {"cuda": ("nvidia", "Cuda"), "hip": ("amd", "HIP")}


def module(backend: str) -> Any:
    return importlib.import_module(f"triton.backends.{BACKENDS[backend][0]}.driver")


def utils(backend: str) -> Any:
    """Triton builds and loads the backend's helper as it makes this object."""
    return getattr(module(backend), f"{BACKENDS[backend][1]}Utils")()


def launcher_class(backend: str) -> Any:
    return getattr(module(backend), f"{BACKENDS[backend][1]}Launcher")


def use_cache(folder: str) -> None:
    """Keep Triton from the user's cache. The setting is used where it exists, since the variable must be ASCII."""
    if knobs := sys.modules.get("triton.knobs"):
        knobs.cache.dir = folder
    else:
        os.environ["TRITON_CACHE_DIR"] = folder


def describe_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).partition(' after attempted paths')[0].split())}"
