"""Writing a report to a file, which must be new or an earlier report of the same kind."""

from __future__ import annotations

from pathlib import Path

from gpuforge.base import files
from gpuforge.errors import UsageError
from gpuforge.store import publish


def check(path: Path, start: str) -> None:
    """`start` is how every report of this kind begins."""
    files.refuse_special(path)
    if path.is_dir():
        raise UsageError(f"{path} is a folder", "name a file")
    if path.exists():
        with path.open("rb") as file:
            if not start.encode().startswith(file.read(len(start))):
                raise UsageError(f"{path} exists, and ptx-fuel did not make it", "remove it, or name another file")


def write(path: Path, content: str) -> Path:
    publish.file(path, f"{content}\n".encode(errors="replace"))
    return path.absolute()
