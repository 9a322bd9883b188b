"""A library's kernels. Each statement that its tests never run says so."""

import triton
import triton.language as tl

DOUBLE = tl.constexpr(2)


@triton.jit
def scaled(x, mode):
    if mode == DOUBLE:
        y = x * 2
    elif mode == 3:
        y = x  # never
    else:
        y = x
    return y


@triton.jit
def largest(out, n, MODE: tl.constexpr, CLEAR: tl.constexpr = False):
    """A docstring is no statement."""
    at = tl.arange(0, 32)
    x = tl.load(out + at)
    m = tl.max(x)
    if CLEAR:
        m = 0  # never
    if n > 100:
        m = m * 3  # never
    if n > 50:
        tl.store(out + 40, n)  # never
        return  # never
    for trip in range(n):
        if MODE == 1:
            m = m
        tl.store(out + 32 + trip, scaled(m, MODE))
    for trip in range(n - 20):
        if MODE == 1:  # never
            m = m  # never
        tl.store(out + trip, m)  # never
    for _ in range(n - 30):
        m += tl.load(out + 70)  # never
    for _ in range(n - 40):
        tl.store(out + 71, n)  # never
    tl.store(out + 72, m)


@triton.jit
def unused(out):
    tl.store(out, 1)  # never


@triton.jit
def folded(out, n, MODE: tl.constexpr):
    """Each launch decides a branch that has no code, but only one of them comes to it."""
    x = tl.load(out + 99) + n
    if x > 4:
        tl.store(out + 1, x)
        if MODE == 1:
            x = x  # never
    if n % 2 == 1:
        x = x + 1
    if n - 4 > 9 or (n - 6) // 2 == -2:
        x = x + 2  # never
    if tl.program_id(0) == 1:
        x = x * 3
    if n == 0:
        x = 0  # never
    tl.store(out + 2, x)
