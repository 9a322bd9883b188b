"""What all the metered functions of one module have in common."""

from __future__ import annotations

from dataclasses import dataclass

from ptx_fuel.analysis import profiles
from ptx_fuel.emit.counter_array import CounterArray
from ptx_fuel.emit.host_totals import HostTotals
from ptx_fuel.emit.registers import FUEL, KERNEL, PATH, TOP, TRIPS


@dataclass(frozen=True)
class Options:
    profile: str
    totals: HostTotals | CounterArray
    architecture: int
    has_warp_sums: bool
    stack: int | None = None

    @property
    def hashes_paths(self) -> bool:
        return isinstance(self.totals, HostTotals)

    @property
    def counts_free_trips(self) -> bool:
        return self.profile in profiles.TIG_PRICED

    @property
    def results(self) -> list[str]:
        """What a function that shares its caller's counter takes, changes and gives back."""
        return [FUEL, *[PATH] * self.hashes_paths, *[TRIPS] * self.counts_free_trips]

    @property
    def arguments(self) -> list[str]:
        return [*self.results, *[KERNEL] * (not self.hashes_paths), *[TOP] * bool(self.stack)]
