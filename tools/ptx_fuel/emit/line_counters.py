"""Snippets that add to the counters which analysis/lines.py has planned."""

from __future__ import annotations

from collections.abc import Sequence

from ptx_fuel.analysis.lines import FIELD_BITS, LinePlan
from ptx_fuel.analysis.plan import ExpectedPath
from ptx_fuel.emit import flush
from ptx_fuel.emit.counter_array import CounterArray
from ptx_fuel.emit.options import Options
from ptx_fuel.emit.registers import FUEL, TALLY, WARP, WORD, A, Address, B, C, D, Q, X, Y, Z
from ptx_fuel.ptx import editing
from ptx_fuel.ptx.flow import Edge


class LineCounters:
    """The snippets for one function."""

    def __init__(self, plan: LinePlan, options: Options) -> None:
        assert isinstance(options.totals, CounterArray)
        self._plan, self._options, self._first = plan, options, options.totals.lines()
        self.tallies = {f"{TALLY}{number}": tally for number, tally in enumerate(plan.tallies)}
        self._additions = {
            edge: f"add.u32 {register}, {register}, {1 << FIELD_BITS * field};"
            for register, tally in self.tallies.items()
            for field, edge in enumerate(tally.edges)
        }

    def declarations(self) -> list[str]:
        return [line for register in self.tallies for line in (f".reg .b32 {register};", f"mov.u32 {register}, 0;")]

    def enter(self, *, is_kernel: bool) -> list[str]:
        """Count the threads that enter the function. In a kernel, the first thread does that for the whole launch."""
        if not is_kernel:
            return self._count_lanes(self._plan.entry)
        entry = self._first._replace(offset=self._first.offset + WORD * self._plan.entry)
        lines = [f"mov.u32 {A}, %ctaid.x;", f"setp.ne.u32 {Q}, {A}, 0;"]
        return [*lines, *editing.unless(Q, flush.pay_for_launch([1], entry))]

    def take_edge(self, edge: Edge, guard: str) -> list[str]:
        """Count the threads that take an edge, which are those for which `guard` holds."""
        additions = [self._additions[edge]] if edge in self._additions else []
        lines = self._count_lanes(self._plan.edges[edge]) if edge in self._plan.edges and not additions else []
        if emptied := [register for register, tally in self.tallies.items() if edge in tally.emptied_on]:
            lines += [*self._add_sums(emptied), *(f"mov.u32 {register}, 0;" for register in emptied)]
        return [*(f"@{guard} {line}" if guard else line for line in additions), *editing.only_if(guard, lines)]

    def pay(self) -> list[str]:
        """Empty the tallies without fields. Threads pay often enough that a warp's sum of one fits in 31 bits."""
        lines = self._own_shard()
        for register, tally in self.tallies.items():
            if not tally.has_fields:
                lines += [*self._add(self._plan.edges[tally.edges[0]], register), f"mov.u32 {register}, 0;"]
        return lines

    def stop(self, block: int) -> list[str]:
        """What a thread runs by itself when it is stopped. A block where threads can finish has no counter for that."""
        lines = [*self._own_shard(), *(self._add(self._plan.stops[block], "1") if block in self._plan.stops else [])]
        alone = [f"mov.u32 {C}, 0;", f"mov.u32 {D}, 1;"]
        return [*lines, *alone, *self._add_fields(list(self.tallies))] if self.tallies else lines

    def flush(self, shard: Address, expected: ExpectedPath | None) -> list[str]:
        """The flush of a kernel that has tallies, which adds them and the fuel at once."""
        registers = [*self.tallies]
        lines = [f"sub.s32 {FUEL}, {FUEL}, {expected.fuel if expected else 0};"]
        additions, count = self._additions_of_lane(registers, shard)
        if count <= 32:  # A whole warp has a lane for each counter, and needs no loop.
            whole = [f"redux.sync.add.u32 {each}, {each}, {WARP};" for each in (*registers, FUEL)]
            whole += [f"mov.u32 {C}, %laneid;", *flush.own_shard(self._first, self._options), *additions, "exit;"]
            lines += [f"activemask.b32 {D};", f"setp.ne.u32 {Q}, {D}, {WARP};", *editing.unless(Q, whole)]
        lines += self._add_sums(registers, shard)
        return flush.unless_expected(self._options, shard, expected, lines, registers)

    def _own_shard(self) -> list[str]:
        """Choose a shard for a thread that adds by itself."""
        return flush.own_shard(self._first, self._options, chooser="%laneid")

    def _add(self, counter: int, value: str, guard: str = "") -> list[str]:
        """Add a 32-bit value to a counter of the shard in Z. Given a `cvt`, ptxas would keep it in two registers."""
        addition = f"red.global.add.u64 [{Z}+{self._first.offset + WORD * counter}], {X};"
        return [f"mul.wide.u32 {X}, {value}, 1;", f"@{guard} {addition}" if guard else addition]

    def _count_lanes(self, counter: int) -> list[str]:
        """Add the number of active lanes to a counter. The lowest of them, in which C is 0, does that for all."""
        lines = [f"activemask.b32 {D};", *flush.lowest_lane(), *flush.own_shard(self._first, self._options, C)]
        return [*lines, f"popc.b32 {B}, {D};", *self._add(counter, B, Q)]

    def _add_sums(self, registers: Sequence[str], shard: Address | None = None) -> list[str]:
        """Sum these tallies over the active lanes, which then share the work of adding the sums to the counters."""
        summed = [*registers, FUEL] if shard else registers
        lines = [f"activemask.b32 {D};", *(f"redux.sync.add.u32 {each}, {each}, {D};" for each in summed)]
        lines += [*flush.lowest_lane(), f"popc.b32 {C}, {C};", f"popc.b32 {D}, {D};"]
        return [*lines, *flush.own_shard(self._first, self._options), *self._add_fields(registers, shard)]

    def _add_fields(self, registers: Sequence[str], shard: Address | None = None) -> list[str]:
        """Add tallies to their consecutive counters in the shard Z, and the fuel counter to `shard` if it is given.

        Of D lanes, number C takes the Cth counter, so that one instruction makes all the additions. If there are fewer
        lanes than counters, the lanes go round again.
        """
        additions, count = self._additions_of_lane(registers, shard)
        onward = [f"add.u32 {C}, {C}, {D};", f"setp.lt.u32 {Q}, {C}, {count};", f"@{Q} bra $__fuel_field;"]
        return ["{", "$__fuel_field:", '.pragma "nounroll";', *additions, *onward, "}"]

    def _additions_of_lane(self, registers: Sequence[str], shard: Address | None) -> tuple[list[str], int]:
        """The lines that add to counter number C, if there is one, and how many counters there are."""
        first = self._plan.edges[self.tallies[registers[0]].edges[0]]
        fields, whole, count = [f"mov.u32 {A}, 0;"], [f"mov.u32 {B}, {C};"], 0
        for register in registers:
            tally = self.tallies[register]
            index = self._plan.edges[tally.edges[0]] - first
            count = index + len(tally.edges)
            if tally.has_fields:  # For a lane whose field is in another tally, the shift is too long, and gives 0.
                fields += [f"mad.lo.s32 {B}, {C}, {FIELD_BITS}, {-FIELD_BITS * index};"]
                fields += [f"shr.u32 {B}, {register}, {B};", f"or.b32 {A}, {A}, {B};"]
            else:
                whole += [f"setp.eq.u32 {Q}, {C}, {index};", f"@{Q} mov.u32 {A}, {register};"]
        if shard:
            distance = (shard.offset - self._first.offset) // WORD - first
            whole += [f"setp.eq.u32 {Q}, {C}, {count};", f"@{Q} mov.u32 {A}, {FUEL};", f"@{Q} mov.s32 {B}, {distance};"]
            count += 1
        lines = [*fields, f"and.b32 {A}, {A}, {(1 << FIELD_BITS) - 1};", *whole, f"mad.wide.s32 {Y}, {B}, {WORD}, {Z};"]
        lines += [f"mul.wide.s32 {X}, {A}, 1;", f"setp.ne.u32 {Q}, {A}, 0;"]
        return [*lines, f"@{Q} red.global.add.u64 [{Y}+{self._first.offset + WORD * first}], {X};"], count
