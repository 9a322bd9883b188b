"""CuPy under a budget: the kernels that it loaded before the first budget are replaced with metered ones."""

from __future__ import annotations

import gc
import re
from typing import Any

# A variable that the host or an earlier launch may have written. The compiler's own tables and empty tags are not.
_VARIABLE = re.compile(r"^(?:\.\w+ )?\.(?:global|const) (?!.*(?:\$str|__unnamed|__cudart|\[1\]))", re.MULTILINE)
# A CUDA graph may still launch a function that was replaced, so its module must stay loaded.
_replaced: list[object] = []


def replace_loaded_kernels(cupy: Any) -> None:
    """CuPy launches from compiled code, through functions that it keeps in many caches and lists nowhere."""
    function_type = cupy.cuda.function.Function
    objects = gc.get_objects()
    caches = [each for each in objects if type(each) is dict and _is_memo(each, function_type)]
    for each in objects:
        if type(each) is cupy.ufunc:
            caches.append(each._kernel_memo)
        elif type(each) is cupy.ElementwiseKernel:
            caches.append(each._elementwise_kernel_memo)
    for cache in caches:
        _replaced.extend(cache.values())
        cache.clear()
    for kernel in (each for each in objects if type(each) is cupy.RawKernel):
        for loaded in (each for each in gc.get_referents(kernel) if type(each) is list):
            for device, function in enumerate(loaded):
                if type(function) is function_type:
                    with cupy.cuda.Device(device):
                        _replace_raw_kernel(cupy, kernel)


def _is_memo(candidate: dict[Any, Any], function_type: type) -> bool:
    """`cupy.memoize` keys a result on the device's number and the call's arguments."""
    key, value = next(iter(candidate.items()), (None, None))
    return type(value) is function_type and type(key) is tuple and list(map(type, key[:2])) == [int, tuple]


def _replace_raw_kernel(cupy: Any, kernel: Any) -> None:
    state = kernel.__getstate__()
    if state["code"] is None:
        return
    metered = cupy.RawKernel.__new__(cupy.RawKernel)
    metered.__setstate__(state | {"options": (*state["options"], "-DPTX_FUEL")})  # Other options load another module.
    plain_ptx = getattr(metered.kernel.module, "plain_ptx", None)
    if plain_ptx is None or _VARIABLE.search(plain_ptx):
        return  # A second module would have variables of its own, and so give other results.
    metered.max_dynamic_shared_size_bytes = kernel.max_dynamic_shared_size_bytes
    metered.preferred_shared_memory_carveout = kernel.preferred_shared_memory_carveout
    _replaced.append(kernel.kernel.module)
    kernel.kernel.module, kernel.kernel.ptr = metered.kernel.module, metered.kernel.ptr
