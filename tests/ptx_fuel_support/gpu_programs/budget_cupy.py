"""Budgets around CuPy launches, of kernels that were loaded before the first budget and after it."""

import time

import cupy
import pytest

import ptx_fuel

SPIN = """extern "C" __global__ void spin(volatile int *out, int n) {
    for (int at = 0; at != n; at = (at + 1) % 1024) *out = at;
}"""
SCALED = '__constant__ int factor; extern "C" __global__ void scale(int *out) { *out = factor; }'

out, spin, module = cupy.zeros(1, "i4"), cupy.RawKernel(SPIN, "spin"), cupy.RawModule(code=SCALED)
cupy.ndarray(1, "i4", module.get_global("factor")).set(cupy.asnumpy(out) + 7)
scale = module.get_function("scale")
spin((1,), (32,), (out, 99))
out += 1
with ptx_fuel.budget(10**6) as first:
    spin((1,), (32,), (out, 99))
    out += 1
    out *= 2
assert out.item() == 198
assert sorted(name.partition("__")[0] for name in first.kernels) == ["cupy_add", "cupy_multiply", "spin"], first
with ptx_fuel.budget(10**6) as used:
    scale((1,), (1,), (out,))
assert out.item() == 7
assert {**used.launches, **used.unmetered} == {"scale": 1}
with pytest.raises(ptx_fuel.OutOfFuel, match="spin was stopped"), ptx_fuel.budget(10**8):
    cupy.RawKernel(SPIN, "spin")((100,), (256,), (out, 2000))
spin((1,), (32,), (out, 500))
assert out.item() == 499
start = time.perf_counter()
for _ in range(20):
    with ptx_fuel.budget(first.kernels["spin"]) as used:
        spin((1,), (32,), (out, 99))
    assert used.kernels == {"spin": first.kernels["spin"]}
print(f"a budget takes {(time.perf_counter() - start) * 50:.1f} ms")
