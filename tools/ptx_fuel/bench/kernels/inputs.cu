// Makes the benchmark's inputs on the GPU, the same on every run.
#define KERNEL extern "C" __global__ void
#define EACH(i, n) for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)

__device__ unsigned noise(unsigned x, unsigned seed) {
    x = (x + seed * 0x632be5abu) * 0x9e3779b1u;
    x = (x ^ x >> 15) * 0x85ebca6bu;
    x = (x ^ x >> 13) * 0xc2b2ae35u;
    return x ^ x >> 16;
}

KERNEL uniform(float *out, int n, int seed) { EACH(i, n) out[i] = (noise(i, seed) >> 8) / 16777216.0f; }

KERNEL below(int *out, int n, int seed, int bound) { EACH(i, n) out[i] = noise(i, seed) % bound; }

KERNEL ascending(float *out, int n, int seed) { EACH(i, n) out[i] = float(i) / n; }

// Keeps the GPU busy while the host queues the launches that are timed.
KERNEL hold(int cycles) {
    for (long long end = clock64() + cycles; clock64() < end;) {}
}
