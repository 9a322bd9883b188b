"""The few calls of the CUDA driver that we need, with its errors as ours."""

from __future__ import annotations

import ctypes
import struct
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from gpuforge.errors import BuildError, MissingError, UsageError
from ptx_fuel import contract
from ptx_fuel.totals import Totals, read_totals

WORDS = struct.Struct("3Q")
Shape = Sequence[int]
# A ctypes value, or a buffer.
Argument = Any


class DriverError(BuildError):
    def __init__(self, call: str, name: str) -> None:
        super().__init__(f"{call} failed: {name}", "check the kernel's arguments and the launch's shape")
        self.name = name


class Device:
    """The first visible GPU. All work goes to its default stream."""

    def __init__(self) -> None:
        try:
            from cuda.bindings import driver
        except ImportError:
            raise MissingError("cuda-bindings is not installed", "install gpuforge with its extra `gpu`") from None
        self.api = driver
        try:
            self.call("cuInit", 0)
            self.handle = self.call("cuDeviceGet", 0)
        except (RuntimeError, DriverError) as error:
            reason = str(error).splitlines()[0]
            raise MissingError(f"there is no usable NVIDIA GPU ({reason})", "run this on a machine with one") from None
        self.call("cuCtxSetCurrent", self.call("cuDevicePrimaryCtxRetain", self.handle))

    def call(self, name: str, *arguments: object) -> Any:
        status, *results = getattr(self.api, name)(*arguments)
        if status.name == "CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE":
            problem = "the kernel is cooperative, and its blocks do not all fit on this GPU at once"
            raise UsageError(problem, "give a smaller --grid, --block or --shared")
        if status:
            raise DriverError(name, status.name)
        return results[0] if len(results) == 1 else results

    @property
    def name(self) -> str:
        name: bytes = self.call("cuDeviceGetName", 256, self.handle)
        return name.partition(b"\0")[0].decode()

    def set_stack(self, size: int) -> None:
        self.call("cuCtxSetLimit", self.api.CUlimit.CU_LIMIT_STACK_SIZE, size)

    def milliseconds(self, launches: Sequence[Callable[[], None]]) -> float:
        """How long the GPU takes over these launches."""
        start, end = (self.call("cuEventCreate", 0) for _ in range(2))
        self.call("cuEventRecord", start, 0)
        for launch in launches:
            launch()
        self.call("cuEventRecord", end, 0)
        self.call("cuEventSynchronize", end)
        elapsed: float = self.call("cuEventElapsedTime", start, end)
        for event in (start, end):
            self.call("cuEventDestroy", event)
        return elapsed


class Buffer:
    """Device memory, zeroed or holding the bytes given."""

    def __init__(self, device: Device, content: int | bytes) -> None:
        self._device = device
        self.size = content if isinstance(content, int) else len(content)
        self.address = int(device.call("cuMemAlloc", max(self.size, 1)))
        weakref.finalize(self, device.api.cuMemFree, self.address).atexit = False
        if isinstance(content, int):
            self.clear()
        elif content:
            device.call("cuMemcpyHtoD", self.address, content, self.size)

    def clear(self) -> None:
        self._device.call("cuMemsetD8", self.address, 0, self.size)

    def read(self) -> bytes:
        content = bytearray(self.size)
        self._device.call("cuMemcpyDtoH", content, self.address, self.size)
        return bytes(content)


class Program:
    """A loaded module. If it keeps the host's contract, its two kernels are launched as TIG's runtime does."""

    def __init__(self, device: Device, ptx: str) -> None:
        self.device = device
        self._module = device.call("cuModuleLoadData", ptx.encode() + b"\0")

    def launcher(
        self,
        kernel: str,
        grid: Shape,
        block: Shape,
        values: Sequence[Argument],
        shared: int = 0,
        cooperative: bool = False,
    ) -> Callable[[], None]:
        """A function that enqueues this launch. In a `cooperative` one, all blocks run at once and may synchronize."""
        function = self.device.call("cuModuleGetFunction", self._module, kernel.encode())
        if shared:
            self._allow_shared_memory(function, kernel, shared)
        shape = (*(*grid, 1, 1)[:3], *(*block, 1, 1)[:3])

        def launch() -> None:
            passed = [ctypes.c_uint64(each.address) if isinstance(each, Buffer) else each for each in values]
            table = (ctypes.c_void_p * len(passed))(*map(ctypes.addressof, passed))
            if cooperative:
                self.device.call("cuLaunchCooperativeKernel", function, *shape, shared, 0, ctypes.addressof(table))
            else:
                self.device.call("cuLaunchKernel", function, *shape, shared, 0, ctypes.addressof(table), 0)

        return launch

    def _allow_shared_memory(self, function: Any, kernel: str, size: int) -> None:
        """A kernel gets more than 48 KB, its static share included, only if the host asks for that first."""
        names = self.device.api.CUfunction_attribute
        static = self.device.call("cuFuncGetAttribute", names.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function)
        largest = self.device.api.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
        if size > (most := self.device.call("cuDeviceGetAttribute", largest, self.device.handle) - static):
            problem = f"{size:,} bytes of dynamic shared memory are more than {kernel} can have on this GPU"
            raise UsageError(problem, f"give at most {most:,}")
        self.device.call("cuFuncSetAttribute", function, names.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, size)

    def initialize(self, seed: int = 0) -> None:
        self.launcher(contract.INITIALIZE, [1], [1], [ctypes.c_uint64(seed)])()

    def finalizer(self, address: int) -> Callable[[], None]:
        """The words at `address` must be zero each time, since finalize_kernel adds them to the totals."""
        pointers = [ctypes.c_uint64(address + offset) for offset in range(0, WORDS.size, 8)]
        return self.launcher(contract.FINALIZE, [1], [1], pointers)

    def totals(self) -> Totals:
        """Wait for what has been launched, and read the totals so far."""
        words = Buffer(self.device, WORDS.size)
        self.finalizer(words.address)()
        return read_totals(WORDS.unpack(words.read()))
