"""Budgets around Triton launches, and the manual's guarded autotuner."""

import math

import pytest
import torch
import triton
import triton.language as tl
import triton.testing

import ptx_fuel


def guarded(kernel_call, quantiles):
    try:
        with ptx_fuel.budget(10**9):
            kernel_call()
    except ptx_fuel.OutOfFuel:
        return [math.inf] * len(quantiles)
    return triton.testing.do_bench(kernel_call, quantiles=quantiles)


@triton.jit
def count_up(out, n, STEP: tl.constexpr):
    at = 0
    while at != n:
        tl.store(out, at)
        at = (at + STEP) % 1024


@triton.jit
def square(a, out, trips):
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    total = tl.zeros([64, 64], tl.float32)
    for trip in range(trips):
        tile = tl.load(a + at + trip % 2 * 4096)
        total = tl.dot(tile, tile, total)
    tl.store(out + at, total)


out, a = torch.zeros(4096, device="cuda"), torch.ones(8192, device="cuda", dtype=torch.float16)
count_up[(1,)](out, 99, 1)
with ptx_fuel.budget(10**6) as first:
    count_up[(1,)](out, 99, 1)
    out.neg_()
assert first.launches == {"count_up": 1}
assert sum(first.unmetered.values()) == 1
with pytest.raises(ptx_fuel.OutOfFuel, match="count_up"), ptx_fuel.budget(first.fuel - 1):
    count_up[(1,)](out, 99, 1)
with pytest.raises(ptx_fuel.OutOfFuel, match="count_up was stopped"), ptx_fuel.budget(10**7):
    count_up[(1,)](out, 2000, 1)
with ptx_fuel.budget(first.fuel) as again:
    count_up[(1,)](out, 99, 1)
assert (again.fuel, out[0].item()) == (first.fuel, 98)

tuned = triton.autotune([triton.Config({"STEP": step}) for step in (2, 3)], key=[], do_bench=guarded)(count_up)
tuned[(1,)](out, 99)
assert (tuned.best_config.kwargs, out[0].item()) == ({"STEP": 3}, 96)
print("autotuner guarded", flush=True)

with pytest.raises(ptx_fuel.OutOfFuel, match="square was stopped"), ptx_fuel.budget(10**9):
    square[(1,)](a, out, 2**31 - 1)
with ptx_fuel.budget(10**9):
    square[(1,)](a, out, 3)
assert out.eq(3 * 64).all()
