"""A module's call graph, and what it means for the metering of each function."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence, Set

from ptx_fuel.ptx.flow import Block, reachable
from ptx_fuel.ptx.module import Function, Module, is_indirect, name_position
from ptx_fuel.ptx.statements import Statement

# This node of the call graph stands for an indirect call. It calls every function whose address is taken.
POINTER = "*"
# The driver supplies these functions, and those whose names begin with the prefix. Their code cannot be metered, so a
# thread pays only for the `call` instruction.
_SYSTEM_CALLS = frozenset({"vprintf", "vfprintf", "malloc", "free", "__assertfail", "__profile"})
_SYSTEM_PREFIX = "__cuda_syscall"

# These instructions need the lanes of a warp to run together, or give results that depend on whether they do.
_EXCHANGES = {"bar", "barrier", "shfl", "vote", "match", "redux", "activemask", "elect"}
MATRICES = {"mma", "wmma", "ldmatrix", "stmatrix", "movmatrix"}
_WARPGROUP = {"wgmma", "tcgen05", "setmaxnreg"}
_COLLECTIVE = _EXCHANGES | MATRICES | _WARPGROUP


class Calls:
    def __init__(
        self, module: Module, metered: Set[str], *, relocatable: bool = False, counts_lines: bool = False
    ) -> None:
        """`metered` names the functions that get a meter.

        Other modules may call into a `relocatable` module, so its visible functions must keep their parameters. With
        `counts_lines`, no function is left as written, because each needs line counters.
        """
        self._declared = {item.name for item in module.items if isinstance(item, Function) and not item.is_kernel}
        self._functions, self.relocatable = module.definitions(), relocatable
        self.undefined = self._declared - self._functions.keys()
        self.callees: dict[str, set[str]] = defaultdict(set)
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

        functions, internal = self._functions.items(), self._internal(metered)
        # These functions are called only by name and never under a predicate. A caller therefore knows that the call
        # will happen, and can add part of the callee's cost to its own.
        self.direct = internal - {POINTER} - self.callees[POINTER] - self._predicated
        # These always cost the same. Their callers pay all of that, and their code stays as written.
        self.straight = set() if counts_lines else set(filter(self._is_straight, self.direct))
        # These take their caller's fuel counter as an extra parameter, add to it, and return it.
        self.sharing = internal - self.straight
        # These may run `exit`, which ends the thread without a return to the caller.
        self.exiting = self.reaching(name for name, each in functions if "exit" in each.opcodes)
        # These may wait for other threads, themselves or in a callee.
        self._collective = self.reaching(name for name, each in functions if _COLLECTIVE & each.opcodes)
        # `trapping` gets every function that a thread may be in while others wait for a fixed number of threads. An
        # `exit` there could hang the others, so the limit may have to stop it with a trap.
        waiting = (name for name, each in functions if any(map(counts_threads, each.instructions())))
        self.trapping = reachable(self.reaching(waiting), self.callees.__getitem__)

    def callee(self, call: Statement) -> str:
        """The function that a `call` instruction names, or POINTER if it calls through a pointer."""
        name = call.operands[name_position(call)]
        return name if name in self._declared and not is_indirect(call) else POINTER

    def waits(self, block: Block) -> bool:
        """Whether a thread may wait for other threads in this block, or in a function that the block calls."""
        in_callee = block.call is not None and self.callee(block.call) in self._collective
        return in_callee or any(statement.opcode in _COLLECTIVE for statement in block.instructions)

    def _link(self, caller: str, callees: Iterable[str]) -> None:
        for callee in callees:
            self.callees[caller].add(callee)
            self._callers[callee].add(caller)

    def _is_straight(self, name: str) -> bool:
        """Whether the function has a single path that ends in `ret`, with no call and no matrix instruction."""
        *body, last = [statement.opcode for statement in self._functions[name].instructions()] or ["ret"]
        return last == "ret" and {"bra", "brx", "call", "ret", "exit", *MATRICES}.isdisjoint(body)

    def reaching(self, names: Iterable[str]) -> set[str]:
        """The named functions, and all that may call one of them, directly or not."""
        return reachable(names, self._callers.__getitem__)

    def _internal(self, metered: Set[str]) -> set[str]:
        """The functions whose parameters the meter may change, because only metered code of this module calls them.

        An indirect call has one prototype for all its targets. So either every function whose address is taken changes,
        and the result then includes POINTER, or none does.
        """
        internal = {name for name in metered if self._callers[name] and self._callers[name] - {POINTER} <= metered}
        if self.relocatable:
            internal -= {name for name in internal if self._functions[name].header.name in (".visible", ".weak")}
        elif self.callees[POINTER] <= internal and self._callers[POINTER] <= metered:
            return internal | {POINTER}
        return internal - self.callees[POINTER]


def is_system_call(name: str) -> bool:
    return name in _SYSTEM_CALLS or name.startswith(_SYSTEM_PREFIX)


def _addresses(statement: Statement) -> Sequence[str]:
    """The operands that may take a function's address, which a direct call's target and a prototype do not."""
    if statement.opcode != "call":
        return statement.operands
    at = name_position(statement)
    return statement.operands[:-1] if is_indirect(statement) else statement.operands[at + 1 :]


def counts_threads(statement: Statement) -> bool:
    """Whether the instruction waits for a fixed number of threads, and so would hang if one of them had exited.

    Other barriers stop waiting for a thread that exits.
    """
    if statement.opcode in ("bar", "barrier"):
        return statement.operands.count(",") > (2 if ".red" in statement.name else 0)
    return statement.opcode in _WARPGROUP
