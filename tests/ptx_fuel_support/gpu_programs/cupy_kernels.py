"""Kernels of CuPy for the benchmark."""

import os

os.environ["CUPY_ACCELERATORS"] = ""  # CUB's kernels come compiled, and would measure nothing.

import cupy
import timing
from cupyx.scipy import ndimage

WAIT = 'extern "C" __global__ void hold() { for (long long end = clock64() + 20000000; clock64() < end;); }'


def gpu_microseconds(case):
    """The launches are queued behind a wait, so that the time is the GPU's alone."""
    start, end = cupy.cuda.Event(), cupy.cuda.Event()
    hold((1,), (1,), ())
    case()
    start.record()
    for _ in range(10):
        case()
    end.record()
    end.synchronize()
    return cupy.cuda.get_elapsed_time(start, end) * 100


hold = cupy.RawKernel(WAIT, "hold")
N = 4096
ramp = cupy.arange(N * N, dtype="f4")
x = cupy.sin(ramp).reshape(N, N)
y, places = x * 2, (cupy.abs(x.ravel()) * (N * N - 2)).astype("i4")
turn = cupy.array([[0.866, 0.5, -500], [-0.5, 0.866, 1000]])
weights = cupy.ones((3, 3), "f4")
cases = {
    "cupy add": lambda: x + y,
    "cupy tanh": lambda: cupy.tanh(x),
    "cupy where": lambda: cupy.where(x, x, y),
    "cupy transpose": lambda: cupy.ascontiguousarray(x.T),
    "cupy take": lambda: ramp.take(places),
    "cupy sum of rows": lambda: x.sum(axis=1),
    "cupy argmax of columns": lambda: x.argmax(axis=0),
    "cupy cumsum": lambda: ramp.cumsum(),
    "cupy searchsorted": lambda: cupy.searchsorted(ramp[:65536], ramp),
    "cupy correlate": lambda: ndimage.correlate(x, weights),
    "cupy affine transform": lambda: ndimage.affine_transform(x, turn, order=1),
}
timing.serve(cases, gpu_microseconds)
