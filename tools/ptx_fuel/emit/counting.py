"""The PTX that keeps one thread's account: opening it, charging it, and testing the limit."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from ptx_fuel import contract
from ptx_fuel.emit import counter, shards
from ptx_fuel.emit.registers import FUEL, GAUGE, IDLE, PATH, TOP, A, P, X, Y

_MULTIPLIER = 0x9E3779B5


class Role(Enum):
    KERNEL = auto()
    THREADED = auto()  # a device function on its caller's account
    ROOT = auto()  # a device function that unmetered code may call, which needs an account of its own


@dataclass(frozen=True)
class Account:
    counts_idle: bool
    traps: bool = False
    drains: bool = False  # whether a `wgmma` may be in flight
    stack: int | None = None

    @property
    def balance(self) -> list[str]:
        """What a threaded function takes, changes and gives back."""
        return [GAUGE, PATH, IDLE] if self.counts_idle else [GAUGE, PATH]

    @property
    def arguments(self) -> list[str]:
        return [*self.balance, TOP] if self.stack else self.balance

    def open(self, seed: int, charge: int, *, calls: bool, tests: bool) -> list[str]:
        lines = [*counter.start(charge, tests=tests), f"mov.u32 {PATH}, {seed:#x};"]
        lines += [f"mov.u32 {IDLE}, 0;"] if self.counts_idle else []
        return [*lines, *_stack_pointer(TOP)] if calls and self.stack else lines

    def pay(self) -> list[str]:
        """Add what is owed to the total that every thread can see, and stop if that is past the limit."""
        return [*counter.read(FUEL), counter.deduct(FUEL), *self._add_to(contract.FUEL, FUEL)]

    def test(self, label: str, *, timed: bool = False) -> list[str]:
        """Pay if the slice is spent. In a `timed` loop that must leave PATH + GAUGE as it was: see `start_timing`."""
        keep = [counter.deduct(FUEL, PATH, negated=True)] if timed else []
        return [f"setp.lt.s32 {P}, {GAUGE}, 0;", f"@{P} bra {label};", *self.pay(), *keep, f"{label}:"]

    def test_idle(self, label: str, batch: int = counter.SMALLEST_SLICE) -> list[str]:
        """Count a trip that may cost nothing. Such trips have a total of their own, under the same limit."""
        if not self.counts_idle:
            return []
        count = [f"add.u32 {IDLE}, {IDLE}, 1;", f"setp.lt.u32 {P}, {IDLE}, {batch};", f"@{P} bra {label};"]
        return [*count, *self._add_to(shards.IDLE, IDLE), f"mov.u32 {IDLE}, 0;", f"{label}:"]

    def test_stack(self) -> list[str]:
        if not self.stack:
            return []
        used = [*_stack_pointer(A), f"sub.s32 {A}, {TOP}, {A};"]
        return [*used, f"setp.gt.s32 {P}, {A}, {self.stack};", *self._stop(contract.OUT_OF_STACK)]

    def _add_to(self, total: str, amount: str) -> list[str]:
        return [
            f"cvt.u64.u32 {X}, {amount};",
            f"atom.global.add.u64 {Y}, [{total}], {X};",
            f"add.u64 {Y}, {Y}, {X};",
            f"setp.gt.u64 {P}, {Y}, {contract.LIMIT};",
            *self._stop(contract.OUT_OF_FUEL),
        ]

    def _stop(self, error: int) -> list[str]:
        if self.drains:  # ptxas would serialize every `wgmma` of a function that may end in the middle of one
            return ["{", f"@!{P} bra $__fuel_on;", "wgmma.wait_group.sync.aligned 0;", "trap;", "$__fuel_on:", "}"]
        # The host's word is 0 or an error, so writing its low half is enough, and takes one register fewer.
        return [f"@{P} st.global.u32 [{contract.ERROR}], {error};", f"@{P} {'trap' if self.traps else 'exit'};"]


def _stack_pointer(register: str) -> list[str]:
    return [".local .b32 __fuel_frame;", f"mov.u32 {register}, __fuel_frame;"]


def charged(charge: int, mark: int | None, guard: str = "") -> list[str]:
    """Take an edge. Marks commute, which loses nothing: between two stirs, edges can come in only one order."""
    lines = [counter.add(charge)] if charge else []
    lines += [f"xor.b32 {PATH}, {PATH}, {mark:#x};"] if mark else []
    return [f"@{guard} {line}" for line in lines] if guard else lines


def stir() -> list[str]:
    """Once in every cycle, so that the marks of one trip neither cancel those of another nor commute with them."""
    return [f"mul.lo.u32 {PATH}, {PATH}, {_MULTIPLIER:#x};"]


def stirred(path: int) -> int:
    return path * _MULTIPLIER % (1 << 32)


def start_timing(cost: int) -> list[str]:
    """A loop of one block is known by its trips, so PATH just gains what GAUGE gains. The first trip is paid for."""
    return [f"sub.s32 {PATH}, {PATH}, {GAUGE};", counter.add(-cost)]


def stop_timing() -> list[str]:
    return [f"add.s32 {PATH}, {PATH}, {GAUGE};", *stir()]
