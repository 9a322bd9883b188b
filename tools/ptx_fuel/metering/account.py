"""The PTX that keeps one thread's account: opening it, charging it, testing the limit, and lending it to a callee."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from ptx_fuel import contract
from ptx_fuel.metering import ledger
from ptx_fuel.metering.registers import DECLARATIONS, FUEL, IDLE, PATH, SCALE, SLICE, SLOT, A, B, C, D, P, Q, X, Y
from ptx_fuel.ptx.induction import Counted
from ptx_fuel.knobs import K

# A slice is about an eighth of a thread's share of the limit, within these powers of two. The upper one keeps a warp's
# sum within 32 bits.
SMALLEST_SCALE, LARGEST_SCALE = 8, 25
_SHARE_SCALE = 3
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
    def balance(self) -> list[str]:
        """What a callee changes."""
        return [FUEL, PATH, IDLE] if self.counts_idle else [FUEL, PATH]

    @property
    def arguments(self) -> list[str]:
        return [*self.balance, SCALE, SLOT]

    @property
    def parameters(self) -> list[str]:
        return [f".param .b32 {register[1:]}_in" for register in self.arguments]

    def open(self, role: Role, seed: int, charge: int, *, calls: bool, tests: bool) -> list[str]:
        lines = list(DECLARATIONS)
        if role is Role.THREADED:
            lines += [f"ld.param.b32 {register}, [{register[1:]}_in];" for register in self.arguments]
            lines += [*stir(), *charged(charge, seed)]
            lines += self._test_stack() if calls and self.stack else []
        else:
            lines += [f"mov.u32 {FUEL}, {charge};", f"mov.u32 {PATH}, {seed:#x};"]
            lines += [f"mov.u32 {IDLE}, 0;"] if self.counts_idle else []
            lines += _scale() if tests else []
            lines += [".local .align 16 .b8 __fuel_slot[16];", f"mov.u32 {SLOT}, __fuel_slot;"] if calls else []
        return [*lines, f"shl.b32 {SLICE}, 1, {SCALE};"] if tests else lines

    def pay(self) -> list[str]:
        """Add what is owed to the total that every thread can see, and stop if that is past the limit."""
        return self._pay(FUEL, contract.FUEL)

    def pay_idle(self) -> list[str]:
        return [f"add.u32 {IDLE}, {IDLE}, 1;", *self._pay(IDLE, ledger.IDLE)] if self.counts_idle else []

    def test(self, label: str, *, timed: bool = False) -> list[str]:
        """Pay if a slice is owed. In a `timed` loop that must leave PATH + FUEL as it was: see `start_timing`."""
        if not K["check"]: return []
        keep = [f"add.u32 {PATH}, {PATH}, {FUEL};"] if timed else []
        return [f"setp.lt.s32 {P}, {FUEL}, {SLICE};", f"@{P} bra {label};", *keep, *self.pay(), f"{label}:"]

    def test_idle(self, label: str) -> list[str]:
        if not self.counts_idle:
            return []
        count = [f"add.u32 {IDLE}, {IDLE}, 1;", f"setp.lt.u32 {P}, {IDLE}, {SLICE};", f"@{P} bra {label};"]
        return [*count, *self._pay(IDLE, ledger.IDLE), f"{label}:"]

    def save(self) -> list[str]:
        idle = [f"st.local.u32 [{SLOT}+8], {IDLE};"] if self.counts_idle else []
        return [f"st.local.v2.u32 [{SLOT}], {{{FUEL}, {PATH}}};", *idle]

    def restore(self) -> list[str]:
        idle = [f"ld.local.u32 {IDLE}, [{SLOT}+8];"] if self.counts_idle else []
        return [f"ld.local.v2.u32 {{{FUEL}, {PATH}}}, [{SLOT}];", *idle]

    def _pay(self, register: str, total: str) -> list[str]:
        return [
            f"cvt.u64.u32 {X}, {register};",
            f"atom.global.add.u64 {Y}, [{total}], {X};",
            f"add.u64 {Y}, {Y}, {X};",
            f"mov.u32 {register}, 0;",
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
        return [f"@{P} st.global.u64 [{contract.ERROR}], {error};", f"@{P} {'trap' if self.traps else 'exit'};"]


def charged(charge: int, mark: int, guard: str = "") -> list[str]:
    """Take an edge. Marks commute, which loses nothing: between two stirs, edges can come in only one order."""
    prefix = f"@{guard} " if guard else ""
    pay = [f"{prefix}add.s32 {FUEL}, {FUEL}, {charge};"] if charge else []
    return [*pay, f"{prefix}xor.b32 {PATH}, {PATH}, {mark:#x};"]


def stir() -> list[str]:
    """Once in every cycle, so that the marks of one trip neither cancel those of another nor commute with them."""
    return [f"mul.lo.u32 {PATH}, {PATH}, {_MULTIPLIER:#x};"]


def start_timing(cost: int) -> list[str]:
    """A loop of one block is known by its trips, so PATH just gains what FUEL gains. The first trip is paid for."""
    return [f"sub.s32 {PATH}, {PATH}, {FUEL};", f"sub.s32 {FUEL}, {FUEL}, {cost};"]


def timed_trip(cost: int) -> list[str]:
    return [f"add.s32 {FUEL}, {FUEL}, {cost};"]


def stop_timing() -> list[str]:
    return [f"add.s32 {PATH}, {PATH}, {FUEL};", *stir()]


def unless_short(loop: Counted, trip_cost: int, label: str) -> list[str]:
    """Go to `label` unless under a slice is owed and the loop is sure to end within one more, and three trips."""
    bits = loop.bits
    distance, other, step = (B, C, D) if bits == 32 else (X, Y, "%__fuel_d2")
    kind = f"{'s' if loop.signed else 'u'}{bits}"
    rising = int(loop.step) > 0 if loop.relation == "ne" else loop.relation in ("lt", "le")
    near, far = (loop.register, loop.bound) if rising else (loop.bound, loop.register)
    lines = [
        f"{'mov' if rising else 'neg'}.s{bits} {step}, {loop.step};",
        f"sub.s{bits} {distance}, {far}, {near};",
    ]
    if loop.relation == "ne":  # it must land on the bound
        lines += [f"sub.s{bits} {distance}, {distance}, {step};"] if loop.steps_first else []
        lines += [f"rem.u{bits} {other}, {distance}, {abs(int(loop.step))};", f"setp.eq.u{bits} {Q}, {other}, 0;"]
    else:  # it must not step over the bound and wrap round
        lines += [
            f"add.s{bits} {other}, {loop.bound}, {loop.step};",
            f"setp.{'gt' if rising else 'lt'}.{kind} {Q}, {other}, {loop.bound};",
        ]
    return [
        *lines,
        f"sub.s32 {A}, {SCALE}, {trip_cost.bit_length()};",
        f"max.s32 {A}, {A}, 0;",
        f"shr.u{bits} {distance}, {distance}, {A};",
        f"setp.lt.and.u{bits} {Q}, {distance}, {step}, {Q};",
        f"setp.lt.and.s32 {Q}, {FUEL}, {SLICE}, {Q};",
        f"@!{Q} bra {label};",
    ]


def _scale() -> list[str]:
    """The limit is a constant and the launch is the same for all threads, so this takes a few uniform instructions."""
    if not K["dynamic"]: return [f"mov.u32 {SCALE}, 25;"]
    lines = [f"mov.u64 {X}, {contract.LIMIT};", f"bfind.u64 {SCALE}, {X};", f"sub.s32 {SCALE}, {SCALE}, {_SHARE_SCALE};"]
    for first, *others in (("%nctaid.x",), ("%nctaid.y", "%nctaid.z"), ("%ntid.x", "%ntid.y", "%ntid.z")):
        lines.append(f"mov.u32 {A}, {first};")
        for factor in others:
            lines += [f"mov.u32 {B}, {factor};", f"mul.lo.u32 {A}, {A}, {B};"]
        lines += [f"bfind.u32 {A}, {A};", f"sub.s32 {SCALE}, {SCALE}, {A};"]
    return [*lines, f"max.s32 {SCALE}, {SCALE}, {SMALLEST_SCALE};", f"min.s32 {SCALE}, {SCALE}, {LARGEST_SCALE};"]
