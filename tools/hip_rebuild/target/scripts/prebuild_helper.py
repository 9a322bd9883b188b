"""Compiles a helper with the toolchain of a hook that is still being assembled."""

from __future__ import annotations

import os
import runpy
from typing import Any


def main(job: dict[str, Any]) -> str | None:
    """Returns why it failed, or None."""
    build = runpy.run_path(job["compiler"])["build"]
    try:
        build(job["name"], job["src"], os.path.dirname(job["src"]), [], job["include_dirs"], job["libraries"])
    except (OSError, RuntimeError) as error:
        return str(error)
    return None
