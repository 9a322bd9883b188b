"""CuPy under a budget: the kernels that it loaded before the first budget are replaced with metered ones."""

from __future__ import annotations

import gc
import re
import warnings
from typing import Any

_VARIABLE = re.compile(r"^(?:\.\w+ )?\.(?:global|const) [^=;\[]*?([\w$]+) *[=;\[]", re.MULTILINE)
_COMPILERS_TABLES = ("$str", "__unnamed", "__cudart")
# The arguments of `_get_raw_module`, of which the first is the source.
_RAW_MODULE_ARGUMENTS = 9
# A CUDA graph may still launch a function that was replaced, so its module must stay loaded.
_replaced: list[object] = []


def replace_loaded_kernels(cupy: Any) -> None:
    """CuPy launches from compiled code, through functions that it keeps in many caches and lists nowhere."""
    function_type, module_type = cupy.cuda.function.Function, cupy.cuda.function.Module
    objects = gc.get_objects()
    modules = {}
    for each in objects:
        if type(each) is cupy.ufunc:
            _clear(each._kernel_memo)
        elif type(each) is cupy.ElementwiseKernel:
            _clear(each._elementwise_kernel_memo)
        elif _memoized_type(each) is function_type:
            _clear(each)
        elif _memoized_type(each) is module_type:
            modules.update(_replace_raw_modules(cupy, each))
    for kernel in (each for each in objects if type(each) is cupy.RawKernel):
        # Its `kernel` attribute would compile one that has not been used yet.
        for loaded in (each for each in gc.get_referents(kernel) if type(each) is list):
            for device, function in enumerate(loaded):
                if type(function) is function_type and function.module in modules:
                    with cupy.cuda.Device(device):
                        _move(kernel, modules[function.module])


def _clear(functions: dict[Any, Any]) -> None:
    _replaced.extend(functions.values())
    functions.clear()


def _memoized_type(candidate: object) -> type | None:
    """If this is a cache of `cupy.memoize`, whose keys are a device's number and arguments, the type of its values."""
    key, value = next(iter(candidate.items()), (None, None)) if type(candidate) is dict else (None, None)
    return type(value) if type(key) is tuple and list(map(type, key[:2])) == [int, tuple] else None


def _replace_raw_modules(cupy: Any, memo: dict[Any, Any]) -> dict[Any, Any]:
    """Returns the metered module for each plain one that was replaced."""
    replacements = {}
    for key, plain in list(memo.items()):
        device, arguments = key[:2]
        if len(arguments) != _RAW_MODULE_ARGUMENTS or not isinstance(arguments[0], str):
            continue
        _replaced.append(memo.pop(key))
        try:
            with cupy.cuda.Device(device):
                ptx = getattr(metered := cupy._core.raw._get_raw_module(*arguments), "plain_ptx", None)
            if ptx and _uses_variables(ptx):
                problem = "a raw CuPy module has variables and was loaded before the first budget, so it has no limit"
                warnings.warn(f"{problem}: enter any budget before loading it", stacklevel=1)
            elif ptx:
                replacements[plain] = metered
        finally:  # A second module would have variables of its own, and so give other results.
            memo[key] = replacements.get(plain, plain)
    return replacements


def _uses_variables(ptx: str) -> bool:
    """Whether its code names a variable that the host or an earlier launch may have written."""
    return any(ptx.count(name) > 1 for name in _VARIABLE.findall(ptx) if not name.startswith(_COMPILERS_TABLES))


def _move(kernel: Any, module: Any) -> None:
    settings = kernel.max_dynamic_shared_size_bytes, kernel.preferred_shared_memory_carveout
    kernel.kernel.module, kernel.kernel.ptr = module, module.get_function(kernel.name).ptr
    kernel.max_dynamic_shared_size_bytes, kernel.preferred_shared_memory_carveout = settings
