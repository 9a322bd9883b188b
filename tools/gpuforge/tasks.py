"""gpuforge's invoke tasks, for any `tasks.py`: `from gpuforge.tasks import rebuild`. See docs/api.md."""

from __future__ import annotations

from itertools import pairwise

from gpuforge.automation import command_line, internals
from gpuforge.automation.command_task import command_task
from gpuforge.automation.runner import Command, builtin, nox

__all__ = [
    "audit",
    "cache",
    "doctor",
    "pins_update",
    "pins_verify",
    "ptx_fuel",
    "rebuild",
    "rocm_jax",
    "rocm_jax_zipapp",
    "rr_native",
    "triton_checkout",
    "triton_resolve",
    "triton_status",
    "verify",
]

internals.on_parsing_tasks(command_line.parse_tasks)


@command_task("hip_rebuild.cli")
def rebuild(argv: list[str]) -> Command:
    """Prebuild Triton's CUDA or HIP driver helper, or make a Triton work with no compiler."""
    hip = "--backend=hip" in argv or ("--backend", "hip") in pairwise(argv)
    return nox(["hip_rebuild(hip)" if hip else "hip_rebuild(cuda)"], argv)


@command_task("ptx_fuel.cli", example=True)
def ptx_fuel(argv: list[str]) -> Command:
    """Compile CUDA and inject fuel metering. With no arguments, build an example."""
    return nox(["ptx_fuel"], argv)


@command_task("triton_pins.cli", "checkout")
def triton_checkout(argv: list[str]) -> Command:
    """Check out the Triton commit that a PyTorch tree pins."""
    return nox(["triton_pins"], argv)


@command_task("triton_pins.cli", "resolve")
def triton_resolve(argv: list[str]) -> Command:
    """Say which Triton commit a PyTorch tree pins."""
    return nox(["triton_pins"], argv)


@command_task("triton_pins.cli", "status")
def triton_status(argv: list[str]) -> Command:
    """Say whether a Triton checkout is clean and at its pin."""
    return nox(["triton_pins"], argv)


@command_task("rocm_jax.cli", example=True)
def rocm_jax(argv: list[str]) -> Command:
    """Build, repair and audit JAX's ROCm wheels. With no arguments, build an example."""
    return nox(["rocm_jax"], argv)


@command_task("rocm_jax.cli", "zipapp")
def rocm_jax_zipapp(argv: list[str]) -> Command:
    """Build rocm-jax as one file to copy into a container."""
    return nox(["rocm_jax"], argv)


@command_task("rr_native.cli", example=True)
def rr_native(argv: list[str]) -> Command:
    """Build the native stages of a d4r Ray Reconstruction model. With no arguments, build an example."""
    return nox(["rr_native"], argv)


@command_task("gpuforge.commands.audit")
def audit(argv: list[str]) -> Command:
    """Say whether packages will run on a GPU, and if not, why."""
    return builtin("audit", argv)


@command_task("gpuforge.commands.verify")
def verify(argv: list[str]) -> Command:
    """Check an output against its receipt; with --rebuild, against a second build too."""
    return builtin("verify", argv)


@command_task("gpuforge.commands.doctor")
def doctor(argv: list[str]) -> Command:
    """Say what this machine can do, and what to install for the rest."""
    return builtin("doctor", argv)


@command_task("gpuforge.commands.cache")
def cache(argv: list[str]) -> Command:
    """Show the cache, fill it ahead, print its key, or prune it."""
    return builtin("cache", argv)


@command_task("gpuforge.commands.pins_verify")
def pins_verify(argv: list[str]) -> Command:
    """Check every pin's form and, where it can be reached, its hash."""
    return builtin("pins_verify", argv)


@command_task("gpuforge.commands.pins_update")
def pins_update(argv: list[str]) -> Command:
    """Refresh pins and lock files, and print the difference."""
    return nox(["pins_update"], argv)
