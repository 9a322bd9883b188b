"""The host's side of the contract: setting the limit, and what was spent under it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple, SupportsInt

from gpuforge.errors import BuildError, UsageError
from ptx_fuel import contract


class Totals(NamedTuple):
    fuel: int
    signature: int
    error: int

    @property
    def status(self) -> str:
        return "ok" if not self.error else "out of stack" if self.error == contract.OUT_OF_STACK else "out of fuel"


class Usage:
    """What the kernels in a `budget` block spent. It is filled in when the block ends."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.kernels: dict[str, int] = {}  # the fuel of each, the costliest first
        self.launches: dict[str, int] = {}
        self.unmetered: dict[str, int] = {}  # the launches of kernels that have no meter, and so no limit
        self.stopped: list[str] = []

    @property
    def fuel(self) -> int:
        return sum(self.kernels.values())

    def __repr__(self) -> str:
        return f"Usage(fuel={self.fuel}, {', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"


class OutOfFuel(BuildError):
    """A `budget` was overspent. `kernel` is the kernel that was stopped, or else the one that spent most."""

    def __init__(self, usage: Usage) -> None:
        self.usage = usage
        self.kernel = next(iter(usage.stopped or usage.kernels))
        what = "was stopped" if usage.stopped else "spent most"
        cause = f"out of fuel: {self.kernel} {what}; the block spent {usage.fuel:,} of a budget of {usage.limit:,}"
        super().__init__(cause, "discard the block's results; raise the budget if the kernel is not endless")
        self.args = (usage,)  # Pickle calls the class with these, when the error leaves a worker process.


def checked_limit(limit: float) -> int:
    """A limit may be written as 1e9."""
    if not 0 <= limit < 1 << 64:
        raise UsageError(f"the limit {limit} is out of range", "give one from 0 to 2^64 - 1")
    return int(limit)


def with_limit(metered: str, limit: int) -> str:
    """The metered PTX, ready to load, with its limit set."""
    limit = checked_limit(limit)
    if contract.LIMIT not in metered:
        raise UsageError("this PTX has no place for a limit", "meter it first, and set its limit only once")
    return metered.replace(contract.LIMIT, f"{limit:#018x}")


def read_totals(words: Iterable[SupportsInt]) -> Totals:
    """The totals in the three 64-bit words that finalize_kernel was given: a CuPy, NumPy or PyTorch array, say."""
    return Totals(*(int(word) % (1 << 64) for word in words))
