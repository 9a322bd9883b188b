"""What is to be metered, and how: the plan that `build`, `meter`, `report` and `run` all begin with."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from gpuforge.base import digests, receipts
from gpuforge.errors import UsageError


class Sources(NamedTuple):
    """One PTX file, or CUDA files to be joined. Names are relative to `base`, so no output depends on where it is."""

    base: Path
    files: Sequence[str]
    trusted: int = 0  # how many of the first files define only what is not metered
    includes: Sequence[str] = ()
    defines: Sequence[str] = ()
    fast_math: bool = True

    @property
    def is_ptx(self) -> bool:
        return self.files[0].lower().endswith(".ptx")

    @property
    def shown(self) -> str:
        """How messages name it."""
        return str(self.base / self.files[0] if len(self.files) == 1 else (self.base / self.files[self.trusted]).parent)

    def key(self) -> object:
        return [self[1:], self.hashes(self.files)]

    def hashes(self, names: Iterable[str]) -> dict[str, str]:
        """A file that has gone has the empty hash."""
        return {name: digests.of_file(self.base / name) if (self.base / name).is_file() else "" for name in names}


class Settings(NamedTuple):
    profile: str
    arch: str | None = None
    skip: Sequence[str] = ()
    stack: int | None = None


def single(path: Path, includes: Sequence[Path] = (), defines: Sequence[str] = (), fast_math: bool = True) -> Sources:
    if path.suffix.lower() not in (".cu", ".ptx"):
        raise UsageError(f"{path} is neither CUDA nor PTX", "name a file that ends in .cu or .ptx")
    require_file(path)
    folders = [receipts.relative(folder, path.parent) for folder in includes]
    return Sources(path.parent, [path.name], 0, folders, defines, fast_math)


def require_file(path: Path) -> None:
    if not path.is_file():
        raise UsageError(f"{path} is not a file" if path.exists() else f"there is no file {path}", "check the path")
