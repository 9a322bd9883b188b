"""What all the metered functions of one module have in common."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ptx_fuel.analysis import profiles
from ptx_fuel.analysis.calls import Calls
from ptx_fuel.emit.counter_array import CounterArray
from ptx_fuel.emit.host_totals import HostTotals
from ptx_fuel.emit.registers import FUEL, KERNEL, PATH, TOP, TRIPS, Addresses
from ptx_fuel.ptx.module import Function, Module
from ptx_fuel.ptx.prototypes import Prototypes


@dataclass(frozen=True)
class Options:
    profile: str
    totals: HostTotals | CounterArray
    module: Module
    calls: Calls
    prototypes: Prototypes
    stack: int | None
    numbers: Mapping[str, int]  # These functions have a total of their own. Others are charged to their caller's.

    def addresses(self, function: Function) -> Addresses:
        return self.totals.addresses(self.numbers.get(function.name))

    @property
    def hashes_paths(self) -> bool:
        """Only TIG's contract has a signature. A whole program passes a kernel's number in place of the hash."""
        return isinstance(self.totals, HostTotals)

    @property
    def counts_free_trips(self) -> bool:
        return self.profile in profiles.TIG_PRICED

    @property
    def results(self) -> list[str]:
        """The registers that a function which shares its caller's counter receives, changes and returns."""
        if not self.hashes_paths:
            return [FUEL]
        return [FUEL, PATH, TRIPS] if self.counts_free_trips else [FUEL, PATH]

    @property
    def arguments(self) -> list[str]:
        """All the registers that such a function receives."""
        if not self.hashes_paths:
            return [*self.results, KERNEL]
        return [*self.results, TOP] if self.stack else self.results
