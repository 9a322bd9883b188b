"""What the auditor finds out about one file of a package."""

from typing import NamedTuple, Optional, Tuple

# The outcomes, from the best to the worst. Only a whole package, or a file of several parts, can be PARTIAL.
RUNS, JIT, UNKNOWN, PARTIAL, NO = OUTCOMES = ("runs", "jit", "unknown", "partial", "no")


class Finding(NamedTuple):
    outcome: str
    # What is wrong, as a phrase that follows the file's name, and what to do about it. If it works, it is a remark.
    cause: str = ""
    fix: str = ""
    # The oldest version of CUDA that NVIDIA's driver must support.
    cuda: Optional[Tuple[int, int]] = None
    # Empty if it is about the whole package.
    file: str = ""
    # Empty if it is about loading, which is the same for every GPU.
    gpu: str = ""

    @property
    def works(self) -> bool:
        return self.outcome in (RUNS, JIT)

    @property
    def sentence(self) -> str:
        return f"{self.file or 'it'} {self.cause}"
