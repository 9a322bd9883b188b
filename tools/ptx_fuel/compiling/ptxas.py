"""ptxas, which checks every output and tells how many registers its kernels take."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from pathlib import Path

from gpuforge.base import processes
from gpuforge.errors import BuildError
from ptx_fuel.ptx.module import Module

# A block of 1,024 threads has 64 registers for each. Past each of these counts the largest block is smaller.
_REGISTER_STEPS = (64, 72, 80, 96, 128, 168)


class Rejected(BuildError):
    def __init__(self, messages: str) -> None:
        super().__init__(f"ptxas rejects the metered PTX\n{messages}", "this is a fault of ptx-fuel: please report it")
        self.messages = messages


def registers(ptx: str, program: str | Path, arch: str, scratch: Path, *, relocatable: bool) -> dict[str, int]:
    """For each kernel. `relocatable` allows calls to functions that are not in the module."""
    (scratch / "checked.ptx").write_bytes(ptx.encode())
    command = [str(program), "-v", f"-arch=sm_{arch}", *["-c"] * relocatable, "checked.ptx", "-o", os.devnull]
    done = processes.run(command, step="ptxas", cwd=scratch, check=False)
    (scratch / "checked.ptx").unlink()
    log = done.stdout + done.stderr
    if done.returncode:
        raise Rejected("\n".join(line for line in log.splitlines() if not line.startswith(("ptxas info", " "))))
    found = re.findall(r"Compiling entry function '([^']+)'.*?Used (\d+) registers", log, re.DOTALL)
    return {kernel: int(count) for kernel, count in found}


def caps(module: Module, metered: dict[str, int], unmetered: Callable[[], dict[str, int]]) -> dict[str, int]:
    """The cap for each kernel whose largest block the meter's registers would make smaller."""
    free = {name for name, function in module.definitions().items() if not function.is_bounded}
    crowded = {name: count for name, count in metered.items() if name in free and count > _REGISTER_STEPS[0]}
    before = unmetered() if crowded else {}
    steps = {name: next((step for step in _REGISTER_STEPS if step >= before[name]), 255) for name in crowded}
    return {name: step for name, step in steps.items() if crowded[name] > step}
