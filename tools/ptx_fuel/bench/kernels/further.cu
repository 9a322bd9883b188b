// Twelve more kernels, of other shapes than the eight in workloads.cu. Their launches are in ../workloads.py.
#include <stdint.h>

#define KERNEL extern "C" __global__ void
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)
#define EACH(i, n) for (int i = THREAD; i < n; i += gridDim.x * blockDim.x)

// A grid-stride loop that makes one trip.
KERNEL relu(const float *x, float *y, int n) { EACH(i, n) y[i] = fmaxf(x[i] - 0.5f, 0); }

KERNEL transpose(const float *in, float *out, int n) {
    __shared__ float tile[32][33];
    int x = blockIdx.x * 32, y = blockIdx.y * 32;
    for (int j = 0; j < 32; j += 8) tile[threadIdx.y + j][threadIdx.x] = in[(y + threadIdx.y + j) * n + x + threadIdx.x];
    __syncthreads();
    for (int j = 0; j < 32; j += 8) out[(x + threadIdx.y + j) * n + y + threadIdx.x] = tile[threadIdx.x][threadIdx.y + j];
}

KERNEL stencil(const float *in, float *out, int n) {
    int x = THREAD, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= n || y >= n) return;
    float sum = in[y * n + x];
    if (x > 0) sum += in[y * n + x - 1];
    if (x < n - 1) sum += in[y * n + x + 1];
    if (y > 0) sum += in[(y - 1) * n + x];
    if (y < n - 1) sum += in[(y + 1) * n + x];
    out[y * n + x] = sum / 5;
}

KERNEL mandelbrot(int *out, int n, int most) {
    int x = THREAD, y = blockIdx.y * blockDim.y + threadIdx.y, trips = 0;
    float cr = 3.0f * x / n - 2, ci = 3.0f * y / n - 1.5f, r = 0, i = 0;
    for (; trips < most && r * r + i * i < 4; trips++) {
        float next = r * r - i * i + cr;
        i = 2 * r * i + ci;
        r = next;
    }
    out[y * n + x] = trips;
}

KERNEL histogram(const int *values, unsigned *bins, int n) {
    __shared__ unsigned own[256];
    own[threadIdx.x] = 0;
    __syncthreads();
    EACH(i, n) atomicAdd(&own[values[i]], 1);
    __syncthreads();
    atomicAdd(&bins[threadIdx.x], own[threadIdx.x]);
}

// A warp for each row.
KERNEL softmax(const float *in, float *out, int columns) {
    in += THREAD / 32 * columns;
    out += THREAD / 32 * columns;
    float high = -3e38f, sum = 0;
    for (int c = threadIdx.x % 32; c < columns; c += 32) high = fmaxf(high, in[c]);
    for (int s = 16; s; s >>= 1) high = fmaxf(high, __shfl_xor_sync(~0u, high, s));
    for (int c = threadIdx.x % 32; c < columns; c += 32) sum += expf(in[c] - high);
    for (int s = 16; s; s >>= 1) sum += __shfl_xor_sync(~0u, sum, s);
    for (int c = threadIdx.x % 32; c < columns; c += 32) out[c] = expf(in[c] - high) / sum;
}

KERNEL spmv(const int *offsets, const int *columns, const float *values, const float *x, float *y, int n) {
    int row = THREAD;
    if (row >= n) return;
    float sum = 0;
    for (int e = offsets[row]; e < offsets[row + 1]; e++) sum += values[e] * x[columns[e]];
    y[row] = sum;
}

KERNEL nbody(const float4 *bodies, float4 *forces, int n) {
    __shared__ float4 tile[256];
    float4 own = bodies[THREAD], force = {0, 0, 0, 0};
    for (int base = 0; base < n; base += blockDim.x) {
        tile[threadIdx.x] = bodies[base + threadIdx.x];
        __syncthreads();
        for (int j = 0; j < blockDim.x; j++) {
            float x = tile[j].x - own.x, y = tile[j].y - own.y, z = tile[j].z - own.z;
            float near = rsqrtf(x * x + y * y + z * z + 1e-4f), pull = tile[j].w * near * near * near;
            force.x += x * pull, force.y += y * pull, force.z += z * pull;
        }
        __syncthreads();
    }
    forces[THREAD] = force;
}

// A short loop around a barrier, in short threads.
KERNEL block_sum(const float *x, float *sums) {
    __shared__ float part[256];
    part[threadIdx.x] = x[THREAD];
    for (int s = blockDim.x / 2; s; s >>= 1) {
        __syncthreads();
        if (threadIdx.x < s) part[threadIdx.x] += part[threadIdx.x + s];
    }
    if (threadIdx.x == 0) sums[blockIdx.x] = part[0];
}

KERNEL insertion_sort(const float *in, float *medians, int length) {
    float sorted[32];
    for (int i = 0; i < length; i++) {
        float value = in[i * gridDim.x * blockDim.x + THREAD];
        int j = i;
        for (; j > 0 && sorted[j - 1] > value; j--) sorted[j] = sorted[j - 1];
        sorted[j] = value;
    }
    medians[THREAD] = sorted[length / 2];
}

__device__ __noinline__ uint64_t scramble(uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    while (x % 4096 == 0) x = x / 2 + 1;
    return x ^ x >> 31;
}

// A hot loop around a small function that is not inlined.
KERNEL hash_chain(uint64_t *out, int length) {
    uint64_t x = THREAD;
    for (int i = 0; i < length; i++) x = scramble(x + i);
    out[THREAD] = x;
}

// 8 x 8 results for each thread, so that registers are scarce.
KERNEL tiled_gemm(const float *a, const float *b, float *c, int n) {
    __shared__ float ta[8][128], tb[8][128];
    int tx = threadIdx.x % 16, ty = threadIdx.x / 16;
    float sums[8][8] = {};
    for (int t = 0; t < n; t += 8) {
        for (int i = 0; i < 4; i++) {
            int k = threadIdx.x / 128 + 2 * i, at = threadIdx.x % 128;
            ta[k][at] = a[(t + k) * n + blockIdx.y * 128 + at];
            tb[k][at] = b[(t + k) * n + blockIdx.x * 128 + at];
        }
        __syncthreads();
        for (int k = 0; k < 8; k++)
            for (int i = 0; i < 8; i++)
                for (int j = 0; j < 8; j++) sums[i][j] += ta[k][ty * 8 + i] * tb[k][tx + 16 * j];
        __syncthreads();
    }
    for (int i = 0; i < 8; i++)
        for (int j = 0; j < 8; j++) c[(blockIdx.y * 128 + ty * 8 + i) * n + blockIdx.x * 128 + tx + 16 * j] = sums[i][j];
}
