"""Where work is kept between runs: `$GPUFORGE_CACHE/rocm_jax/v1/KIND/KEY/`."""

import os
from contextlib import contextmanager
from typing import Iterator

from gpuforge.base import digests, locks, roots

_LAYOUT = "v1"


def root() -> str:
    return os.path.join(roots.cache(), "rocm_jax")


def key_of(data: object) -> str:
    """The same in every locale, where the data holds paths. Stored wheels are found by it, so it must never change."""
    return digests.of_data(data, ensure_ascii=False)


def place(kind: str, key: str) -> str:
    return os.path.join(root(), _LAYOUT, kind, key[:24])


@contextmanager
def in_use() -> Iterator[None]:
    """Keep pruning out, which takes the same lock exclusively."""
    os.makedirs(root(), exist_ok=True)
    with locks.held_folder(root(), shared=True):
        yield


@contextmanager
def workspace(kind: str, key: str) -> Iterator[str]:
    """The folder for `key`, which is this run's alone for the block."""
    folder = place(kind, key)
    os.makedirs(folder, exist_ok=True)
    with locks.held_folder(folder):
        os.utime(folder)  # pruning goes by the time of last use
        yield folder
