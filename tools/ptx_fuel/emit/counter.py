"""The one register that counts a thread's fuel.

A thread spends a slice of fuel before it pays and looks at the limit. The gauge holds what it owes less that slice, so
the test is of its sign. Its low four bits hold the slice's size, which saves a register in every loop.
"""

from __future__ import annotations

from ptx_fuel.contract import LIMIT
from ptx_fuel.emit.registers import GAUGE, A, B, C, D, Q, X, Y, Z
from ptx_fuel.ptx.induction import Counted

_SIZE_BITS = 4
_UNIT = 1 << _SIZE_BITS
SMALLEST_SLICE = 1 << 8
# Of a module. Between tests a thread owes at most a slice and three times this, which must stay under 2^26.
LARGEST_COST = 1 << 24
# Paying is dear only when many threads queue for it, so a small launch shares the limit as if among 2^14 threads.
_FEWEST_THREADS_BITS = 14


def start(charge: int, *, tests: bool) -> list[str]:
    """The slice is a thread's share of the limit, rounded down. The limit is a constant, and the rest is uniform."""
    if not tests:
        return [f"mov.u32 {GAUGE}, {(charge - SMALLEST_SLICE) * _UNIT};"]
    return [
        *thread_count(Y),
        f"sub.u64 {Y}, {Y}, 1;",
        f"shr.u64 {Y}, {Y}, {_FEWEST_THREADS_BITS};",
        f"cvt.u32.u64 {A}, {Y};",
        f"bfind.u32 {A}, {A};",  # -1 for a small launch
        f"mov.u64 {X}, {LIMIT};",
        f"bfind.u64 {C}, {X};",
        f"sub.s32 {C}, {C}, {SMALLEST_SLICE.bit_length() + _FEWEST_THREADS_BITS};",
        f"sub.s32 {C}, {C}, {A};",
        f"max.s32 {C}, {C}, 0;",
        f"min.s32 {C}, {C}, {_UNIT - 1};",
        f"shl.b32 {A}, {-SMALLEST_SLICE * _UNIT}, {C};",
        f"add.s32 {GAUGE}, {A}, {C};",
        add(charge),
    ]


def thread_count(wide: str) -> list[str]:
    """Of the launch. Neither a block's threads nor a grid's y times z can pass 32 bits."""
    lines = []
    for product, (first, *others) in ((A, ("%ntid.x", "%ntid.y", "%ntid.z")), (C, ("%nctaid.y", "%nctaid.z"))):
        lines.append(f"mov.u32 {product}, {first};")
        for factor in others:
            lines += [f"mov.u32 {B}, {factor};", f"mul.lo.u32 {product}, {product}, {B};"]
    lines += [f"mov.u32 {B}, %nctaid.x;", f"mul.wide.u32 {wide}, {A}, {B};"]
    return [*lines, f"cvt.u64.u32 {X}, {C};", f"mul.lo.u64 {wide}, {wide}, {X};"]


def add(charge: int) -> str:
    return f"add.s32 {GAUGE}, {GAUGE}, {charge * _UNIT};"


def read(owed: str) -> list[str]:
    return [
        f"and.b32 {A}, {GAUGE}, {_UNIT - 1};",
        f"shl.b32 {A}, {SMALLEST_SLICE}, {A};",
        f"shr.s32 {owed}, {GAUGE}, {_SIZE_BITS};",
        f"add.s32 {owed}, {owed}, {A};",
    ]


def deduct(paid: str, register: str = GAUGE, *, negated: bool = False) -> str:
    return f"mad.lo.s32 {register}, {paid}, {_UNIT if negated else -_UNIT}, {register};"


def unless_within_slice(loop: Counted, trip_cost: int, label: str) -> list[str]:
    """Go to `label` unless the loop is sure to end within two trips of the slice's end."""
    bits = loop.bits
    distance, other, step = (B, C, D) if bits == 32 else (X, Y, Z)
    rising = int(loop.step) > 0 if loop.relation == "ne" else loop.relation in ("lt", "le")
    near, far = (loop.register, loop.bound) if rising else (loop.bound, loop.register)
    lines = [f"{'mov' if rising else 'neg'}.s{bits} {step}, {loop.step};", f"sub.s{bits} {distance}, {far}, {near};"]
    if loop.relation == "ne":  # it must land on the bound
        lines += [f"sub.s{bits} {distance}, {distance}, {step};"] if loop.steps_first else []
        lines += [f"rem.u{bits} {other}, {distance}, {abs(int(loop.step))};", f"setp.eq.u{bits} {Q}, {other}, 0;"]
    else:  # it must not step over the bound and wrap round
        comparison = f"{'gt' if rising else 'lt'}.{'s' if loop.signed else 'u'}{bits}"
        lines += [f"add.s{bits} {other}, {loop.bound}, {loop.step};", f"setp.{comparison} {Q}, {other}, {loop.bound};"]
    return [
        *lines,
        f"neg.s32 {A}, {GAUGE};",
        f"max.s32 {A}, {A}, 0;",
        f"shr.u32 {A}, {A}, {_SIZE_BITS + trip_cost.bit_length()};",
        f"cvt.u{bits}.u32 {other}, {A};",
        f"mul.lo.u{bits} {other}, {other}, {step};",  # an overflow can only make this too small
        f"setp.lt.and.u{bits} {Q}, {distance}, {other}, {Q};",
        f"@!{Q} bra {label};",
    ]
