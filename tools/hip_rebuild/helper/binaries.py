"""What a Windows binary says about itself."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import pefile

from gpuforge.errors import BuildError


class Dependencies(NamedTuple):
    """The DLLs that load with a binary, and those that load at the first call into them."""

    at_import: list[str]
    delayed: list[str]

    def listing(self) -> str:
        return "".join(f"{line}\n" for line in [*self.at_import, *(f"{name} (delay-loaded)" for name in self.delayed)])


def dependencies(binary: Path) -> Dependencies:
    try:
        image = pefile.PE(data=binary.read_bytes())
    except (FileNotFoundError, pefile.PEFormatError) as error:
        raise BuildError(
            f"the compiler did not write a Windows binary: {error}", "check its path and options"
        ) from None

    def names(directory: str) -> list[str]:
        return [entry.dll.decode() for entry in getattr(image, directory, ())]

    return Dependencies(names("DIRECTORY_ENTRY_IMPORT"), names("DIRECTORY_ENTRY_DELAY_IMPORT"))
