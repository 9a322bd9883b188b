"""Triton under a budget: a launch goes to a metered copy of the kernel, which is kept in memory alone."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def launch_metered_copies(compiler: Any, meter: Callable[..., str], is_active: Callable[[], bool]) -> None:
    """Change `triton.compiler.compiler`. Outside a budget, launches stay as they were."""
    plain_run = compiler.CompiledKernel.run
    if not isinstance(plain_run, property):
        return  # Before Triton 3.5 it is set on each kernel, and the launches are then listed as not metered.

    def metered_function(kernel: Any) -> Any:
        if not hasattr(kernel, "_ptx_fuel_function"):
            metadata, driver = kernel.metadata, compiler.driver.active
            backend = compiler.make_backend(metadata.target)
            cubin = backend.make_cubin(meter(kernel.asm["ptx"]), {}, metadata, metadata.target.arch)
            loaded = driver.utils.load_binary(kernel.name, cubin, metadata.shared, driver.get_current_device())
            kernel._ptx_fuel_function = loaded[1]
        return kernel._ptx_fuel_function

    def run(kernel: Any) -> Any:
        launch = plain_run.__get__(kernel)
        if not is_active() or "ptx" not in kernel.asm:
            return launch

        def launch_metered(x: int, y: int, z: int, stream: int, function: int, *arguments: Any) -> Any:
            return launch(x, y, z, stream, metered_function(kernel) if is_active() else function, *arguments)

        return launch_metered

    compiler.CompiledKernel.run = property(run)
