"""What the user asked for."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from gpuforge.base import receipts

FUSE = "D4R_RR_FUSE"
DEFAULT_WORK = "native-work"
# d4r's own scripts fill the work folder too, so ours stay apart in it.
WORK_SUBFOLDER = "rr-native"


class Request(NamedTuple):
    capture: Path
    model: Path
    d4r: Path
    frame: int
    stages: tuple[str, ...]
    defines: tuple[str, ...]
    # The environment's D4R_ variables.
    variables: Mapping[str, str]
    # Where the native model goes: `model` itself, unless --output names another place.
    output: Path
    work: Path
    jobs: int
    dump_memory: int

    @property
    def in_place(self) -> bool:
        return self.output == self.model

    def arguments(self) -> list[str]:
        """The command line that builds the same model elsewhere, when it is run in the output folder."""
        paths = (receipts.relative(path, self.output) for path in (self.capture, self.model, self.d4r))
        # With ./ in front, no folder's name is taken for a command or a home directory.
        capture, model, d4r = (path if path.startswith(".") else f"./{path}" for path in paths)
        return [
            capture,
            model,
            f"--d4r-dir={d4r}",
            f"--frame={self.frame}",
            "--fuse" if self.variables.get(FUSE) == "1" else "--no-fuse",
            *(f"--define={define}" for define in self.defines),
            *("--output", receipts.OUTPUT),
            *("--stage", *self.stages),
        ]
