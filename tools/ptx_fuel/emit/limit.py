"""Snippets that test the limit, and stop a thread once the total is past it."""

from __future__ import annotations

from ptx_fuel import contract
from ptx_fuel.analysis.plan import Plan, Role
from ptx_fuel.emit import counter, flush, host_totals, slices
from ptx_fuel.emit.line_counters import LineCounters
from ptx_fuel.emit.options import Options
from ptx_fuel.emit.registers import FUEL, PATH, SLICE, TOP, TRIPS, WARP, A, Address, B, C, D, P, Q, X, Y
from ptx_fuel.ptx import editing

# Under `tig`, a thread adds its free trips to their total in batches of this many. It is stopped when that total passes
# twice the limit plus the margin.
TIG_BATCH, TIG_MARGIN = 1 << 16, 1 << 22


class LimitTests:
    """The snippets for one block. Their branches stand in scopes of their own, so labels can be reused."""

    def __init__(self, plan: Plan, options: Options, lines: LineCounters | None, block: int, stopped_in: int) -> None:
        """For the line counters, a thread that these snippets stop is stopped in the block `stopped_in`."""
        self._plan, self._options, self._totals = plan, options, options.totals
        self._lines, self._stopped_in = lines, stopped_in
        self._paid, self._flag, self._shard = options.addresses(plan.function)
        self._drains = block in plan.stop.draining  # A `wgmma` may be in flight.
        loop = plan.loop_of.get(block)
        self._is_slow = loop and loop.is_slow
        # After `counter.begin_hashing_fuel`, the hash must take in whatever the thread pays.
        self._hashes_fuel = loop and loop.single_block and options.hashes_paths

    def choose_slice(self) -> list[str]:
        """Set SLICE at the start of a function. A kernel under a low limit branches to `low_limit` to do that."""
        if not self._plan.may_stop:
            return []
        if self._plan.defers_slice:
            return [f"mov.u32 {SLICE}, 0;"]
        if self._plan.role is not Role.KERNEL:
            return [*self._totals.load_limit(X), *slices.for_any_launch(), *self._shorten_if_alarmed()]
        return [*self._largest_slice(), f"@{P} bra $__fuel_low_limit;", "$__fuel_chosen:"]

    def low_limit(self) -> list[str]:
        """The rare part of `choose_slice`, which stands at the end of the kernel to keep it off the usual path."""
        plan = self._plan
        if not plan.may_stop or plan.role is not Role.KERNEL or plan.defers_slice:
            return []
        return ["$__fuel_low_limit:", *self._lower_slice(), "bra $__fuel_chosen;"]

    def _largest_slice(self) -> list[str]:
        """Set SLICE to its largest value, and set P if a low limit or an alarm calls for `_lower_slice`."""
        lines = [f"mov.u32 {SLICE}, {slices.LARGEST_SLICE};", *self._totals.load_limit(X)]
        lines += [f"mov.b64 {{{A}, {B}}}, {X};", f"setp.lt.u32 {P}, {B}, {slices.GENEROUS_LIMIT >> 32};"]
        return [*lines, *self._load_alarm(), f"or.pred {P}, {P}, {Q};"] if self._totals.alarm else lines

    def _load_alarm(self) -> list[str]:
        """Load the address of the alarm's words into X, and set Q if there are any."""
        return [f"ld.const.u64 {X}, [{self._totals.alarm}];", f"setp.ne.u64 {Q}, {X}, 0;"]

    def _shorten_if_alarmed(self) -> list[str]:
        if not self._totals.alarm:
            return []
        return [*self._load_alarm(), f"@{Q} min.u32 {SLICE}, {SLICE}, {slices.ALARMED_SLICE};"]

    def _lower_slice(self) -> list[str]:
        """Set SLICE to the thread's share of the limit, and exit at once if the kernel has already been stopped."""
        lines = [f"ld.global.u32 {D}, {self._flag.operand()};"]
        lines += [*self._totals.load_limit(X), f"setp.ge.u64 {P}, {X}, {slices.SHARED_LIMIT};"]
        lines += [*editing.unless(P, slices.share_of_limit()), *self._shorten_if_alarmed()]
        if not self._plan.stop.traps and not self._plan.stop.draining:
            # This load may get a stale flag from the L1 cache, and the thread then spends one slice before it stops. A
            # load that bypassed the cache would queue behind those of all other threads.
            lines += [f"setp.ne.u32 {P}, {D}, 0;", *self._leave()]
        return lines

    def _slice_is_spent(self) -> list[str]:
        """What a thread does when a test fails, which is usually to pay.

        A deferred slice starts as 0, so the first test always fails. The thread then chooses its slice and tests again.
        It does so at every later failure too, which is harmless and needs no record of the first.
        """
        pay = self.pay()
        if not self._plan.defers_slice:
            return pay
        choose = [*self._largest_slice(), *editing.only_if(P, self._lower_slice())]
        return [*choose, *self._is_within_slice(), *editing.unless(P, pay)]

    def _is_within_slice(self, guard: str = "") -> list[str]:
        """Set P if the thread need not pay yet, and `guard` holds."""
        lines, bound = ([f"shr.u32 {A}, {SLICE}, {slices.SLOW_LOOP_BITS};"], A) if self._is_slow else ([], SLICE)
        if guard:
            return [*lines, f"setp.lt.and.u32 {P}, {FUEL}, {bound}, {guard};"]
        return [*lines, f"setp.lt.u32 {P}, {FUEL}, {bound};"]

    def pay(self) -> list[str]:
        """Add what the thread owes to the total, and stop the thread if the total is then past the limit."""
        keep = [f"add.s32 {PATH}, {PATH}, {FUEL};"] if self._hashes_fuel else []
        keep += self._lines.pay() if self._lines else []
        return [*self._add_and_test(self._paid, FUEL), *keep, f"mov.u32 {FUEL}, 0;"]

    def test(self) -> list[str]:
        """Pay if the fuel counter has reached the slice."""
        return [*self._is_within_slice(), *self._agree("all"), *editing.unless(P, self._slice_is_spent())]

    def branch_back(self, guard: str, branch: str) -> list[str]:
        """Make a loop's `branch` under a condition that includes the test as well as `guard`, which adds no branch."""
        slow = editing.only_if(guard, [*self._slice_is_spent(), branch])
        return [*self._is_within_slice(guard), f"@{P} {branch}", *slow]

    def count_free_trip(self, *, at_once: bool = False) -> list[str]:
        """Count a trip that may cost nothing. The limit bounds such trips too, or a free loop would never stop."""
        if not self._options.counts_free_trips:
            return []
        batch, margin = (TIG_BATCH, TIG_MARGIN) if self._options.profile == "tig" else (slices.SMALLEST_SLICE, 0)
        report = [*self._add_and_test(Address(host_totals.FREE_TRIPS), TRIPS, margin), f"mov.u32 {TRIPS}, 0;"]
        count = [f"add.u32 {TRIPS}, {TRIPS}, 1;", f"setp.lt.u32 {P}, {TRIPS}, {1 if at_once else batch};"]
        return [*count, *self._agree("all"), *editing.unless(P, report)]

    def note_stack(self) -> list[str]:
        return _stack_pointer(TOP) if self._options.stack else []

    def test_stack(self) -> list[str]:
        """Stop the thread if it has used more stack since the start of the kernel than `options.stack` allows."""
        if not self._options.stack:
            return []
        used = [*_stack_pointer(A), f"sub.s32 {A}, {TOP}, {A};"]
        return [*used, f"setp.gt.s32 {P}, {A}, {self._options.stack};", *self._stop(contract.OUT_OF_STACK)]

    def check_warp(self, guard: str) -> list[str]:
        """Before a matrix instruction, exit if a lane of the warp is missing and the stop flag is set."""
        lines = [f"setp.eq.u32 {P}, 0, 0;", f"vote.sync.ballot.b32 {A}, {P}, {WARP};"]
        lines += [f"setp.eq.u32 {P}, {A}, {WARP};", *editing.unless(P, [*self._read_flag(), *self._leave()])]
        return editing.only_if(guard, lines)

    def barrier(self, *, checks: bool) -> list[str]:
        """Replace `bar.sync 0`. If it `checks`, the block exits when a thread is missing and the stop flag is set.

        Threads cannot meet at one barrier with both a reduction and a plain wait, so barriers that do not check become
        reductions too.
        """
        lines = [f"setp.eq.u32 {P}, 0, 0;", f"bar.red.popc.u32 {A}, 0, {P};"]
        if not checks:
            return lines
        agree = [*self._read_flag(), f"bar.red.popc.u32 {A}, 0, {P};", f"setp.ne.u32 {P}, {A}, 0;", *self._leave()]
        return [*lines, *counter.block_threads(C), f"setp.eq.u32 {P}, {A}, {C};", *editing.unless(P, agree)]

    def _read_flag(self) -> list[str]:
        load = f"ld.volatile.global.u32 {A}, {self._flag.operand()};"
        return [*self._flag.setup(), load, f"setp.ne.u32 {P}, {A}, 0;"]

    def _add_and_test(self, total: Address, amount: str, margin: int = 0) -> list[str]:
        """Add the register `amount` to a total, and stop if the total, less `margin`, is past the limit."""
        lines = [*total.setup(), f"mul.wide.u32 {X}, {amount}, 1;"]  # Given a `cvt`, ptxas would keep it in a pair.
        if self._plan.role is Role.STANDALONE:  # It may pay at every call, so one trip to memory is better than two.
            lines += [f"atom.global.add.u64 {Y}, {total.operand()}, {X};", f"add.u64 {Y}, {Y}, {X};"]
        else:
            # ptxas takes a loop with an `atom` or a volatile load for a spin lock, and compiles it worse. A plain load
            # is fresh enough here: it must see the thread's own addition, so it is served by the L2 cache, where all
            # additions are made.
            lines += [f"red.global.add.u64 {total.operand()}, {X};", f"ld.global.u64 {Y}, {total.operand()};"]
        if margin:
            lines += [f"max.u64 {Y}, {Y}, {margin};", f"sub.u64 {Y}, {Y}, {margin};"]
        if self._options.profile == "tig":  # The network may pass a run of up to twice the limit.
            lines += [f"shr.u64 {Y}, {Y}, 1;"]
        lines += [*self._totals.load_limit(X), f"setp.gt.u64 {P}, {Y}, {X};"]
        if self._totals.alarm:
            # The fence drops stale copies of host memory from the caches, so this load too need not be volatile.
            look = ["membar.sys;", f"ld.global.u32 {A}, [{X}];", f"setp.ne.or.u32 {P}, {A}, 0, {P};"]
            lines += [*self._load_alarm(), *editing.only_if(Q, look)]
        return [*lines, *self._stop(contract.OUT_OF_FUEL)]

    def _stop(self, error: int) -> list[str]:
        """If P is set, write `error` to the stop flag, tell the host through the alarm's words, and end the thread."""
        flag = [*self._flag.setup(), f"@{P} st.global.u32 {self._flag.operand()}, {error};"]
        if self._totals.alarm:
            # Without the fence, a trap could discard the store on its way to the host.
            tell = [*self._flag.base(Y), f"add.u64 {Y}, {Y}, {self._flag.offset};"]
            tell += [f"st.volatile.global.u64 [{X}+8], {Y};", "membar.sys;"]
            flag += [*self._load_alarm(), f"and.pred {Q}, {Q}, {P};", *editing.only_if(Q, tell)]
        return [*self._agree("any"), *flag, *self._leave()]

    def _agree(self, mode: str) -> list[str]:
        """Make P the same in all lanes, by a vote of "all" or "any", if a `wgmma` may be in flight.

        Only a whole warp can wait for a `wgmma`, so its lanes must pay and stop together.
        """
        return [f"vote.sync.{mode}.pred {P}, {P}, {WARP};"] if self._drains and not self._plan.stop.traps else []

    def _leave(self) -> list[str]:
        """If P is set, end the thread, by `exit` or by `trap` as the plan says."""
        stop, expected = self._plan.stop, self._plan.expected
        lines = []
        if self._drains and stop.traps:  # If only part of a warp waited for the `wgmma`, it would wait for ever.
            lines += [f"activemask.b32 {A};", f"setp.ne.u32 {Q}, {A}, {WARP};", f"@{Q} trap;"]
        if self._drains:  # If a thread could exit with a `wgmma` in flight, ptxas would serialize them all.
            lines += ["wgmma.wait_group.sync.aligned 0;"]
        lines += flush.withdraw(expected, self._shard) if expected and not stop.traps else []
        last = "trap;" if stop.traps else "exit;"
        if self._lines and not stop.traps:
            lines += self._lines.stop(self._stopped_in)
        return editing.only_if(P, [*lines, last]) if lines else [f"@{P} {last}"]


def _stack_pointer(register: str) -> list[str]:
    """The address of a local variable stands in for the stack pointer, which older PTX cannot read."""
    return [".local .b32 __fuel_frame;", f"mov.u32 {register}, __fuel_frame;"]
