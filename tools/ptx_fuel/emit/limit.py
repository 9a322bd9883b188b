"""The PTX that tests the limit, and stops a thread that is past it.

A thread spends a slice of fuel, adds what it owes to a total that every thread can see, and looks at that total.
Such additions queue, so a slice is as large as it can be without letting a launch overshoot by more than the limit.
"""

from __future__ import annotations

from collections.abc import Sequence

from ptx_fuel import contract
from ptx_fuel.analysis.plan import Plan, Role
from ptx_fuel.emit import counter, flush, host_totals
from ptx_fuel.emit.options import Options
from ptx_fuel.emit.registers import FUEL, PATH, SLICE, TOP, TRIPS, A, B, C, F, G, P, Q, X, Y, Z
from ptx_fuel.ptx import editing
from ptx_fuel.ptx.induction import Counted

SMALLEST_SLICE, LARGEST_SLICE = 1 << 8, 1 << 22
# The limit is shared as if among this many threads at least and at most. No GPU runs more than the most at once, and
# threads that start after a stop exit at once.
_FEWEST_THREADS, _MOST_THREADS = 1 << 12, 1 << 19
# From this limit on, every thread gets the largest slice without a look at the launch or at the stop flag.
_GENEROUS_LIMIT = 1 << 46
# Under `tig`, a thread reports its free trips in batches of this many, and they may pass twice the limit by the margin.
TIG_BATCH, TIG_MARGIN = 1 << 16, 1 << 22
_WARP = "0xffffffff"


class LimitTests:
    """Each snippet is a scope of its own, so that its labels can be the same everywhere."""

    def __init__(self, plan: Plan, options: Options) -> None:
        self._plan, self._options, self._totals = plan, options, options.totals

    def choose_slice(self) -> list[str]:
        plan = self._plan
        if not plan.may_stop:
            return []
        if plan.role is not Role.KERNEL:  # A function may be called often, so it does not work out the launch's size.
            lines = [*self._totals.load_limit(X), f"shr.u64 {X}, {X}, {_MOST_THREADS.bit_length() - 1};"]
            lines += [f"min.u64 {X}, {X}, {LARGEST_SLICE};", f"cvt.u32.u64 {SLICE}, {X};"]
            return [*lines, f"max.u32 {SLICE}, {SLICE}, {SMALLEST_SLICE};"]
        share = [
            *counter.block_threads(A),
            f"mov.u32 {B}, %nctaid.x;",
            f"min.u32 {B}, {B}, {_MOST_THREADS};",
            f"mul.lo.u32 {A}, {A}, {B};",
            *counter.product(C, "%nctaid.y", "%nctaid.z"),
            f"cvt.rn.f32.u32 {F}, {A};",
            f"cvt.rn.f32.u32 {G}, {C};",
            f"mul.f32 {F}, {F}, {G};",
            f"max.f32 {F}, {F}, {_FEWEST_THREADS}.0;",
            f"min.f32 {F}, {F}, {_MOST_THREADS}.0;",
            f"rcp.approx.ftz.f32 {F}, {F};",
            f"cvt.rn.f32.u64 {G}, {X};",
            f"mul.f32 {F}, {F}, {G};",
            f"cvt.rzi.u32.f32 {A}, {F};",
            f"min.u32 {A}, {A}, {LARGEST_SLICE};",
            f"max.u32 {SLICE}, {A}, {SMALLEST_SLICE};",
        ]
        if not plan.stop.traps and not plan.stop.drains:
            # The load may be stale, which costs a slice. One that went past the cache would queue.
            flag = [*self._totals.flag_address(Z), f"ld.global.u32 {A}, [{Z}];", f"setp.ne.u32 {P}, {A}, 0;"]
            share += [*flag, *self._leave()]
        start = [f"mov.u32 {SLICE}, {LARGEST_SLICE};", *self._totals.load_limit(X)]
        return [*start, f"setp.ge.u64 {P}, {X}, {_GENEROUS_LIMIT};", *_unless(P, share)]

    def pay(self, *, hashing_fuel: bool = False) -> list[str]:
        """Move what the thread owes to the total, and stop if that is past the limit."""
        keep = [f"add.s32 {PATH}, {PATH}, {FUEL};"] if hashing_fuel else []
        return [*self._totals.paid_address(Z), *self._add_and_test(FUEL), *keep, f"mov.u32 {FUEL}, 0;"]

    def test(self, *, hashing_fuel: bool = False) -> list[str]:
        return [f"setp.lt.u32 {P}, {FUEL}, {SLICE};", *_unless(P, self.pay(hashing_fuel=hashing_fuel))]

    def branch_back(self, guard: str, label: str, *, hashing_fuel: bool) -> list[str]:
        """In place of a loop's `@guard bra label`. The test joins the loop's own condition, and adds no branch."""
        within = f"setp.lt.and.u32 {P}, {FUEL}, {SLICE}, {guard};" if guard else f"setp.lt.u32 {P}, {FUEL}, {SLICE};"
        slow = [*self.pay(hashing_fuel=hashing_fuel), f"bra {label};"]
        return [within, f"@{P} bra {label};", *(_unless(editing.negated(guard), slow) if guard else slow)]

    def count_free_trip(self, *, at_once: bool = False) -> list[str]:
        """Trips that may cost nothing have a total of their own, which the limit bounds too."""
        if not self._options.counts_free_trips:
            return []
        batch, margin = (TIG_BATCH, TIG_MARGIN) if self._options.profile == "tig" else (SMALLEST_SLICE, 0)
        report = [f"mov.u64 {Z}, {host_totals.FREE_TRIPS};", *self._add_and_test(TRIPS, margin), f"mov.u32 {TRIPS}, 0;"]
        count = [f"add.u32 {TRIPS}, {TRIPS}, 1;", f"setp.lt.u32 {P}, {TRIPS}, {1 if at_once else batch};"]
        return [*count, *_unless(P, report)]

    def note_stack(self) -> list[str]:
        return _stack_pointer(TOP) if self._options.stack else []

    def test_stack(self) -> list[str]:
        if not self._options.stack:
            return []
        used = [*_stack_pointer(A), f"sub.s32 {A}, {TOP}, {A};"]
        return [*used, f"setp.gt.s32 {P}, {A}, {self._options.stack};", *self._stop(contract.OUT_OF_STACK)]

    def check_warp(self, guard: str) -> list[str]:
        """Before a matrix instruction: follow any lane of the warp that has been stopped."""
        lines = [f"setp.eq.u32 {P}, 0, 0;", f"vote.sync.ballot.b32 {A}, {P}, {_WARP};"]
        lines += [f"setp.eq.u32 {P}, {A}, {_WARP};", *_unless(P, [*self._read_flag(), *self._leave()])]
        return _unless(editing.negated(guard), lines) if guard else lines

    def barrier(self, *, checks: bool) -> list[str]:
        """In place of `bar.sync 0`. If it `checks`, the whole block follows any thread that has been stopped.

        One barrier cannot be both a reduction and a plain one, so those that do not check are reductions too.
        """
        lines = [f"setp.eq.u32 {P}, 0, 0;", f"bar.red.popc.u32 {A}, 0, {P};"]
        if not checks:
            return lines
        agree = [*self._read_flag(), f"bar.red.popc.u32 {A}, 0, {P};", f"setp.ne.u32 {P}, {A}, 0;", *self._leave()]
        return [*lines, *counter.block_threads(C), f"setp.eq.u32 {P}, {A}, {C};", *_unless(P, agree)]

    def _read_flag(self) -> list[str]:
        return [*self._totals.flag_address(Z), f"ld.volatile.global.u32 {A}, [{Z}];", f"setp.ne.u32 {P}, {A}, 0;"]

    def _add_and_test(self, amount: str, margin: int = 0) -> list[str]:
        """The total is at the address in Z."""
        lines = [f"cvt.u64.u32 {X}, {amount};", f"atom.global.add.u64 {Y}, [{Z}], {X};", f"add.u64 {Y}, {Y}, {X};"]
        if margin:
            lines += [f"max.u64 {Y}, {Y}, {margin};", f"sub.u64 {Y}, {Y}, {margin};"]
        if self._options.profile == "tig":  # The network may pass a run of up to twice the limit.
            lines += [f"shr.u64 {Y}, {Y}, 1;"]
        return [*lines, *self._totals.load_limit(X), f"setp.gt.u64 {P}, {Y}, {X};", *self._stop(contract.OUT_OF_FUEL)]

    def _stop(self, error: int) -> list[str]:
        """If P holds."""
        # The lanes wait for a `wgmma` together.
        together = [f"activemask.b32 {A};", f"vote.sync.any.pred {P}, {P}, {A};"] if self._plan.stop.drains else []
        return [
            *together,
            *self._totals.flag_address(Z),
            f"@{P} st.volatile.global.u32 [{Z}], {error};",
            *self._leave(),
        ]

    def _leave(self) -> list[str]:
        """If P holds."""
        stop, expected = self._plan.stop, self._plan.expected
        # ptxas would serialize every `wgmma` of a function that may end in the middle of one.
        lines = ["wgmma.wait_group.sync.aligned 0;"] if stop.drains else []
        lines += flush.withdraw(expected, self._options) if expected and not stop.traps else []
        last = "trap;" if stop.traps else "exit;"
        return _unless(f"!{P}", [*lines, last]) if lines else [f"@{P} {last}"]


def unless_within_slice(loop: Counted, trip_cost: int, label: str) -> list[str]:
    """Go to `label` unless the loop, whose step is a number, is sure to end within two trips of the slice's end."""
    bits, step = loop.bits, int(loop.step)
    distance, other = (B, C) if bits == 32 else (X, Y)
    rising = step > 0 if loop.relation == "ne" else loop.relation in ("lt", "le")
    if rising != (step > 0):
        return [f"bra {label};"]
    near, far = (loop.register, loop.bound) if rising else (loop.bound, loop.register)
    lines = [f"sub.s{bits} {distance}, {far}, {near};"]
    if loop.relation == "ne":  # It must land on the bound.
        lines += [f"sub.s{bits} {distance}, {distance}, {abs(step)};"] if loop.steps_first else []
        lines += [f"rem.u{bits} {other}, {distance}, {abs(step)};", f"setp.eq.u{bits} {Q}, {other}, 0;"]
    else:  # It must not step over the bound and wrap round, nor begin beyond the bound.
        kind = f"{'s' if loop.signed else 'u'}{bits}"
        lines += [f"add.s{bits} {other}, {loop.bound}, {step};"]
        lines += [f"setp.{'gt' if rising else 'lt'}.{kind} {Q}, {other}, {loop.bound};"]
        lines += [f"setp.le.and.{kind} {Q}, {near}, {far}, {Q};"]
    return [
        *lines,
        f"shr.u{bits} {distance}, {distance}, {abs(step).bit_length() - 1};",
        f"min.u{bits} {distance}, {distance}, {LARGEST_SLICE // trip_cost + 1};",
        f"cvt.u32.u{bits} {A}, {distance};",
        f"mad.lo.u32 {A}, {A}, {trip_cost}, {FUEL};",
        f"setp.lt.and.u32 {Q}, {A}, {SLICE}, {Q};",
        f"@!{Q} bra {label};",
    ]


def _unless(guard: str, lines: Sequence[str]) -> list[str]:
    # ptxas prefers an outer label that it has read to an inner one that it has not, so each depth has its own.
    label = f"$__fuel_past_{sum(line == '{' for line in lines)}"
    return ["{", f"@{guard} bra {label};", *lines, f"{label}:", "}"]


def _stack_pointer(register: str) -> list[str]:
    return [".local .b32 __fuel_frame;", f"mov.u32 {register}, __fuel_frame;"]
