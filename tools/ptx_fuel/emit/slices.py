"""Snippets that choose a thread's slice: how much fuel it may spend between two looks at the limit.

When a thread has spent its slice, it adds what it owes to a total that all threads can see, and compares that total
with the limit. Such additions queue, so a slice is somewhat more than the thread's share of the limit. In a launch that
keeps to its limit, few threads then pay before they finish.
"""

from __future__ import annotations

from ptx_fuel.emit import counter
from ptx_fuel.emit.registers import FUEL, SLICE, A, B, C, Q, X, Y
from ptx_fuel.ptx.induction import Counted

SMALLEST_SLICE, LARGEST_SLICE = 1 << 8, 1 << 22
# With an alarm, threads look more often, so that even a slow loop notices it within a fraction of a second.
ALARMED_SLICE = 1 << 18
# A loop whose trips are slow for their price tests against the slice shifted right by this many bits.
SLOW_LOOP_BITS = 6
# The limit is shared as if among 2^13 to 2^19 threads. No GPU runs more than that at once, and threads that start after
# a stop exit without spending anything.
_FEWEST_THREADS_BITS, _MOST_THREADS_BITS = 13, 19
# Below this limit, the slice depends on the size of the launch.
SHARED_LIMIT = LARGEST_SLICE << _MOST_THREADS_BITS
# From this limit on, a thread takes the largest slice without reading the launch's size or the stop flag.
GENEROUS_LIMIT = 1 << 46


def for_any_launch() -> list[str]:
    """Set SLICE from the limit in X as if the launch were of the largest size.

    A device function does this on every call, so it cannot afford to work out the real size.
    """
    lines = [f"shr.u64 {X}, {X}, {_MOST_THREADS_BITS};", f"min.u64 {X}, {X}, {LARGEST_SLICE};"]
    return [*lines, f"cvt.u32.u64 {SLICE}, {X};", f"max.u32 {SLICE}, {SLICE}, {SMALLEST_SLICE};"]


def unless_within_slice(loop: Counted, trip_cost: int, label: str) -> list[str]:
    """Branch to `label` unless a counted loop is sure to end before it has spent the slice, plus two trips.

    The loop's step must be a number. The distance from its register to its bound gives the number of trips.
    """
    bits, step = loop.bits, int(loop.step)
    distance, other = (B, C) if bits == 32 else (X, Y)
    rising = step > 0 if loop.relation == "ne" else loop.relation in ("lt", "le")
    if rising != (step > 0):
        return [f"bra {label};"]
    near, far = (loop.register, loop.bound) if rising else (loop.bound, loop.register)
    lines = [f"sub.s{bits} {distance}, {far}, {near};"]
    if loop.relation == "ne":  # A loop that tests for inequality ends only if it lands on its bound.
        lines += [f"sub.s{bits} {distance}, {distance}, {abs(step)};"] if loop.steps_first else []
        lines += [f"rem.u{bits} {other}, {distance}, {abs(step)};", f"setp.eq.u{bits} {Q}, {other}, 0;"]
    else:  # The register must not wrap round as it steps over the bound.
        kind = f"{'s' if loop.signed else 'u'}{bits}"
        lines += [f"add.s{bits} {other}, {loop.bound}, {step};"]
        lines += [f"setp.{'gt' if rising else 'lt'}.{kind} {Q}, {other}, {loop.bound};"]
    return [
        *lines,
        f"shr.u{bits} {distance}, {distance}, {abs(step).bit_length() - 1};",
        f"min.u{bits} {distance}, {distance}, {LARGEST_SLICE // trip_cost + 1};",
        f"cvt.u32.u{bits} {A}, {distance};",
        f"mad.lo.u32 {A}, {A}, {trip_cost}, {FUEL};",
        f"setp.lt.and.u32 {Q}, {A}, {SLICE}, {Q};",
        f"@!{Q} bra {label};",
    ]


def share_of_limit() -> list[str]:
    """Set SLICE to 1.5 times a thread's share of the limit in X, or up to an eighth more than that.

    The GPU has no instruction that divides. So the number of threads is written as m * 2^k with m from 1 to 2, and 1 /
    m is approximated by (3 - m) / 2.
    """
    most, fewest = 1 << _MOST_THREADS_BITS, 1 << _FEWEST_THREADS_BITS
    return [
        *counter.product(A, "%nctaid.y", "%nctaid.z"),
        f"min.u32 {A}, {A}, {(1 << 31) // most};",
        f"mov.u32 {C}, %nctaid.x;",
        f"min.u32 {C}, {C}, {most};",
        f"mul.lo.u32 {A}, {A}, {C};",
        f"min.u32 {A}, {A}, {most};",
        *counter.block_threads(C),
        f"mul.lo.u32 {A}, {A}, {C};",
        f"min.u32 {A}, {A}, {most};",
        f"max.u32 {A}, {A}, {fewest};",
        f"bfind.u32 {C}, {A};",
        f"sub.u32 {B}, 30, {C};",
        f"shl.b32 {A}, {A}, {B};",
        f"sub.u32 {A}, {3 << 30:#x}, {A};",
        f"sub.u32 {C}, {C}, 1;",
        f"shr.u64 {X}, {X}, {C};",
        f"cvt.u32.u64 {B}, {X};",
        f"mul.hi.u32 {A}, {A}, {B};",
        f"shr.u32 {B}, {A}, 1;",
        f"add.u32 {A}, {A}, {B};",
        f"min.u32 {A}, {A}, {LARGEST_SLICE};",
        f"max.u32 {SLICE}, {A}, {SMALLEST_SLICE};",
    ]
