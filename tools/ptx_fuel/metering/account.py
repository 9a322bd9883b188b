"""The PTX that keeps one thread's account: opening it, charging it, testing the limit, and lending it to a callee."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from ptx_fuel import contract
from ptx_fuel.metering import gauge, ledger
from ptx_fuel.metering.registers import DECLARATIONS, FUEL, GAUGE, IDLE, PATH, SLOT, A, P, X, Y

_MULTIPLIER = 0x9E3779B5


class Role(Enum):
    KERNEL = auto()
    THREADED = auto()  # a device function on its caller's account
    ROOT = auto()  # a device function that unmetered code may call, which needs an account of its own


@dataclass(frozen=True)
class Account:
    counts_idle: bool
    traps: bool = False
    stack: int | None = None

    @property
    def arguments(self) -> list[str]:
        """What a threaded function takes before its own."""
        return [GAUGE, PATH, IDLE, SLOT] if self.counts_idle else [GAUGE, PATH, SLOT]

    @property
    def parameters(self) -> list[str]:
        return [f".param .b32 {register[1:]}_in" for register in self.arguments]

    def open(self, role: Role, seed: int, charge: int, *, calls: bool, tests: bool) -> list[str]:
        lines = list(DECLARATIONS)
        if role is Role.THREADED:
            lines += [f"ld.param.b32 {register}, [{register[1:]}_in];" for register in self.arguments]
            lines += [*stir(), *charged(charge, seed & ~1)]
            return [*lines, *self._test_stack()] if calls and self.stack else lines
        lines += [*gauge.start(charge, tests=tests), f"mov.u32 {PATH}, {seed:#x};"]
        lines += [f"mov.u32 {IDLE}, 0;"] if self.counts_idle else []
        return [*lines, ".local .align 16 .b8 __fuel_slot[16];", f"mov.u32 {SLOT}, __fuel_slot;"] if calls else lines

    def pay(self) -> list[str]:
        """Add what is owed to the total that every thread can see, and stop if that is past the limit."""
        return [*gauge.read(FUEL), gauge.deduct(FUEL), *self._add_to(contract.FUEL, FUEL)]

    def test(self, label: str, *, timed: bool = False) -> list[str]:
        """Pay if the slice is spent. In a `timed` loop that must leave PATH + GAUGE as it was: see `start_timing`."""
        keep = [gauge.deduct(FUEL, PATH, negated=True)] if timed else []
        return [f"setp.lt.s32 {P}, {GAUGE}, 0;", f"@{P} bra {label};", *self.pay(), *keep, f"{label}:"]

    def test_idle(self, label: str, batch: int = gauge.SMALLEST_SLICE) -> list[str]:
        """Count a trip that may cost nothing. Such trips have a total of their own, under the same limit."""
        if not self.counts_idle:
            return []
        count = [f"add.u32 {IDLE}, {IDLE}, 1;", f"setp.lt.u32 {P}, {IDLE}, {batch};", f"@{P} bra {label};"]
        return [*count, *self._add_to(ledger.IDLE, IDLE), f"mov.u32 {IDLE}, 0;", f"{label}:"]

    def save(self) -> list[str]:
        idle = [f"st.local.u32 [{SLOT}+8], {IDLE};"] if self.counts_idle else []
        return [f"st.local.v2.u32 [{SLOT}], {{{GAUGE}, {PATH}}};", *idle]

    def restore(self) -> list[str]:
        idle = [f"ld.local.u32 {IDLE}, [{SLOT}+8];"] if self.counts_idle else []
        return [f"ld.local.v2.u32 {{{GAUGE}, {PATH}}}, [{SLOT}];", *idle]

    def _add_to(self, total: str, amount: str) -> list[str]:
        return [
            f"cvt.u64.u32 {X}, {amount};",
            f"atom.global.add.u64 {Y}, [{total}], {X};",
            f"add.u64 {Y}, {Y}, {X};",
            f"setp.gt.u64 {P}, {Y}, {contract.LIMIT};",
            *self._stop(contract.OUT_OF_FUEL),
        ]

    def _test_stack(self) -> list[str]:
        """The stack grows down from the slot, which is in the kernel's frame."""
        return [
            ".local .b32 __fuel_frame;",
            f"mov.u32 {A}, __fuel_frame;",
            f"sub.s32 {A}, {SLOT}, {A};",
            f"setp.gt.s32 {P}, {A}, {self.stack};",
            *self._stop(contract.OUT_OF_STACK),
        ]

    def _stop(self, error: int) -> list[str]:
        """The host's word is 0 or an error, so writing its low half is enough, and takes one register fewer."""
        return [f"@{P} st.global.u32 [{contract.ERROR}], {error};", f"@{P} {'trap' if self.traps else 'exit'};"]


def charged(charge: int, mark: int | None, guard: str = "") -> list[str]:
    """Take an edge. Marks commute, which loses nothing: between two stirs, edges can come in only one order."""
    lines = [gauge.add(charge)] if charge else []
    lines += [f"xor.b32 {PATH}, {PATH}, {mark:#x};"] if mark else []
    return [f"@{guard} {line}" for line in lines] if guard else lines


def stir() -> list[str]:
    """Once in every cycle, so that the marks of one trip neither cancel those of another nor commute with them."""
    return [f"mul.lo.u32 {PATH}, {PATH}, {_MULTIPLIER:#x};"]


def stirred(path: int) -> int:
    return path * _MULTIPLIER % (1 << 32)


def start_timing(cost: int) -> list[str]:
    """A loop of one block is known by its trips, so PATH just gains what GAUGE gains. The first trip is paid for."""
    return [f"sub.s32 {PATH}, {PATH}, {GAUGE};", gauge.add(-cost)]


def stop_timing() -> list[str]:
    return [f"add.s32 {PATH}, {PATH}, {GAUGE};", *stir()]
