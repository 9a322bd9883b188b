"""A stand-in for CuPy, which cannot load a module without a GPU. Its "source" is PTX."""

from cupy import cuda


class ufunc:
    pass


class ElementwiseKernel:
    pass


class RawKernel:
    max_dynamic_shared_size_bytes = preferred_shared_memory_carveout = 0
    __slots__ = ("__dict__", "_kernel_cache")

    def __init__(self, code, name):
        self.__setstate__({"code": code, "name": name, "options": ()})

    def __getstate__(self):
        return self._state

    def __setstate__(self, state):
        self._state, self._kernel_cache = state, [None]

    @property
    def kernel(self):
        if not self._kernel_cache[0]:
            module = cuda.compiler._compile_module_with_cache(
                self._state["code"], self._state["options"], backend="nvrtc"
            )
            self._kernel_cache[0] = module.get_function(self._state["name"])
        return self._kernel_cache[0]

    def __call__(self, n):
        cuda.function.gpu.launch(self.kernel.ptr, n)
