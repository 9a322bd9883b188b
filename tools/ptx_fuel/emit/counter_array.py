"""The totals of a module in a whole program: one array of 64-bit sums, which the host can read without a kernel.

The array begins with a word for each kernel that holds what its threads have paid at their tests. A stop flag for each
kernel follows, and then the shards. A shard has a word for each kernel that holds what its threads have flushed, and
then the line counters. All start at zero, so two readings can be added or subtracted word by word.

A kernel is stopped once what it has paid passes `__fuel_limit_TAG`, a constant that starts as no limit. It stays
stopped until the host zeroes the array or lifts the limit.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ptx_fuel.contract import PRIVATE
from ptx_fuel.emit.host_totals import SHARD_BYTES
from ptx_fuel.emit.registers import WORD, Address, Addresses

# The host copies the whole array at every reading, so a large one has fewer shards.
_LARGE_SHARD = 4096
_SHARDS, _FEW_SHARDS = 64, 8


@dataclass(frozen=True)
class CounterArray:
    tag: str
    kernels: int
    line_counters: int
    has_alarm: bool = True

    @property
    def symbol(self) -> str:
        return f"{PRIVATE}counters_{self.tag}"

    @property
    def shard_bytes(self) -> int:
        return _whole_shards(WORD * (self.kernels + self.line_counters))

    @property
    def shard_count(self) -> int:
        return _SHARDS if self.shard_bytes <= _LARGE_SHARD else _FEW_SHARDS

    @property
    def first_shard(self) -> int:
        return _whole_shards(2 * WORD * self.kernels)

    @property
    def size(self) -> int:
        return self.first_shard + self.shard_count * self.shard_bytes

    @property
    def alarm(self) -> str | None:
        """A constant that is 0, or the address of two 64-bit words of mapped host memory.

        The host makes the first word nonzero to stop every kernel. A stopped thread writes the address of its kernel's
        stop flag to the second, which the host can read even after a trap.
        """
        return f"{PRIVATE}alarm_{self.tag}" if self.has_alarm else None

    def declarations(self) -> list[str]:
        return [
            f".visible .const .align 8 .u64 {PRIVATE}limit_{self.tag} = 0xffffffffffffffff;",
            f".visible .global .align {SHARD_BYTES} .b8 {self.symbol}[{self.size}];",
            *([f".visible .const .align 8 .u64 {self.alarm} = 0;"] if self.alarm else []),
        ]

    def load_limit(self, register: str) -> list[str]:
        return [f"ld.const.u64 {register}, [{PRIVATE}limit_{self.tag}];"]

    def addresses(self, kernel: int | None) -> Addresses:
        """`kernel` is None in a function that several kernels may call, which finds the number in KERNEL."""
        starts = (0, WORD * self.kernels, self.first_shard)
        return Addresses(*(Address(self.symbol, start + WORD * (kernel or 0), kernel is None) for start in starts))

    def lines(self) -> Address:
        return Address(self.symbol, self.first_shard + WORD * self.kernels)

    def fuel(self, words: Sequence[int], kernel: int) -> int:
        return (words[kernel] + self._sum(words, kernel)) % (1 << 64)

    def is_stopped(self, words: Sequence[int], kernel: int) -> bool:
        return bool(words[self.kernels + kernel])

    def threads(self, words: Sequence[int], line_counter: int) -> int:
        return self._sum(words, self.kernels + line_counter) % (1 << 64)

    def _sum(self, words: Sequence[int], index: int) -> int:
        return sum(words[self.first_shard // WORD + index :: self.shard_bytes // WORD])


def _whole_shards(size: int) -> int:
    return max(size + -size % SHARD_BYTES, SHARD_BYTES)
