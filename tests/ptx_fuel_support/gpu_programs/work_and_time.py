"""One gather, with its indices in order and shuffled: the same work, and very different times."""

import json

import cupy
import numpy
from cupyx.profiler import benchmark

import ptx_fuel

GATHER = """extern "C" __global__ void gather(float *out, const float *x, const int *at) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = x[at[i]];
}"""
N = 1 << 26
gather, x, out = cupy.RawKernel(GATHER, "gather"), cupy.ones(N, "f4"), cupy.ones(N, "f4")
orders = [cupy.arange(N, dtype="i4"), cupy.asarray(numpy.random.default_rng(0).permutation(N).astype("i4"))]
launches = [((N // 256,), (256,), (out, x, order)) for order in orders]
results = {"us": [1e6 * numpy.median(benchmark(gather, each, n_repeat=20).gpu_times) for each in launches], "fuel": []}
for each in launches:
    with ptx_fuel.budget(10**12) as used:
        gather(*each)
    results["fuel"].append(used.fuel)
print(json.dumps(results))
