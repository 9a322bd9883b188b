"""A host that keeps the contract, as TIG's runtime does."""

from __future__ import annotations

import ctypes
import struct

from ptx_fuel import contract
from ptx_fuel.gpu.driver import Buffer, Program
from ptx_fuel.totals import Totals, read_totals


class Host:
    def __init__(self, program: Program) -> None:
        self.program = program
        self._words = Buffer(program.device, 24)
        pointers = [ctypes.c_uint64(self._words.address + offset) for offset in (0, 8, 16)]
        self.finalize = program.launcher(contract.FINALIZE, [1], [1], pointers)

    def initialize(self, seed: int = 0) -> None:
        self.program.launcher(contract.INITIALIZE, [1], [1], [ctypes.c_uint64(seed)])()

    def totals(self) -> Totals:
        """Wait for what has been launched, and read the totals so far."""
        self._words.clear()
        self.finalize()
        return read_totals(struct.unpack("3Q", self._words.read()))
