"""Where work is kept between runs: `$GPUFORGE_CACHE/rocm_jax/v1/KIND/KEY/`."""

import os
from contextlib import contextmanager
from typing import Iterator

from rocm_jax import files

_LAYOUT = "v1"


def root() -> str:
    shared = os.environ.get("GPUFORGE_CACHE")
    if not shared:
        shared = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "gpuforge")
    return os.path.join(os.path.abspath(os.path.expanduser(shared)), "rocm_jax")


def place(kind: str, key: str) -> str:
    return os.path.join(root(), _LAYOUT, kind, key[:24])


@contextmanager
def in_use() -> Iterator[None]:
    """Keep pruning out, which takes the same lock exclusively."""
    os.makedirs(root(), exist_ok=True)
    with files.locked(root(), shared=True):
        yield


@contextmanager
def workspace(kind: str, key: str) -> Iterator[str]:
    """The folder for `key`, which is this run's alone for the block."""
    folder = place(kind, key)
    os.makedirs(folder, exist_ok=True)
    with files.locked(folder):
        os.utime(folder)  # pruning goes by the time of last use
        yield folder


def rebuilding() -> bool:
    """Whether wheels from earlier runs are not to count. The repair tools still do."""
    return os.environ.get("GPUFORGE_REBUILD") == "1"
