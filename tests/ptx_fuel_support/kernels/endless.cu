// None of these finishes when n is 0. Each takes (out, n).
#define KERNEL extern "C" __global__ void
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)

KERNEL spin(volatile unsigned *out, unsigned n) {
    for (unsigned x = 1;; x += n + 2) out[THREAD] = x;
}

// The tig profile charges nothing for this loop.
KERNEL idle(unsigned *out, unsigned n) { asm volatile("{ IDLE: bra IDLE; }"); }

// It looks counted, but its step is 0.
KERNEL no_step(volatile unsigned *out, unsigned n) {
#pragma unroll 1
    for (int i = 0; i < 100; i += n) out[THREAD] = i;
}

KERNEL around_barrier(volatile unsigned *out, unsigned n) {
    for (unsigned k = 1; k != n; k += 2) {
        for (unsigned j = 0; j < threadIdx.x % 7 * (threadIdx.x / 32); j++) out[THREAD] = j;
        __syncthreads();
    }
}

KERNEL around_shuffle(unsigned *out, unsigned n) {
    unsigned x = THREAD;
    for (unsigned k = 1; k != n; k += 2) {
        if (x % 3) out[THREAD] = x;
        x += __shfl_xor_sync(0xffffffff, x, 1) + 1;
    }
}

// One thread never arrives, and the others have nothing to spend while they wait.
KERNEL before_barrier(volatile unsigned *out, unsigned n) {
    if (threadIdx.x == 5)
        for (unsigned k = 1; k != n; k += 2) out[THREAD] = k;
    __syncthreads();
    out[THREAD] = 0;
}

__device__ __noinline__ unsigned descend(unsigned k, unsigned n) { return k == n ? k : 3 * descend(k + 2, n) ^ k; }

KERNEL deep(unsigned *out, unsigned n) { out[THREAD] = descend(1, n); }

// 3^20 calls on a shallow stack.
__device__ __noinline__ unsigned branch(unsigned depth, unsigned x) {
    return depth ? branch(depth - 1, x) * branch(depth - 1, x + 1) ^ branch(depth - 1, x + 2) : x;
}

KERNEL wide(unsigned *out, unsigned n) { out[THREAD] = branch(n ? 1 : 20, THREAD); }

KERNEL around_counted_barrier(unsigned *out, unsigned n) {
    for (unsigned k = 1; k != n; k += 2) asm volatile("bar.sync 1, 64;");
}
