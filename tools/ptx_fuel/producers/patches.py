"""Every change that is made to a Python library, in one table.

No patch puts a meter into code or a cache. Each asks a compiler for line information, which makes it leave its PTX in
the module, or tells the collector what the driver cannot see. The collector runs this file in the program's own Python,
which may be any from 3.9 up and may lack gpuforge. So it imports only the standard library, and each patch is given its
module.
"""

from __future__ import annotations

import ctypes
import functools
import json
import linecache
import math
import os
import re
import sys
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

# What a thread's launches are for, as collector.h numbers it.
WORK, BENCHMARK, TRIAL = range(3)
FRAMEWORKS = ("torch", "triton", "cupy", "jax", "numba", "numba_cuda", "cuda.core")

# The recorder's settings. `idle` is true between recorders, when the collector has left CUPTI.
settings: dict[str, Any] = {}
_collector: Any = None
_thread = threading.local()


def install(collector: str, given: dict[str, Any]) -> None:
    """Apply each patch now if its module is loaded, and otherwise when it is."""
    global _collector
    _collector = ctypes.CDLL(collector)
    _collector.fuel_of_trial.restype = ctypes.c_uint64
    settings.update(given)
    versions = [(name, functools.partial(_note_version, name)) for name in FRAMEWORKS]
    finder = _Finder([*versions, *((name, patch) for name, patch, _ in PATCHES)])
    sys.meta_path.insert(0, finder)
    finder.patch_loaded_modules()


def _around(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replaces a function with the decorated one, which gets the original as its first argument."""
    original = getattr(owner, name)

    def replace(new: Callable[..., Any]) -> None:
        setattr(owner, name, functools.wraps(original)(lambda *given, **named: new(original, *given, **named)))

    return replace


def _note_version(name: str, module: Any) -> None:
    _collector.fuel_note(f"{name}={getattr(module, '__version__', 'unknown')}".encode())


@contextmanager
def _loading(origin: dict[str, Any]) -> Iterator[None]:
    """A kernel that is loaded between two budgets must be metered for the second."""
    text, is_idle = json.dumps(origin).encode(), settings.get("idle")
    _collector.fuel_set_origin(text)
    if is_idle:
        _collector.fuel_attach()
    try:
        yield
    finally:
        _collector.fuel_set_origin(None)
        if is_idle and settings.get("idle"):
            _collector.fuel_detach()


def _read_counters_at_exit(module: Any) -> None:
    """`os._exit`, with which multiprocessing ends its workers, skips the collector's exit handler."""

    @_around(module, "_exit")
    def _exit(original: Any, status: int) -> None:
        _collector.fuel_before_exit()
        original(status)

    module._exit.__module__ = "os"  # This is where pickle looks for it.


def _tell_triton_sources(compiler: Any) -> None:
    @_around(compiler.CompiledKernel, "_init_handles")
    def _init_handles(original: Any, kernel: Any) -> Any:
        if kernel.module is not None:
            return original(kernel)
        with _loading(_triton_origin(kernel) if settings["lines"] else {}):
            return original(kernel)


def _triton_origin(kernel: Any) -> dict[str, Any]:
    """Triton read its sources when they were imported, through linecache, and they may have been saved since."""
    ptx, function = kernel.asm.get("ptx", ""), getattr(kernel.src, "fn", None)
    names = set(re.findall(r'\.file\s+\d+\s+"(?:.*/)?(.*)"', ptx))
    code = getattr(getattr(function, "fn", None), "__code__", None)
    path = code.co_filename if code else None
    cached = [each for each in list(linecache.cache) if each == path or os.path.basename(each) in names]
    texts: dict[str, Any] = {each: "".join(linecache.getlines(each)) for each in cached}
    if not function or not path:
        return {"ptx": ptx, "texts": texts}
    if compiled := getattr(function, "raw_src", None):
        is_same = linecache.getlines(path)[function.starting_line_number - 1 :][: len(compiled)] == list(compiled)
        texts[path] = "".join(linecache.getlines(path)) if is_same else None
    return {"ptx": ptx, "texts": texts, "file": path}


def _ask_cupy_for_ptx(compiler: Any) -> None:
    """PTX has a source line for every instruction. A driver older than NVRTC cannot load it, and gets a cubin."""

    @_around(compiler, "_compile_with_cache_cuda")
    def compile_module(original: Any, source: str, options: tuple[str, ...], *more: Any, **named: Any) -> Any:
        has_lines = not {"-lineinfo", "--generate-line-info", "-G", "--device-debug"}.isdisjoint(options)
        with _loading({"cupy": source} if settings["lines"] else {}):
            return original(source, options if has_lines else (*options, "-lineinfo"), *more, **named)

    @_around(compiler, "_get_arch_for_options_for_nvrtc")
    def choose_target(original: Any, arch: str | None = None) -> Any:
        (major, minor), (option, kind) = compiler._get_nvrtc_version(), original(arch)
        if 1000 * major + 10 * minor > compiler.runtime.driverGetVersion():
            return option, kind
        return option.replace("=sm_", "=compute_"), "ptx"


def _ask_cuda_core_for_lines(core: Any) -> None:
    def with_lines(original: Any, options: Any) -> Any:
        # A program with no name would now be saved to a new temporary file, and never give the same cubin twice.
        if options.name == "default_program" and not (options.lineinfo or options.debug):
            options.name = "cuda_core_program.cu"
        options.lineinfo = options.lineinfo or not options.debug or None
        return original(options)

    for options in (core.ProgramOptions, core.LinkerOptions):
        _around(options, "__post_init__")(with_lines)


def _ask_numba_for_lines(dispatcher: Any) -> None:
    @_around(dispatcher._Kernel, "__init__")
    def compile_kernel(original: Any, *given: Any, **named: Any) -> None:
        original(*given, **named | {"lineinfo": not named.get("debug")})


def _ask_jax_for_lines(compiler: Any) -> None:
    """XLA_FLAGS would do the same, but programs overwrite it, and an XLA that does not know a flag aborts.

    Fuel cannot choose for XLA, whose candidates include cuBLAS's, and two choices by time differ even on one machine.
    So it takes its default kernels.
    """
    if sys.modules["jax.version"].__version_info__ < (0, 6):
        return

    @_around(compiler, "get_compile_options")
    def get_compile_options(original: Any, *given: Any, **named: Any) -> Any:
        options = original(*given, **named)
        ours: dict[str, Any] = {"xla_gpu_generate_line_info": True, "xla_gpu_kernel_cache_file": ""}
        if not settings["autotune"]:
            # Untuned, XLA's own products can take 20 times as long as cuBLAS's.
            ours |= {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
            ours["xla_gpu_per_fusion_autotune_cache_dir"] = ""
        options.env_option_overrides = list((ours | dict(options.env_option_overrides)).items())
        return options

    @_around(
        compiler, "backend_compile_and_load" if hasattr(compiler, "backend_compile_and_load") else "backend_compile"
    )
    def compile_module(original: Any, *given: Any, **named: Any) -> Any:
        with _purpose(TRIAL):
            _collector.fuel_add_timed_trials(1)
            try:
                return original(*given, **named)
            finally:
                _collector.fuel_add_timed_trials(-1)

    @_around(compiler.compilation_cache, "get_file_cache")
    def get_file_cache(original: Any, path: str) -> Any:
        """JAX's own variable for this folder would turn the cache on, and programs override it."""
        return original(os.environ.get("PTX_FUEL_JAX_CACHE", path))


@contextmanager
def _purpose(new: int, *, by_fuel: bool = False) -> Iterator[None]:
    """With `by_fuel`, a benchmark within the block launches once, and gives the fuel in place of a time."""
    before = getattr(_thread, "by_fuel", False)
    old, _thread.by_fuel = _collector.fuel_set_purpose(new), by_fuel
    _thread.is_in_trial, was_in_trial = new == TRIAL, getattr(_thread, "is_in_trial", False)
    try:
        yield
    finally:
        _thread.by_fuel, _thread.is_in_trial = before, was_in_trial
        _collector.fuel_set_purpose(old)


def _fuel_of(launch: Callable[[], object]) -> float:
    before = _collector.fuel_of_trial()
    launch()
    after = _collector.fuel_of_trial()
    _thread.has_priced = True
    return math.inf if after == 2**64 - 1 else float(after - before)


def _price_triton_benchmarks(testing: Any) -> None:
    def benchmark(original: Any, fn: Callable[[], object], *given: Any, **named: Any) -> Any:
        if getattr(_thread, "by_fuel", False):
            fuel, quantiles = _fuel_of(fn), named.get("quantiles")
            return [fuel] * len(quantiles) if quantiles and len(quantiles) > 1 else fuel
        with _purpose(TRIAL if getattr(_thread, "is_in_trial", False) else BENCHMARK):
            return original(fn, *given, **named)

    for name in ("do_bench", "do_bench_cudagraph", "do_bench_proton", "do_bench_cudagraph_proton"):
        if hasattr(testing, name):
            _around(testing, name)(benchmark)


def _choose_triton_config_by_fuel(autotuner: Any) -> None:
    @_around(autotuner.Autotuner, "_bench")
    def _bench(original: Any, tuner: Any, /, *given: Any, config: Any, **named: Any) -> Any:
        _thread.has_priced = False
        with _purpose(TRIAL, by_fuel=not settings["autotune"]):
            cost = original(tuner, *given, config=config, **named)
        if not _thread.has_priced:
            return cost
        tie = zlib.crc32(str(config).encode())  # Triton would take the first of those that cost the same.
        return [cost[0], tie, tie] if isinstance(cost, list) else cost * (1 + tie / 2**72)

    if hasattr(autotuner.Autotuner, "check_disk_cache"):

        @_around(autotuner.Autotuner, "check_disk_cache")
        def check_disk_cache(original: Any, tuner: Any, key: Any, configs: Any, search: Callable[[], None]) -> Any:
            """A choice by fuel must not be kept for plain runs, and theirs would make the count vary."""
            return original(tuner, key, configs, search) if settings["autotune"] else search()


def _price_inductor_benchmarks(benchmarking: Any) -> None:
    """Inductor also times whole operators as it compiles. It caches that choice for plain runs, so time must decide."""

    def benchmark_gpu(original: Any, benchmarker: Any, launch: Callable[[], object], *given: Any, **named: Any) -> Any:
        if getattr(_thread, "by_fuel", False):
            return _fuel_of(launch)
        with _purpose(TRIAL):
            return original(benchmarker, launch, *given, **named)

    for value in list(vars(benchmarking).values()):
        if isinstance(value, type) and "benchmark_gpu" in vars(value):
            _around(value, "benchmark_gpu")(benchmark_gpu)


def _leave_out_inductors_compiling(compile_fx: Any) -> None:
    """It folds constants and tries candidates on the GPU, which a run with warm caches does not."""

    def compile_graph(original: Any, /, *given: Any, **named: Any) -> Any:
        with _purpose(TRIAL):
            return original(*given, **named)

    for name in ("compile_fx", "_compile_fx_inner"):  # A backward graph is compiled later, by the second alone.
        _around(compile_fx, name)(compile_graph)


def _choose_inductor_config_by_fuel(heuristics: Any) -> None:
    """As for Triton, remembered choices are neither read nor written."""
    tuner_type = heuristics.CachingAutotuner

    def unless_choosing(original: Any, *given: Any, **named: Any) -> Any:
        return original(*given, **named) if settings["autotune"] else None

    @_around(tuner_type, "bench")
    def bench(original: Any, tuner: Any, launcher: Any, /, *given: Any, **named: Any) -> Any:
        is_exported = getattr(launcher, "store_cubin", False)
        with _purpose(TRIAL, by_fuel=not (settings["autotune"] or is_exported)):
            return original(tuner, launcher, *given, **named)

    for name in ("read_best", "save"):
        _around(heuristics.AutotuneCache, name)(unless_choosing)
    _around(tuner_type, "recheck_autotune_cache")(unless_choosing)

    @_around(tuner_type, "precompile")
    def precompile(original: Any, tuner: Any, *given: Any, **named: Any) -> Any:
        """A compiling worker has no patches, and drops all candidates but the one that a plain run chose."""
        was_chosen = (tuner.autotune_cache_info or {}).get("autotune_cache_state") == "hit"
        if was_chosen and named.get("reload_kernel") and not (settings["autotune"] or tuner.launchers):
            fresh = named["reload_kernel"]()
            tuner.fn, tuner.configs, tuner.autotune_cache_info = fresh.fn, fresh.configs, fresh.autotune_cache_info
            tuner.compile_results = fresh.compile_results
        return original(tuner, *given, **named)


# Each row has a module, its patch, and the releases that a test has tried it with.
PATCHES = [
    ("os", _read_counters_at_exit, "CPython 3.11, 3.12"),
    ("triton.compiler.compiler", _tell_triton_sources, "Triton 3.3, 3.6, 3.9"),
    ("triton.testing", _price_triton_benchmarks, "Triton 3.3, 3.6, 3.9"),
    ("triton.runtime.autotuner", _choose_triton_config_by_fuel, "Triton 3.3, 3.6, 3.9"),
    ("torch._inductor.runtime.benchmarking", _price_inductor_benchmarks, "PyTorch 2.11, 2.13"),
    ("torch._inductor.runtime.triton_heuristics", _choose_inductor_config_by_fuel, "PyTorch 2.11, 2.13"),
    ("torch._inductor.compile_fx", _leave_out_inductors_compiling, "PyTorch 2.11, 2.13"),
    ("cupy.cuda.compiler", _ask_cupy_for_ptx, "CuPy 14.2"),
    ("jax._src.compiler", _ask_jax_for_lines, "JAX 0.11, 0.12"),
    ("numba.cuda.dispatcher", _ask_numba_for_lines, "numba-cuda 0.30"),
    ("cuda.core", _ask_cuda_core_for_lines, "cuda-core 1.2, 1.3"),
]


class _Finder:
    """Patches a module as soon as it has been imported, before another module can take names from it."""

    def __init__(self, patches: list[tuple[str, Callable[[Any], None]]]) -> None:
        self._waiting = patches
        self.importing: set[str] = set()

    def patch_loaded_modules(self, finished: str = "") -> None:
        for name, patch in list(self._waiting):
            if (module := sys.modules.get(name)) is None:
                continue
            is_importing = name in self.importing or getattr(getattr(module, "__spec__", None), "_initializing", False)
            if is_importing and name != finished:
                continue
            try:
                self._waiting.remove((name, patch))
                patch(module)
            except ValueError:  # Another thread has taken it.
                pass
            except (AttributeError, KeyError) as error:  # A release that has renamed something must still run.
                print(f"ptx-fuel: warning: this release of {name} is not supported: {error!r}", file=sys.stderr)

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> Any:
        self.patch_loaded_modules()  # A module that was being imported when CUDA started may have finished.
        if all(name != waiting for waiting, _ in self._waiting):
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec: Any = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec and spec.loader:
                spec.loader = _Loader(spec.loader, name, self)
                return spec
        return None


class _Loader:
    def __init__(self, loader: Any, name: str, finder: _Finder) -> None:
        self._loader, self._name, self._finder = loader, name, finder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._finder.importing.add(self._name)
        try:
            self._loader.exec_module(module)
        finally:
            self._finder.importing.discard(self._name)
        self._finder.patch_loaded_modules(self._name)
