"""Snippets that add to the counters which analysis/lines.py has planned."""

from __future__ import annotations

from ptx_fuel.analysis.lines import FIELD_BITS, LinePlan, Tally
from ptx_fuel.emit import flush
from ptx_fuel.emit.counter_array import CounterArray
from ptx_fuel.emit.options import Options
from ptx_fuel.emit.registers import OWED, TALLY, WORD, A, B, C, D, Q, X, Z
from ptx_fuel.ptx import editing
from ptx_fuel.ptx.flow import Edge


class LineCounters:
    """The snippets for one function."""

    def __init__(self, plan: LinePlan, options: Options) -> None:
        assert isinstance(options.totals, CounterArray)
        self._plan, self._options, self._first = plan, options, options.totals.lines()
        self._tallies = {f"{TALLY}{number}": tally for number, tally in enumerate(plan.tallies)}
        self._additions = {
            edge: f"add.u32 {register}, {register}, {1 << FIELD_BITS * field};"
            for register, tally in self._tallies.items()
            for field, edge in enumerate(tally.edges)
        }

    def enter(self, *, is_kernel: bool) -> list[str]:
        """Count the threads that enter the function. In a kernel, the first thread does that for the whole launch."""
        if not is_kernel:
            return self._count_lanes(self._plan.entry)
        entry = self._first._replace(offset=self._first.offset + WORD * self._plan.entry)
        lines = [f"mov.u32 {A}, %ctaid.x;", f"setp.ne.u32 {Q}, {A}, 0;"]
        lines += editing.unless(Q, flush.pay_for_launch([1], entry))
        for register in self._tallies:
            lines += [f".reg .b32 {register};", f"mov.u32 {register}, 0;"]
        return lines

    def take_edge(self, edge: Edge, guard: str) -> list[str]:
        """Count the threads that take an edge, which are those for which `guard` holds."""
        additions = [self._additions[edge]] if edge in self._additions else []
        lines = self._count_lanes(self._plan.edges[edge]) if edge in self._plan.edges and not additions else []
        for register, tally in self._tallies.items():
            if edge in tally.emptied_on:
                lines += [*self._add_tally(register, tally), f"mov.u32 {register}, 0;"]
        return [*(f"@{guard} {line}" if guard else line for line in additions), *editing.only_if(guard, lines)]

    def pay(self) -> list[str]:
        """Empty the tallies without fields. Threads pay often enough that a warp's sum of one fits in 32 bits."""
        lines = self._own_shard()
        for register, tally in self._tallies.items():
            if not tally.has_fields:
                lines += [*self._add(self._plan.edges[tally.edges[0]], register), f"mov.u32 {register}, 0;"]
        return lines

    def stop(self, block: int) -> list[str]:
        """What a thread runs by itself when it is stopped. A block where threads can finish has no counter for that."""
        lines = self._own_shard()
        for register, tally in self._tallies.items():
            bits = FIELD_BITS if tally.has_fields else 32
            for field in range(len(tally.edges)):
                lines += [
                    f"bfe.u32 {A}, {register}, {bits * field}, {bits};",
                    *self._add(self._plan.edges[tally.edges[0]] + field, A),
                ]
        return [*lines, *self._add(self._plan.stops[block], "1")] if block in self._plan.stops else lines

    def finish(self) -> list[str]:
        return [line for register, tally in self._tallies.items() for line in self._add_tally(register, tally)]

    def _own_shard(self) -> list[str]:
        """Choose a shard for a thread that adds by itself. With its lane in that choice, ptxas adds no code to sum."""
        return [f"mov.u32 {C}, %laneid;", *flush.own_shard(self._first, self._options, C)]

    def _add(self, counter: int, value: str, guard: str = "") -> list[str]:
        """Add a 32-bit value to a counter of the shard in Z. Given a `cvt`, ptxas would keep it in two registers."""
        addition = f"red.global.add.u64 [{Z}+{self._first.offset + WORD * counter}], {X};"
        return [f"mul.wide.u32 {X}, {value}, 1;", f"@{guard} {addition}" if guard else addition]

    def _count_lanes(self, counter: int) -> list[str]:
        """Add the number of active lanes to a counter. The lowest of them, in which C is 0, does that for all."""
        lines = [f"activemask.b32 {D};", *flush.lowest_lane(), *flush.own_shard(self._first, self._options, C)]
        return [*lines, f"popc.b32 {B}, {D};", *self._add(counter, B, Q)]

    def _add_tally(self, register: str, tally: Tally) -> list[str]:
        """Sum a tally over the active lanes. Unless that gives 0, the Nth of those lanes adds field N to its counter.

        One instruction then makes all the additions. If there are fewer lanes than fields, the lanes go round again.
        """
        add = [*flush.lowest_lane(), *flush.own_shard(self._first, self._options, "0" if tally.has_fields else C)]
        if not tally.has_fields:
            add += self._add(self._plan.edges[tally.edges[0]], OWED, Q)
        else:
            add += [f"popc.b32 {C}, {C};", f"popc.b32 {D}, {D};", f"mad.wide.u32 {Z}, {C}, {WORD}, {Z};"]
            add += [f"mul.lo.u32 {C}, {C}, {FIELD_BITS};", "$__fuel_field:", '.pragma "nounroll";']
            add += [f"shr.u32 {A}, {OWED}, {C};", f"and.b32 {A}, {A}, {(1 << FIELD_BITS) - 1};"]
            add += [f"setp.ne.u32 {Q}, {A}, 0;", *self._add(self._plan.edges[tally.edges[0]], A, Q)]
            add += [f"mad.wide.u32 {Z}, {D}, {WORD}, {Z};", f"mad.lo.u32 {C}, {D}, {FIELD_BITS}, {C};"]
            add += [f"setp.lt.u32 {Q}, {C}, {FIELD_BITS * len(tally.edges)};", f"@{Q} bra $__fuel_field;"]
        lines = [f"activemask.b32 {D};", f"redux.sync.add.u32 {OWED}, {register}, {D};", f"setp.eq.u32 {Q}, {OWED}, 0;"]
        return [*lines, *editing.unless(Q, add)]
