"""What `build` and `repair` print."""

import os
from typing import List

from gpuforge.base import console, receipts
from rocm_jax.wheel.wheelhouse import Entry


def show(folder: str, published: List[Entry], as_json: bool) -> None:
    paths = [os.path.join(folder, entry.name) for entry in published]
    wheels = [{"path": path, "sha256": entry.sha256, **entry.audit} for path, entry in zip(paths, published)]
    details = {"wheelhouse": folder, "receipt": os.path.join(folder, receipts.NAME), "wheels": wheels}
    console.result(paths, details, as_json=as_json)
