"""A host that keeps the contract, as TIG's runtime does."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable

from ptx_fuel import contract
from ptx_fuel.runtime.driver import Buffer, Program
from ptx_fuel.totals import Totals, read_totals

WORDS = struct.Struct("3Q")


class Host:
    def __init__(self, program: Program) -> None:
        self.program = program

    def initialize(self, seed: int = 0) -> None:
        self.program.launcher(contract.INITIALIZE, [1], [1], [ctypes.c_uint64(seed)])()

    def finalizer(self, address: int) -> Callable[[], None]:
        """The words at `address` must be zero each time, since finalize_kernel adds them to the totals."""
        pointers = [ctypes.c_uint64(address + offset) for offset in range(0, WORDS.size, 8)]
        return self.program.launcher(contract.FINALIZE, [1], [1], pointers)

    def totals(self) -> Totals:
        """Wait for what has been launched, and read the totals so far."""
        words = Buffer(self.program.device, WORDS.size)
        self.finalizer(words.address)()
        return read_totals(WORDS.unpack(words.read()))
