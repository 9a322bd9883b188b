"""The PTX that tests the limit, and stops a thread that is past it.

A thread spends a slice of fuel, adds what it owes to a total that every thread can see, and looks at that total.
Such additions queue, so a slice is somewhat more than the thread's share of the limit. In a launch that keeps to its
limit, few threads then pay before they finish.
"""

from __future__ import annotations

from collections.abc import Sequence

from ptx_fuel import contract
from ptx_fuel.analysis.plan import Plan, Role
from ptx_fuel.emit import counter, flush, host_totals
from ptx_fuel.emit.addresses import Address
from ptx_fuel.emit.options import Options
from ptx_fuel.emit.registers import FUEL, PATH, SLICE, TOP, TRIPS, A, B, C, D, P, Q, X, Y
from ptx_fuel.ptx import editing
from ptx_fuel.ptx.induction import Counted

SMALLEST_SLICE, LARGEST_SLICE = 1 << 8, 1 << 22
# The limit is shared as if among 2^13 to 2^19 threads. No GPU runs more than that at once, and
# threads that start after a stop exit at once.
_FEWEST_THREADS_BITS, _MOST_THREADS_BITS = 13, 19
# From this limit on, every thread gets the largest slice without a look at the launch or at the stop flag.
_GENEROUS_LIMIT = 1 << 46
# Under `tig`, a thread reports its free trips in batches of this many, and they may pass twice the limit by the margin.
TIG_BATCH, TIG_MARGIN = 1 << 16, 1 << 22
_WARP = "0xffffffff"


class LimitTests:
    """Each snippet is a scope of its own, so that its labels can be the same everywhere."""

    def __init__(self, plan: Plan, options: Options, kernel: int | None, *, drains: bool) -> None:
        """`drains` says whether a `wgmma` may be in flight where the snippets will stand."""
        self._drains = drains
        self._plan, self._options, self._totals = plan, options, options.totals
        self._paid, self._flag, self._shard = (
            self._totals.paid(kernel),
            self._totals.flag(kernel),
            self._totals.shard(kernel),
        )

    def choose_slice(self) -> list[str]:
        if not self._plan.may_stop:
            return []
        limit = self._totals.load_limit(X)
        if self._plan.role is not Role.KERNEL:  # A function may be called often, so it does not look at the launch.
            lines = [*limit, f"shr.u64 {X}, {X}, {_MOST_THREADS_BITS};", f"min.u64 {X}, {X}, {LARGEST_SLICE};"]
            return [*lines, f"cvt.u32.u64 {SLICE}, {X};", f"max.u32 {SLICE}, {SLICE}, {SMALLEST_SLICE};"]
        lines = [f"mov.u32 {SLICE}, {LARGEST_SLICE};", *limit, f"mov.b64 {{{A}, {B}}}, {X};"]
        lines += [f"setp.lt.u32 {P}, {B}, {_GENEROUS_LIMIT >> 32};", f"@{P} bra $__fuel_low_limit;"]
        return [*lines, "$__fuel_chosen:"]

    def low_limit(self) -> list[str]:
        """The rest of `choose_slice`. It stands at the end of the kernel, out of the way of the usual path."""
        plan = self._plan
        if not plan.may_stop or plan.role is not Role.KERNEL:
            return []
        lines = ["$__fuel_low_limit:", f"ld.global.u32 {D}, {self._flag.operand()};"]
        lines += [*self._totals.load_limit(X), f"setp.ge.u64 {P}, {X}, {LARGEST_SLICE << _MOST_THREADS_BITS};"]
        lines += _unless(P, _share_of_limit())
        if not plan.stop.traps and not plan.stop.draining:
            # The flag may be stale, which costs a slice. A load that went past the cache would queue.
            lines += [f"setp.ne.u32 {P}, {D}, 0;", *self._leave()]
        return [*lines, "bra $__fuel_chosen;"]

    def pay(self, *, hashing_fuel: bool = False) -> list[str]:
        """Move what the thread owes to the total, and stop if that is past the limit."""
        keep = [f"add.s32 {PATH}, {PATH}, {FUEL};"] if hashing_fuel else []
        return [*self._add_and_test(self._paid, FUEL), *keep, f"mov.u32 {FUEL}, 0;"]

    def test(self, *, hashing_fuel: bool = False) -> list[str]:
        return [
            f"setp.lt.u32 {P}, {FUEL}, {SLICE};",
            *self._agree("all"),
            *_unless(P, self.pay(hashing_fuel=hashing_fuel)),
        ]

    def branch_back(self, guard: str, label: str, *, hashing_fuel: bool) -> list[str]:
        """In place of a loop's `@guard bra label`. The test joins the loop's own condition, and adds no branch."""
        within = f"setp.lt.and.u32 {P}, {FUEL}, {SLICE}, {guard};" if guard else f"setp.lt.u32 {P}, {FUEL}, {SLICE};"
        slow = [*self.pay(hashing_fuel=hashing_fuel), f"bra {label};"]
        return [within, f"@{P} bra {label};", *(_unless(editing.negated(guard), slow) if guard else slow)]

    def test_and_branch_back(self, guard: str, label: str, *, hashing_fuel: bool) -> list[str]:
        """In place of a loop's `@guard bra label`. A thread that makes one trip meets no test."""
        lines = [*self.test(hashing_fuel=hashing_fuel), f"bra {label};"]
        return _unless(editing.negated(guard), lines) if guard else lines

    def count_free_trip(self, *, at_once: bool = False) -> list[str]:
        """Trips that may cost nothing have a total of their own, which the limit bounds too."""
        if not self._options.counts_free_trips:
            return []
        batch, margin = (TIG_BATCH, TIG_MARGIN) if self._options.profile == "tig" else (SMALLEST_SLICE, 0)
        report = [*self._add_and_test(Address(host_totals.FREE_TRIPS), TRIPS, margin), f"mov.u32 {TRIPS}, 0;"]
        count = [f"add.u32 {TRIPS}, {TRIPS}, 1;", f"setp.lt.u32 {P}, {TRIPS}, {1 if at_once else batch};"]
        return [*count, *self._agree("all"), *_unless(P, report)]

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
        return [
            *self._flag.setup(),
            f"ld.volatile.global.u32 {A}, {self._flag.operand()};",
            f"setp.ne.u32 {P}, {A}, 0;",
        ]

    def _add_and_test(self, total: Address, amount: str, margin: int = 0) -> list[str]:
        """The load is a plain one, because ptxas takes a loop with an `atom` or a volatile load for a spin lock.

        It is not stale: it must see the thread's own addition, so it comes from where that was made.
        """
        lines = [*total.setup(), f"cvt.u64.u32 {X}, {amount};", f"red.global.add.u64 {total.operand()}, {X};"]
        lines += [f"ld.global.u64 {Y}, {total.operand()};"]
        if margin:
            lines += [f"max.u64 {Y}, {Y}, {margin};", f"sub.u64 {Y}, {Y}, {margin};"]
        if self._options.profile == "tig":  # The network may pass a run of up to twice the limit.
            lines += [f"shr.u64 {Y}, {Y}, 1;"]
        return [*lines, *self._totals.load_limit(X), f"setp.gt.u64 {P}, {Y}, {X};", *self._stop(contract.OUT_OF_FUEL)]

    def _stop(self, error: int) -> list[str]:
        """If P holds."""
        flag = [*self._flag.setup(), f"@{P} st.global.u32 {self._flag.operand()}, {error};"]
        return [*self._agree("any"), *flag, *self._leave()]

    def _agree(self, mode: str) -> list[str]:
        """Where a warp would have to wait for a `wgmma` before it exits, its lanes pay and stop together."""
        return [f"vote.sync.{mode}.pred {P}, {P}, {_WARP};"] if self._drains and not self._plan.stop.traps else []

    def _leave(self) -> list[str]:
        """If P holds."""
        stop, expected = self._plan.stop, self._plan.expected
        lines = []
        if self._drains and stop.traps:  # A part of a warp would wait for ever.
            lines += [f"activemask.b32 {A};", f"setp.ne.u32 {Q}, {A}, {_WARP};", f"@{Q} trap;"]
        if self._drains:  # ptxas would serialize every `wgmma` of a function that may end in the middle of one.
            lines += ["wgmma.wait_group.sync.aligned 0;"]
        lines += flush.withdraw(expected, self._shard) if expected and not stop.traps else []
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


def _share_of_limit() -> list[str]:
    """SLICE becomes 1.5 times a thread's share of the limit in X, or up to an eighth more.

    The GPU has no instruction that divides. For m * 2^k threads with m from 1 to 2, (3 - m) / 2 stands in for 1 / m.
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


def _unless(guard: str, lines: Sequence[str]) -> list[str]:
    # ptxas prefers an outer label that it has read to an inner one that it has not, so each depth has its own.
    label = f"$__fuel_past_{sum(line == '{' for line in lines)}"
    return ["{", f"@{guard} bra {label};", *lines, f"{label}:", "}"]


def _stack_pointer(register: str) -> list[str]:
    return [".local .b32 __fuel_frame;", f"mov.u32 {register}, __fuel_frame;"]
