"""Describes this interpreter's Triton, or puts a prebuilt helper where it looks before it compiles."""

from __future__ import annotations

import hashlib
import importlib
import importlib.metadata
import json
import os
import sys
import sysconfig
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

DRIVERS = {"cuda": ("triton.backends.nvidia.driver", "CudaUtils"), "hip": ("triton.backends.amd.driver", "HIPUtils")}


def driver_of(backend: str) -> ModuleType:
    return importlib.import_module(DRIVERS[backend][0])


def describe() -> dict[str, Any]:
    """What decides which helpers fit here, and why a backend cannot be served."""
    facts: dict[str, Any] = {
        "python": "{}.{}".format(*sys.version_info),
        "suffix": sysconfig.get_config_var("EXT_SUFFIX"),
        "release": None,
        "sources": {},
        "obstacles": {},
    }
    try:
        facts["release"] = importlib.metadata.version("triton-windows")
    except importlib.metadata.PackageNotFoundError:
        return facts
    for backend in DRIVERS:
        try:
            driver = driver_of(backend)
            source = Path(str(driver.__file__)).with_name("driver.c").read_bytes()
            facts["sources"][backend] = hashlib.sha256(source.replace(b"\r\n", b"\n")).hexdigest()
            if backend == "hip":
                # The runtime's path is part of Triton's cache key, so without one there is nowhere to install.
                driver._get_path_to_hip_runtime_dylib()
        except (ImportError, OSError, RuntimeError, UnicodeDecodeError) as error:
            facts["obstacles"][backend] = str(error).partition(" after attempted paths")[0]
    return facts


def adopt(backend: str, helper: Path) -> tuple[Any, dict[str, Any]]:
    """Start Triton's driver utilities on `helper`. Returns them, and where the helper now is.

    The cache key differs between releases, so we never compute it: Triton does, and we fill the
    slot at the moment that it asks for it. It then loads the file as it will on every later run.
    """
    build: Any = importlib.import_module("triton.runtime.build")
    open_slot = build.get_cache_manager
    data = helper.read_bytes()
    placed: dict[str, Any] = {"kept": None}

    def open_filled_slot(key: str) -> Any:
        slot = open_slot(key)
        path = slot.get_file(helper.name)
        present = Path(path).read_bytes() if path else None
        if present != data:
            if present is not None:
                # Someone else's work. Renaming also succeeds on a DLL that a running program has loaded.
                placed["kept"] = f"{path}.{hashlib.sha256(present).hexdigest()[:8]}.old"
                os.replace(path, placed["kept"])
            path = slot.put(data, helper.name, binary=True)
        placed["path"] = path
        return slot

    def refuse_to_compile(*_: object, **__: object) -> NoReturn:
        # Triton hides why a cached helper did not load; loading it again raises the reason.
        build._load_module_from_path(f"{backend}_utils", placed["path"])
        raise RuntimeError("Triton passed over the helper in its cache")

    build.get_cache_manager, build._build = open_filled_slot, refuse_to_compile
    return getattr(driver_of(backend), DRIVERS[backend][1])(), placed


def main(order: dict[str, str]) -> dict[str, Any]:
    try:
        return adopt(order["backend"], Path(order["helper"]))[1] if order else describe()
    except (ImportError, OSError, RuntimeError) as error:
        sys.exit(f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    print("\n" + json.dumps(main(json.loads(sys.argv[1]))))
