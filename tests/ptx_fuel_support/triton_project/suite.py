"""The library's tests. Triton launches on the stand-in driver through this, since its own way needs PyTorch."""

from types import SimpleNamespace

import kernels
import pytest
import triton
from triton.backends.compiler import GPUTarget

from ptx_fuel_support.standin import gpu


def load(name, image, *_):
    module = gpu.Module(image)
    return module, module.function(name), 32, 0, 1024


def launcher(*_):
    return lambda x, y, z, stream, function, *arguments: x and gpu.launch(function, arguments[5], grid=x, block=32)


triton.runtime.driver.set_active(
    SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
        utils=SimpleNamespace(load_binary=load, get_device_properties=lambda device: {"max_shared_mem": 1 << 16}),
        launcher_cls=launcher,
    )
)


@pytest.mark.parametrize("mode", [1, 2])
def test_largest(mode):
    kernels.largest[(1,)](triton.MockTensor(triton.language.int32), 3, mode, num_warps=1)


def test_folded():
    for grid, n, mode in ((2, 3, 1), (1, 8, 2), (0, 0, 1)):
        kernels.folded[lambda _, grid=grid: (grid,)](triton.MockTensor(triton.language.int32), n, mode, num_warps=1)
