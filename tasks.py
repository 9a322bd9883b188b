"""The tasks. Each names a session or a command, and forwards the user's words to it."""

import sys
from itertools import pairwise
from pathlib import Path

sys.path.insert(0, str(Path(__file__).with_name("tools")))
sys.dont_write_bytecode = False  # invoke turns bytecode off, and would compile gpuforge anew on every call

from gpuforge.automation.forwarding import Words, collect, command, sessions, task


@task("hip_rebuild.cli")
def rebuild(words: Words) -> int:
    """Prebuild Triton's CUDA or HIP driver helper from a pinned wheel."""
    hip = "--backend=hip" in words or ("--backend", "hip") in pairwise(words)
    return sessions(["hip_rebuild(hip)" if hip else "hip_rebuild(cuda)"], words)


@task("ptx_fuel.cli")
def ptx_fuel(words: Words) -> int:
    """Compile CUDA and inject fuel metering. With no arguments, build an example."""
    return sessions(["ptx_fuel"], words)


@task("triton_pins.cli", "checkout")
def triton_checkout(words: Words) -> int:
    """Check out the Triton commit that a PyTorch tree pins."""
    return sessions(["triton_pins"], ["checkout", *words])


@task("triton_pins.cli", "resolve")
def triton_resolve(words: Words) -> int:
    """Say which Triton commit a PyTorch tree pins."""
    return sessions(["triton_pins"], ["resolve", *words])


@task("triton_pins.cli", "status")
def triton_status(words: Words) -> int:
    """Say whether a Triton checkout is clean and at its pin."""
    return sessions(["triton_pins"], ["status", *words])


@task("rocm_jax.cli")
def rocm_jax(words: Words) -> int:
    """Build, repair and audit JAX's ROCm wheels. With no arguments, build an example."""
    return sessions(["rocm_jax"], words)


@task("rocm_jax.cli", "zipapp")
def rocm_jax_zipapp(words: Words) -> int:
    """Build rocm-jax as one file to copy into a container."""
    return sessions(["rocm_jax"], ["zipapp", *words])


@task("rr_native.cli")
def rr_native(words: Words) -> int:
    """Build the native stages of a d4r Ray Reconstruction model. With no arguments, build an example."""
    return sessions(["rr_native"], words)


@task("gpuforge.commands.verify")
def verify(words: Words) -> int:
    """Check an output against its receipt; with --rebuild, against a second build too."""
    return command("gpuforge.commands.verify", words)


@task("gpuforge.commands.doctor")
def doctor(words: Words) -> int:
    """Say what this machine can do, and what to install for the rest."""
    return command("gpuforge.commands.doctor", words)


@task("gpuforge.commands.cache")
def cache(words: Words) -> int:
    """Show the cache's sizes, or prune it."""
    return command("gpuforge.commands.cache", words)


@task("gpuforge.commands.pins_verify")
def pins_verify(words: Words) -> int:
    """Check every pin's form and, where it can be reached, its hash."""
    return command("gpuforge.commands.pins_verify", words)


@task("gpuforge.commands.pins_update")
def pins_update(words: Words) -> int:
    """Refresh pins and lock files, and print the difference."""
    return sessions(["pins_update"], words)


@task()
def test(words: Words) -> int:
    """Run the tests: `test [SUITE ...] [PYTEST OPTION ...]`, where a suite is a folder of tests/."""
    count = next((position for position, word in enumerate(words) if word.startswith("-")), len(words))
    return sessions([f"test({suite})" for suite in words[:count]] or ["test"], words[count:])


@task()
def lint(words: Words) -> int:
    """Check the style of all code with ruff."""
    return sessions(["lint"], words)


@task()
def typecheck(words: Words) -> int:
    """Check the source with strict mypy."""
    return sessions(["typecheck"], words)


@task()
def format_(words: Words) -> int:
    """Format the code, or only the paths given."""
    return sessions(["format"], words)


@task()
def benchmark(words: Words) -> int:
    """Run a module of benchmarks/: `benchmark NAME [OPTION ...]`."""
    return sessions(["benchmark"], words)


namespace = collect(globals())
