"""The host's side of the contract: setting the limit, and reading what finalize_kernel wrote."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple, SupportsInt

from gpuforge.errors import UsageError
from ptx_fuel import contract


class Totals(NamedTuple):
    fuel: int
    signature: int
    error: int

    @property
    def status(self) -> str:
        return "ok" if not self.error else "out of stack" if self.error == contract.OUT_OF_STACK else "out of fuel"


def with_limit(metered: str, limit: int) -> str:
    """The metered PTX, ready to load, with its limit set."""
    if not 0 <= limit < 1 << 64:
        raise UsageError(f"the limit {limit} is out of range", "give one from 0 to 2^64 - 1")
    if contract.LIMIT not in metered:
        raise UsageError("this PTX has no place for a limit", "meter it first, and set its limit only once")
    return metered.replace(contract.LIMIT, f"{limit:#018x}")


def read_totals(words: Iterable[SupportsInt]) -> Totals:
    """The totals in the three 64-bit words that finalize_kernel was given: a CuPy, NumPy or PyTorch array, say."""
    return Totals(*(int(word) % (1 << 64) for word in words))
