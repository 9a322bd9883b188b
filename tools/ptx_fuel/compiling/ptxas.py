"""ptxas, which checks every output and tells how many registers its code takes."""

from __future__ import annotations

import re
import struct
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from gpuforge.base import processes, text
from gpuforge.binaries import elf, regions
from gpuforge.errors import BuildError
from ptx_fuel.ptx.module import Module

# A block of 1,024 threads has 64 registers for each. Past each of these counts the largest block is smaller.
_KERNEL_STEPS = (64, 72, 80, 96, 128, 168)
# The launch bounds of a kernel in another module may allow any of these, and a callee that takes more fails to link.
_FUNCTION_STEPS = range(32, 256, 8)
_REGISTER_COUNT = re.compile(rb"\x04\x2f\x08\x00(.{8})", re.DOTALL)


class Rejected(BuildError):
    def __init__(self, messages: str) -> None:
        super().__init__(f"ptxas rejects the metered PTX\n{messages}", "this is a fault of ptx-fuel: please report it")
        self.messages = messages


class Assembled(NamedTuple):
    cubin: bytes
    # This has each kernel's count. For a device link, functions are listed too: a linked kernel takes the most that it
    # or any of its callees does.
    registers: dict[str, int]


def assemble(command: Sequence[str | Path], ptx: str) -> Assembled:
    """`command` is ptxas with its options."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "checked.ptx").write_bytes(text.encoded(ptx))
        done = processes.run([*command, "checked.ptx", "-o", "checked.cubin"], step="ptxas", cwd=scratch, check=False)
        if done.returncode < 0:
            raise BuildError(f"ptxas was ended by signal {-done.returncode}", "check that the machine has free memory")
        if done.returncode:
            log = (done.stdout + done.stderr).splitlines()
            raise Rejected("\n".join(line for line in log if not line.startswith(("ptxas info", " "))))
        cubin = Path(scratch, "checked.cubin").read_bytes()
    return Assembled(cubin, _recorded_registers(cubin))


def _recorded_registers(cubin: bytes) -> dict[str, int]:
    """ptxas prints only the counts of kernels, but records all in .nv.info, each with the number of its symbol."""
    sections = {name: parts[0] for name, parts in elf.sections(regions.of_bytes(cubin)).items() if parts[0]}
    if ".nv.info" not in sections:
        return {}
    names = [offset for (offset,) in sections[".symtab"].rows("<I20x")]
    records = map(struct.Struct("<II").unpack, _REGISTER_COUNT.findall(sections[".nv.info"].read()))
    return {sections[".strtab"].string(names[symbol]): count for symbol, count in records}


def caps(
    module: Module, metered: dict[str, int], unmetered: Callable[[], dict[str, int]], *, relocatable: bool = False
) -> dict[str, int]:
    """The cap for each kernel or function whose registers the meter would take past one of its steps."""
    steps = {}
    for name, function in module.definitions().items():
        # ptxas already fits a kernel that states its block's size, and `setmaxnreg` relies on the count at entry.
        is_fixed = "setmaxnreg" in function.opcodes or {".maxntid", ".reqntid"} & {*function.header.operands}
        # Without `.local_maxnreg`, only a kernel that calls nothing can be capped safely for a device link.
        is_plain = function.is_kernel and "call" not in function.opcodes
        may_cap = (module.has_local_caps or is_plain) if relocatable else function.is_kernel
        own = _KERNEL_STEPS if function.is_kernel else _FUNCTION_STEPS
        if may_cap and not is_fixed and metered.get(name, 0) > own[0]:
            steps[name] = own
    before = unmetered() if steps else {}
    found = {name: next((step for step in steps[name] if step >= before.get(name, 255)), 255) for name in steps}
    return {name: cap for name, cap in found.items() if metered[name] > cap}
