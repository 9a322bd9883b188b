"""Puts a prebuilt helper where this interpreter's Triton looks before it compiles."""

from __future__ import annotations

import hashlib
import importlib
import os
import sys
from pathlib import Path
from typing import Any, NoReturn

drivers = importlib.import_module("triton_drivers")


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
    return drivers.utils(backend), placed


def main(job: dict[str, str]) -> dict[str, Any]:
    try:
        return adopt(job["backend"], Path(job["helper"]))[1]
    except (ImportError, OSError, RuntimeError) as error:
        sys.exit(f"{type(error).__name__}: {error}")
