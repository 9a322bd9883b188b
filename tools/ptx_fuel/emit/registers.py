"""Where the meter keeps its state: the registers that it adds to a function, and the addresses of its totals."""

from __future__ import annotations

from typing import NamedTuple

WORD = 8
WARP = "0xffffffff"  # This is the mask of all 32 lanes.

# These keep their values throughout a function. ptxas drops those that the function does not use.
FUEL = "%__fuel_owed"  # The fuel counter holds what the thread has spent and not yet added to a total.
SLICE = "%__fuel_slice"  # The thread pays, and looks at the limit, once its fuel counter reaches this.
PATH = "%__fuel_path"  # This is the hash of the thread's path so far.
KERNEL = "%__fuel_kernel"  # In a whole program, this is the number of the total that the thread is charged to.
TRIPS = "%__fuel_trips"  # Under TIG's prices, this counts the trips and calls that may have cost nothing.
TOP = "%__fuel_top"  # This is the stack pointer at the start of the kernel.
# Under `tig`, this is fuel that is due only if the thread leaves by a `ret` that reports.
DEFERRED = "%__fuel_deferred"
TALLY = "%__fuel_tally"  # With a number after it, this counts edges for the line counters.

# These are scratch registers: 32-bit ones, 64-bit ones and predicates. None keeps a value across the user's code.
OWED, HASH, A, B, C, D, MASK = (f"%__fuel_r{number}" for number in range(7))
X, Y, Z = (f"%__fuel_d{number}" for number in range(3))
P, Q = (f"%__fuel_p{number}" for number in range(2))

DECLARATIONS = (
    f".reg .b32 {FUEL}, {SLICE}, {PATH}, {KERNEL}, {TRIPS}, {TOP}, %__fuel_r<7>;",
    f".reg .b64 {DEFERRED}, %__fuel_d<3>;",
    ".reg .pred %__fuel_p<2>;",
)


class Address(NamedTuple):
    """The address of a total in global memory.

    It is written as a symbol and an offset wherever that is possible, because a computed address takes two registers.
    """

    symbol: str
    offset: int = 0
    by_kernel: bool = False  # The address is that of an array with a word for each kernel, indexed by KERNEL.

    def base(self, register: str) -> list[str]:
        """Put the address, without its offset, into a register."""
        by_kernel = [f"mad.wide.u32 {register}, {KERNEL}, {WORD}, {register};"] if self.by_kernel else []
        return [f"mov.u64 {register}, {self.symbol};", *by_kernel]

    def setup(self) -> list[str]:
        """The lines that must come before an instruction that uses `operand`."""
        return self.base(Z) if self.by_kernel else []

    def operand(self, words: int = 0) -> str:
        return f"[{Z if self.by_kernel else self.symbol}+{self.offset + WORD * words}]"


class Addresses(NamedTuple):
    paid: Address  # Threads add to this total when they pay, and compare it with the limit.
    flag: Address  # The error is small, so threads access only the low half of this word, which saves a register.
    shard: Address  # This is the first of the shards.
