"""Autotuners and benchmarks under `exec`. What they launch depends on the clock, and so would the fuel."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

# Tells the collector that this thread enters (1) or leaves (-1) a timing loop.
Timing = Callable[[int], object]
_FULL_BLOCK = 512  # elements


def mark_triton_benchmarks(testing: Any, timing: Timing) -> None:
    """Change `triton.testing`."""
    for name in ("do_bench", "do_bench_cudagraph"):
        setattr(testing, name, _marked(getattr(testing, name), timing))


def mark_inductor_benchmarks(benchmarking: Any, timing: Timing) -> None:
    """Change `torch._inductor.runtime.benchmarking`."""
    for value in list(vars(benchmarking).values()):
        if isinstance(value, type) and "benchmark_gpu" in vars(value):
            setattr(value, "benchmark_gpu", _marked(vars(value)["benchmark_gpu"], timing))  # noqa: B010


def take_first_triton_config(autotuner: Any) -> None:
    """Change `triton.runtime.autotuner`, so that it takes the first configuration that can be launched.

    An autotuner that was given its own `do_bench` is left alone, since that may be what rejects a configuration.
    """
    prune_configs, bench = autotuner.Autotuner.prune_configs, autotuner.Autotuner._bench

    def start_search(self: Any, *arguments: Any) -> Any:
        self._ptx_fuel_found = False
        self.cache_results = False  # A remembered choice would save a launch, and so change the count.
        return prune_configs(self, *arguments)

    def launch_once(kernel_call: Callable[[], object], **_: object) -> list[float]:
        kernel_call()
        return [1.0] * 3

    def try_config(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if getattr(self, "_do_bench", None):
            return bench(self, *arguments, **keywords)
        if getattr(self, "_ptx_fuel_found", False):
            return [math.inf] * 3
        self.do_bench = launch_once
        times = bench(self, *arguments, **keywords)
        self._ptx_fuel_found = math.isfinite(times[0])
        return times

    autotuner.Autotuner.prune_configs, autotuner.Autotuner._bench = start_search, try_config


def choose_inductor_config_by_size(heuristics: Any) -> None:
    """Change `torch._inductor.runtime.triton_heuristics`, so that it takes the first candidate with full-sized blocks.

    It keeps the first of those that take least time. A short reduction's first candidate has one row in each block,
    which is many times slower than the others.
    """

    def shortfall(self: Any, launcher: Any, *_: object, **__: object) -> float:
        if not self.size_hints:  # It is a kernel of the user's, whose parameters we do not know.
            return 1.0
        settings = launcher.config.kwargs
        sizes = [size for name, size in settings.items() if name.endswith("BLOCK")]
        if isinstance(self.size_hints, dict) and not any(name.startswith("R") for name in settings):
            sizes += [size for name, size in self.size_hints.items() if name.startswith("r")]  # A block has whole rows.
        return 2 - min(float(math.prod(sizes)) / _FULL_BLOCK, 1)

    heuristics.CachingAutotuner.bench = shortfall


def _marked(benchmark: Callable[..., Any], timing: Timing) -> Callable[..., Any]:
    @functools.wraps(benchmark)
    def marked(*arguments: Any, **keywords: Any) -> Any:
        timing(1)
        try:
            return benchmark(*arguments, **keywords)
        finally:
            timing(-1)

    return marked
