"""What the processes of one run share: a folder for their records, the service that meters their modules, and the
environment that brings the collector into each."""

from __future__ import annotations

import atexit
import json
import math
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gpuforge.base import locations
from gpuforge.errors import UsageError
from gpuforge.store import cache
from ptx_fuel.collector import native
from ptx_fuel.producers import patches

RECORDS, SETTINGS, LIMITS = "PTX_FUEL_RECORDS", "PTX_FUEL_SETTINGS", "PTX_FUEL_LIMITS"
NO_LIMIT = 2**64 - 1
# The collector runs this in `__main__`, so it must leave no name behind. An older Python goes without the patches.
_PATCHING = (
    "__import__('sys').hexversion < 0x03090000 or (lambda names: (exec(compile(__import__('pathlib').Path({path!a})"
    ".read_bytes(), {path!a}, 'exec'), names), names['install']({collector!a}, {settings!a})))"
    "({{'__name__': 'ptx-fuel'}})"
)


class Session:
    def __init__(self) -> None:
        """A process that is already being recorded joins that run."""
        self.driver = native.driver_version()
        self.is_joined = RECORDS in os.environ
        if os.environ.get(native.INJECTION) and not self.is_joined:
            raise UsageError(f"{native.INJECTION} is set, and CUDA takes one such library", "run outside any profiler")
        self.cupti = native.cupti(self.driver)
        self.collector = os.environ[native.INJECTION] if self.is_joined else str(native.collector())
        self.folder = Path(os.environ[RECORDS] if self.is_joined else tempfile.mkdtemp(prefix="ptx-fuel-"))
        if not self.is_joined:
            owner = os.getpid()
            atexit.register(lambda: os.getpid() == owner and shutil.rmtree(self.folder, ignore_errors=True))
            _start_service(self.folder)

    def environment(self, settings: Mapping[str, Any], limit: int, seconds: float) -> dict[str, str]:
        """The variables that make a process record itself, and end it if a limit stops one of its kernels."""
        return {
            native.INJECTION: self.collector,
            RECORDS: str(self.folder),
            SETTINGS: json.dumps(settings),
            LIMITS: f"{limit} {math.ceil(seconds * 1000)}",
            "PTX_FUEL_CUPTI": self.cupti,
            "PTX_FUEL_PYTHON": _PATCHING.format(path=patches.__file__, collector=self.collector, settings=settings),
            **_producer_settings(),
        }


def _producer_settings() -> dict[str, str]:
    """CuPy, Numba and JAX must compile with other options than in a plain run, so they get a cache of their own."""
    # The lock is not kept: these caches are made to be shared, and the lease keeps them from being pruned.
    with cache.workspace("kernels-with-lines", [], leased=True) as folder:
        names = {"CUPY_CACHE_DIR": "cupy", "NUMBA_CACHE_DIR": "numba", "PTX_FUEL_JAX_CACHE": "jax"}
        caches = {variable: str(folder / name) for variable, name in names.items()}
    return caches | {name: "0" for name in ["TRITON_DISABLE_LINE_INFO"] if name in os.environ}


def _start_service(folder: Path) -> None:
    """It is no child of ours, since a program may wait for all its children, and it gets none of our signals.

    It ends, and removes the folder, when this process and its forks have closed their end of the lifeline.
    """
    lifeline, _kept_open = os.pipe()
    place = os.open(folder, os.O_PATH)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"/proc/self/fd/{place}/service")  # A socket's path must be short.
        listener.listen(socket.SOMAXCONN)
        search_path = [*map(os.path.abspath, sys.path), str(locations.PACKAGES)]
        script = f"import sys; sys.path[:] = {search_path!a}; from ptx_fuel.loading import service; service.main()"
        argv = [sys.executable, "-I", "-S", "-c", script, str(folder), str(listener.fileno()), str(lifeline)]
        quiet = subprocess.DEVNULL
        subprocess.run(
            ["/bin/sh", "-c", '"$@" &', "sh", *argv],
            stdin=quiet,
            stdout=quiet,
            stderr=quiet,
            pass_fds=[listener.fileno(), lifeline],
            start_new_session=True,
            check=True,
        )
    os.close(place)
    os.close(lifeline)
