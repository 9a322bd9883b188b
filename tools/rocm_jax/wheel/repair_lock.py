"""The lock of the repair tools."""

import os
from typing import List

from gpuforge.base import lock_files, roots, text
from gpuforge.errors import MissingError

NAME = "pins/locks/rocm_jax_repair.txt"
PATH = os.path.join(roots.PROJECT, NAME)


def requirements() -> List[str]:
    """One line for each package, the same however the lock was saved."""
    content = text.read_if_any(PATH)
    lines = [str(entry) for entry in lock_files.parse(content, PATH)] if content else []
    if not lines:
        raise MissingError(
            f"{NAME} is missing from this copy of rocm-jax", "copy the file that `rocm-jax zipapp` makes"
        )
    return lines
