"""CuPy: NVRTC is asked for PTX, which is metered as it is loaded. So CuPy's caches only ever see plain code."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable
from typing import Any

_ENTRY = re.compile(r"\.entry\s+([\w$]+)")
# CuPy compiles a temporary file that it names by a hash, or a program with no name.
_MAIN_FILE = re.compile(r'(\.file\s+\d+\s+)"(?:[^"]*[0-9a-f]{32,}\.cubin\.cu|[^"]*default_program)"')
_REGISTERS = 4  # the number of that attribute of a function
# Registers are given out in steps, and with up to 32 for each thread a multiprocessor can be full.
_STEP, _FREE_REGISTERS = 8, 32


def meter_modules(compiler: Any, meter: Callable[..., str]) -> None:
    """Change `cupy.cuda.compiler`."""
    compile_module, choose_target = compiler._compile_module_with_cache, compiler._get_arch_for_options_for_nvrtc
    function, current = compiler.function, threading.local()

    def compile_metered(source: str, options: tuple[str, ...] = (), *more: Any, **keywords: Any) -> Any:
        links = keywords.get("to_ltoir") or compiler._is_cudadevrt_needed(options)
        if links or "nvcc" in (keywords.get("backend"), *more):  # CuPy 13 passes the backend by position.
            return compile_module(source, options, *more, **keywords)
        current.source = source
        try:
            # Line information is asked for always, so that the fuel is the same with and without --lines.
            has_lines = not {"-lineinfo", "--generate-line-info"}.isdisjoint(options)
            return compile_module(source, options if has_lines else (*options, "-lineinfo"), *more, **keywords)
        except compiler.driver.CUDADriverError:
            current.source = None  # A driver that is older than NVRTC loads its binaries, but not its PTX.
            return compile_module(source, options, *more, **keywords)
        finally:
            current.source = None

    def choose_ptx(arch: str | None = None) -> Any:
        if getattr(current, "source", None) is None:
            return choose_target(arch)
        return f"-arch=compute_{arch or compiler._get_arch()}", "ptx"

    class Module(function.Module):  # type: ignore[misc,name-defined]
        def load(self, image: bytes) -> None:
            if getattr(current, "source", None) is None:
                function.Module.load(self, image)
            else:
                self.plain_ptx = image.decode().rstrip("\0")
                _load_metered(self, current.source, compiler.driver, function.Module, meter)

    # The extension module itself stays as it is, since compiled code has taken its types.
    compiler.function = type("function", (), {**vars(function), "Module": Module})
    compiler._compile_module_with_cache, compiler._get_arch_for_options_for_nvrtc = compile_metered, choose_ptx


def _load_metered(module: Any, source: str, driver: Any, plain_type: Any, meter: Callable[..., str]) -> None:
    """A kernel keeps the registers that it had. With more, fewer blocks run at once, or a large one not at all."""
    kernels = _ENTRY.findall(module.plain_ptx)
    name = f"cupy/{kernels[0] if kernels else 'module'}.cu"
    text = _MAIN_FILE.sub(lambda found: f'{found[1]}"{name}"', module.plain_ptx)

    def load(into: Any, ptx: str) -> dict[str, int]:
        """Returns the registers of each kernel."""
        plain_type.load(into, ptx.encode())
        return {each: driver.funcGetAttribute(_REGISTERS, into.get_function(each).ptr) for each in kernels}

    try:
        used = load(module, meter(text, generated={name: source}))
        if any(count > _FREE_REGISTERS for count in used.values()):
            had = {
                each: max(count + -count % _STEP, _FREE_REGISTERS) for each, count in load(plain_type(), text).items()
            }
            if caps := {each: had[each] for each in kernels if used[each] > had[each]}:
                load(module, meter(text, generated={name: source}, registers=caps))
    except driver.CUDADriverError:
        load(module, meter(text, refusal="the driver rejected its metered PTX"))
