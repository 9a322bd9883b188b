"""Has Triton build and load a helper and a launcher on an empty cache, as it would for a program's first kernel."""

from __future__ import annotations

import ctypes
import importlib
import os
import py_compile
import shutil
import sys
import sysconfig
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

drivers = importlib.import_module("triton_drivers")


def main(job: dict[str, Any]) -> dict[str, Any]:
    for path in job["byte_compile"]:
        with suppress(OSError):
            py_compile.compile(path, doraise=True)
    importlib.import_module("triton.runtime.build")
    drivers.use_cache(job["scratch"])
    compiler = os.environ.get("CC")
    scheme = "posix_prefix" if sysconfig.get_default_scheme() == "posix_local" else sysconfig.get_default_scheme()
    header = os.path.join(sysconfig.get_path("include", scheme), "Python.h")
    absent = {backend: missing_driver(backend) for backend in job["backends"]}
    # On Windows, our CUDA helper loads without a driver, so there is something to try even then.
    tried = [backend for backend in absent if not absent[backend]] or ["cuda"] * (os.name == "nt" and "cuda" in absent)
    return {
        "hook": hook_in_use(),
        "stale_cc": compiler if compiler is not None and not shutil.which(compiler) else None,
        "missing_header": None if os.path.exists(header) else header,
        "missing_drivers": {backend: reason for backend, reason in absent.items() if backend not in tried},
        "backends": {backend: check(backend) for backend in tried},
    }


def hook_in_use() -> str:
    build: Any = sys.modules["triton.runtime.build"]
    step = getattr(getattr(getattr(build, "knobs", None), "build", None), "impl", None) or build._build
    owner = getattr(step, "__module__", None)
    return {"gpuforge_triton.attach": "ours", build.__name__: "none"}.get(str(owner), "other")


def missing_driver(backend: str) -> str | None:
    try:
        if backend == "hip":
            drivers.module(backend)._get_path_to_hip_runtime_dylib()
        else:
            drivers.module(backend).libcuda_dirs()
            ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1", winmode=0)
    except Exception as error:
        return str(drivers.describe_error(error))
    return None


def check(backend: str) -> dict[str, Any]:
    """Whether each step worked, with None for one that was not reached, and the first error."""
    result: dict[str, Any] = {"helper": False, "launcher": None, "error": None}
    try:
        utils = drivers.utils(backend)
        result |= {"helper": True, "launcher": False}
        # From 3.7 on the launcher is part of the helper. Before, Triton compiles one for each kernel's signature.
        if not hasattr(utils, "launch"):
            drivers.launcher_class(backend)(SimpleNamespace(signature={0: "*fp32", 1: "i32"}), Metadata())
        result["launcher"] = True
    except Exception as error:
        result["error"] = drivers.describe_error(error)
    return result


class Metadata:
    """A compiled kernel that asks for nothing special, whichever fields this release reads."""

    def __getattr__(self, name: str) -> Any:
        return {"warp_size": 32, "num_ctas": 1, "cluster_dims": (1, 1, 1), "tensordesc_meta": None}.get(name, 0)
