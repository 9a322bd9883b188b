"""Whether ROCm can compile for every target: by its device libraries, and by a tiny kernel given to its hipcc."""

import difflib
import os
import re
import tempfile
from typing import Optional, Sequence

from gpuforge.base import console, files, processes
from gpuforge.binaries import gfx
from gpuforge.errors import ChildError, MissingError, UsageError
from rocm_jax.build.plan import Plan
from rocm_jax.inputs.jax_tree import ROCM_RC
from rocm_jax.inputs.rocm import Rocm

_KERNEL = b"""#if __has_include(<hip/hip_runtime.h>)
#include <hip/hip_runtime.h>
#endif
extern "C" __attribute__((global)) void probe(int *cell) { *cell += 1; }
"""
_SECONDS = 600
_MOST_LINES = 8


def checked_target(rocm: Rocm, target: str) -> str:
    """hipcc links a device library for each processor, so those libraries list what it can compile for."""
    bitcode = os.path.join(rocm.path, "amdgcn", "bitcode")
    names = " ".join(os.listdir(bitcode)) if os.path.isdir(bitcode) else ""
    own = {"gfx" + number for number in re.findall(r"oclc_isa_version_(\S+)\.bc", names)}
    name, known = gfx.processor(gfx.checked(target)), own or set(gfx.processors())
    # A strict target shares its processor's library, and whether ROCm knows it is left to the kernel that is compiled.
    if name not in (gfx.SPIRV, *known) and name.replace("-strict", "") not in own:
        close = ", ".join(difflib.get_close_matches(name, sorted(known), cutoff=0.8))
        cause = f"the ROCm at {rocm.path} cannot compile for {name}" if own else f"{name} is not a known AMD GPU"
        raise UsageError(cause, "pass --gpu-targets without it" + (f"; similar names are {close}" if close else ""))
    return target


def run(plan: Plan) -> None:
    """The targets are compiled together, as the build does it, and one by one only to find out which are at fault."""
    said = _complaint(plan, plan.gpu_targets)
    if said is None:
        return
    alone = {target: _complaint(plan, [target]) for target in plan.gpu_targets}
    refused, hipcc = [target for target in alone if alone[target] is not None], plan.rocm.hipcc
    if not refused:
        raise UsageError(f"{hipcc} cannot compile for these targets together:\n{said}", "correct --gpu-targets")
    said, working = str(alone[refused[0]]), [target for target in alone if target not in refused]
    # hipcc may also print its whole command line, which names the target whatever went wrong.
    lines = said.replace(f"--offload-arch={refused[0]}", "").split("\n")
    if not working and not any("error" in line.lower() and gfx.processor(refused[0]) in line for line in lines):
        fix = "install ROCm's HIP compiler, headers and device libraries, or pass another --rocm-path"
        raise MissingError(f"{hipcc} cannot compile a kernel:\n{said}", fix)
    fix = "use a ROCm that supports them" + (f", or pass --gpu-targets {','.join(working)}" if working else "")
    raise UsageError(f"{hipcc} cannot compile for {', '.join(refused)}:\n{said}", fix)


def _complaint(plan: Plan, gpu_targets: Sequence[str]) -> Optional[str]:
    """What hipcc said, if it failed."""
    env = dict(os.environ, ROCM_PATH=plan.rocm.path, HIP_PLATFORM="amd")
    # The release's `--config=rocm` may add flags to every run of hipcc.
    for flags in re.findall(r"(?m)^\w+:rocm --action_env=HIPCC_COMPILE_FLAGS_APPEND=(.+)", plan.tree.text(ROCM_RC)):
        env["HIPCC_COMPILE_FLAGS_APPEND"] = flags.strip().strip('"')
    architectures = [f"--offload-arch={target}" for target in gpu_targets]
    argv = [plan.rocm.hipcc, "-x", "hip", "--cuda-device-only", *architectures, "-c", "probe.hip", "-o", "probe.o"]
    with tempfile.TemporaryDirectory() as scratch:
        files.write(os.path.join(scratch, "probe.hip"), _KERNEL, durable=False)
        try:
            processes.stream(argv, step="hipcc", cwd=scratch, env=dict(env, TMPDIR=scratch), timeout=_SECONDS)
        except ChildError as error:
            return "\n".join((error.output or error.cause).split("\n")[:_MOST_LINES])
        except OSError as error:
            return str(error)
        if not os.path.exists(os.path.join(scratch, "probe.o")):
            console.warn(f"{plan.rocm.hipcc} wrote no code for a test kernel, so whether it works is unknown")
    return None
