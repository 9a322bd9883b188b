"""Who calls whom, and what follows from that for the meter."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence, Set

from ptx_fuel.ptx.flow import Block
from ptx_fuel.ptx.loops import reachable
from ptx_fuel.ptx.module import Function, Module, is_indirect, name_position
from ptx_fuel.ptx.statements import Statement

# Stands for every function whose address is taken.
POINTER = "*"

# Instructions that need the lanes of a warp to be together, or that show whether they are.
_EXCHANGES = {"bar", "barrier", "shfl", "vote", "match", "redux", "activemask", "elect"}
MATRICES = {"mma", "wmma", "ldmatrix", "stmatrix", "movmatrix"}
_WARPGROUP = {"wgmma", "tcgen05", "setmaxnreg"}
_COLLECTIVE = _EXCHANGES | MATRICES | _WARPGROUP


class Calls:
    def __init__(
        self, module: Module, metered: Set[str], *, relocatable: bool = False, counts_lines: bool = False
    ) -> None:
        """Other modules may call into a `relocatable` one. To count lines, every function needs code of its own."""
        self._declared = {item.name for item in module.items if isinstance(item, Function) and not item.is_kernel}
        self._functions = module.definitions()
        self.undefined = self._declared - self._functions.keys()
        self._callees: dict[str, set[str]] = defaultdict(set)
        self._callers: dict[str, set[str]] = defaultdict(set)
        self._predicated: set[str] = set()
        for directive in module.directives():
            if directive.name != ".section":
                self._link(POINTER, self._declared.intersection(directive.operands))
        for function in self._functions.values():
            for statement in function.body:
                if statement.opcode == "call":
                    self._link(function.name, [self.callee(statement)])
                    self._predicated.update([self.callee(statement)] if statement.guard else [])
                if not self._declared.isdisjoint(statement.operands):
                    self._link(POINTER, self._declared.intersection(_addresses(statement)))

        internal = self._internal(metered, relocatable)
        # Every call of these is sure to happen and names its callee, so the caller can pay for part of the callee.
        self.direct = internal - {POINTER} - self._callees[POINTER] - self._predicated
        # These have one path, which their callers pay for, so they stay as written.
        self.straight = set() if counts_lines else set(filter(self._is_straight, self.direct))
        # These add to their caller's counter, which they take as an extra parameter and give back.
        self.sharing = internal - self.straight
        # These may end the thread.
        self.exiting = self.reaching(name for name in self._functions if "exit" in self._opcodes(name))
        # These may wait for other threads.
        self._collective = self.reaching(name for name in self._functions if _COLLECTIVE & self._opcodes(name))
        # A thread that quits in one of these could leave others waiting for ever.
        waiting = (
            name for name, function in self._functions.items() if any(map(counts_threads, function.instructions()))
        )
        self.trapping = reachable(self.reaching(waiting), self._callees.__getitem__)

    def callee(self, call: Statement) -> str:
        name = call.operands[name_position(call)]
        return name if name in self._declared and not is_indirect(call) else POINTER

    def callees(self, name: str) -> set[str]:
        return self._callees[name]

    def waits(self, block: Block) -> bool:
        """Whether a thread may wait there for others."""
        in_callee = block.call is not None and self.callee(block.call) in self._collective
        return in_callee or any(statement.opcode in _COLLECTIVE for statement in block.instructions)

    def _link(self, caller: str, callees: Iterable[str]) -> None:
        for callee in callees:
            self._callees[caller].add(callee)
            self._callers[callee].add(caller)

    def _opcodes(self, name: str) -> set[str]:
        return {statement.opcode for statement in self._functions[name].instructions()}

    def _is_straight(self, name: str) -> bool:
        *body, last = [statement.opcode for statement in self._functions[name].instructions()] or ["ret"]
        return last == "ret" and {"bra", "brx", "call", "ret", "exit", *MATRICES}.isdisjoint(body)

    def reaching(self, names: Iterable[str]) -> set[str]:
        """These functions, and those that may call them."""
        return reachable(names, self._callers.__getitem__)

    def _internal(self, metered: Set[str], relocatable: bool) -> set[str]:
        """The functions whose parameters may change, because only metered code of this module calls them.

        All that a pointer can reach must take the same parameters, so those change together or not at all.
        """
        internal = {
            name
            for name in metered
            if self._callers[name] and all(map(metered.__contains__, self._callers[name] - {POINTER}))
        }
        if relocatable:
            internal -= {name for name in internal if self._functions[name].header.name in (".visible", ".weak")}
        elif self._callees[POINTER] <= internal and self._callers[POINTER] <= metered:
            return internal | {POINTER}
        return internal - self._callees[POINTER]


def _addresses(statement: Statement) -> Sequence[str]:
    """Its operands, but for the function that a direct call names, and the prototype of another."""
    if statement.opcode != "call":
        return statement.operands
    at = name_position(statement)
    return statement.operands[:-1] if is_indirect(statement) else statement.operands[at + 1 :]


def counts_threads(statement: Statement) -> bool:
    """Whether it waits for a fixed number of threads. Other barriers stop waiting for a thread that has exited."""
    if statement.opcode in ("bar", "barrier"):
        return statement.operands.count(",") > (2 if ".red" in statement.name else 0)
    return statement.opcode in _WARPGROUP
