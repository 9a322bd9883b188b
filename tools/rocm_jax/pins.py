"""The lock of the repair tools, wherever this copy of the package keeps it."""

import os
import re
from typing import List

from rocm_jax import files
from rocm_jax.errors import MissingError, UsageError

LOCK = "pins/locks/rocm_jax_repair.txt"

_FORMAT = 1
_REQUIREMENT = r"[\w.-]+==[\w.!+]+( ?;[^;]+?)?( --hash=sha256:[0-9a-f]{64})+"


def lock_text() -> str:
    packages = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    if os.path.isfile(packages):  # a zipapp
        import pkgutil

        return (pkgutil.get_data("rocm_jax", LOCK) or b"").decode()
    installed, checkout = os.path.join(packages, "gpuforge", "bundle"), os.path.dirname(packages)
    text = files.text_if_any(os.path.join(installed, LOCK)) or files.text_if_any(os.path.join(checkout, LOCK))
    if not text:
        raise MissingError(
            f"{LOCK} is missing from this copy of rocm-jax", "copy the file that `rocm-jax zipapp` makes"
        )
    return text


def requirements(text: str) -> List[str]:
    """One line for each package, the same however the lock was saved."""
    stated = re.search(r"# gpuforge lock, format (\d+)", text)
    if stated and int(stated.group(1)) > _FORMAT:
        raise UsageError(f"{LOCK} has format {stated.group(1)}, from a newer release", "update gpuforge")
    joined = re.sub(r"\\\s*\n", " ", re.sub(r"(?m)#.*", "", text))
    lines = [" ".join(line.split()) for line in joined.splitlines() if line.strip()]
    lines = [re.sub(r"(?i)sha256:\w+", lambda found: found.group().lower(), line) for line in lines]
    for line in lines or [""]:
        if not re.fullmatch(_REQUIREMENT, line):
            raise UsageError(f"{LOCK}: {line[:60]!r} is not a version with its hashes", "restore the file from git")
    return lines
