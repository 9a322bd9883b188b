"""Where a total is in global memory."""

from __future__ import annotations

from typing import NamedTuple

from ptx_fuel.emit.registers import KERNEL, Z

WORD = 8


class Address(NamedTuple):
    """It is written as a symbol wherever it can be, because ptxas keeps a computed address in two registers."""

    symbol: str
    offset: int = 0
    by_kernel: bool = False  # whether it is as many words further on as the register KERNEL says

    def base(self, register: str) -> list[str]:
        """Puts all but the offset in the register."""
        by_kernel = [f"mad.wide.u32 {register}, {KERNEL}, {WORD}, {register};"] if self.by_kernel else []
        return [f"mov.u64 {register}, {self.symbol};", *by_kernel]

    def setup(self) -> list[str]:
        """What must come before a use of `operand`."""
        return self.base(Z) if self.by_kernel else []

    def operand(self, words: int = 0) -> str:
        return f"[{Z if self.by_kernel else self.symbol}+{self.offset + WORD * words}]"
