"""Some of everything in CuPy: elementwise kernels, reductions, a library call, a raw kernel, streams and a graph."""

import hashlib

import cupy
from cupyx.scipy import ndimage

COLLATZ = """extern "C" __global__ void collatz(int *steps, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    int count = 0;
    for (long long x = i + 1; x != 1; count++)
        x = x % 2 ? 3 * x + 1 : x / 2;
    if (count > 100000)
        steps[n] = -1;
    steps[i] = count;
}
"""

image = cupy.sin(cupy.arange(256 * 256, dtype="f4")).reshape(256, 256)
steps = cupy.zeros(5000, "i4")
collatz = cupy.RawKernel(COLLATZ, "collatz")
results = [ndimage.rotate(image, 30, order=1), image.cumsum(axis=1), image.var(axis=0), image @ image, steps]
streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(3)]
cupy.cuda.runtime.deviceSynchronize()
for stream in streams:
    with stream:
        collatz((20,), (256,), (steps, steps.size))
with streams[0] as stream:
    stream.begin_capture()
    collatz((20,), (256,), (steps, steps.size))
    graph = stream.end_capture()
    for _ in range(4):
        graph.launch()
cupy.cuda.runtime.deviceSynchronize()
print(hashlib.sha256(b"".join(result.get().tobytes() for result in results)).hexdigest())
