// Each kernel takes (out, n) and writes at most out[thread]. Blocks have at most 128 threads.
#define KERNEL extern "C" __global__ void
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)
#define CALLED __device__ __noinline__ unsigned

CALLED fibonacci(unsigned k) { return k < 2 ? k : fibonacci(k - 1) + 3 * fibonacci(k - 2); }
CALLED odd(unsigned k);
CALLED even(unsigned k) { return k ? 5 * odd(k - 1) + k : 1; }
CALLED odd(unsigned k) { return k ? 7 * even(k - 1) ^ k : 0; }

KERNEL recursion(unsigned *out, unsigned n) {
    if (THREAD < n) out[THREAD] = fibonacci(THREAD % 6) + even(THREAD % 5);
}

CALLED twice(unsigned x) { return 2 * x; }
CALLED digits(unsigned x) {
    unsigned count = 0;
    for (; x; x /= 10) count++;
    return count;
}
template <unsigned Step> CALLED plus(unsigned x) { return x + Step; }
__device__ unsigned (*table[3])(unsigned) = {twice, digits, plus<77>};

KERNEL pointers(unsigned *out, unsigned n) {
    unsigned x = THREAD;
    for (unsigned k = 0; k < THREAD % 5; k++) x = table[(x + k) % 3](x) + twice(k);
    if (THREAD < n) out[THREAD] = x;
}

struct Triple {
    unsigned long long wide;
    unsigned narrow;
    unsigned short tiny;
};
struct Row {
    unsigned cells[40];
};

__device__ __noinline__ Triple triple(unsigned x) {
    Triple made = {x, 0, 3};
    for (; x; x /= 4) made.wide *= 9, made.narrow++;
    return made;
}
__device__ __noinline__ Row row(unsigned x) {
    Row made;
    for (; x > 50; x /= 3) {}
#pragma unroll
    for (unsigned k = 0; k < 40; k++) made.cells[k] = x + k;
    return made;
}
__device__ __noinline__ bool is_smooth(unsigned x) {
    while (x && x % 3 == 0) x /= 3;
    return x < 9;
}

KERNEL results(unsigned *out, unsigned n) {
    Triple made = triple(THREAD);
    if (THREAD < n) out[THREAD] = made.wide + made.narrow + made.tiny + row(THREAD).cells[39] + is_smooth(THREAD);
}

KERNEL inline_asm(unsigned *out, unsigned n) {
    unsigned x = THREAD % 37;
    for (unsigned k = 0; k < n % 7 + 2; k++) {
        asm volatile("{\n.reg .pred p;\nAGAIN:\nadd.u32 %0, %0, 5;\nsetp.lt.u32 p, %0, 40;\n@p bra AGAIN;\n}" : "+r"(x));
        asm volatile("{ .reg .b32 t; and.b32 t, %0, 31; mov.b32 %0, t; }" : "+r"(x));
    }
    if (THREAD < n) out[THREAD] = x;
}

KERNEL return_before_barrier(unsigned *out, unsigned n) {
    __shared__ unsigned first;
    if (THREAD >= n) return;
    if (threadIdx.x % 5 == 3) {
        out[THREAD] = 1;
        return;
    }
    unsigned sum = 0;
    for (unsigned k = 0; k < n % 5 + 2; k++) {
        if (threadIdx.x == 0) first = k * blockIdx.x + 1;
        __syncthreads();
        for (unsigned j = 0; j < threadIdx.x % 11; j++) sum = sum * 3 + first;
        __syncthreads();
    }
    out[THREAD] = sum;
}

KERNEL return_before_shuffle(unsigned *out, unsigned n) {
    if (THREAD >= n) return;
    unsigned x = THREAD;
    if (threadIdx.x % 32 > 20) return;
    for (unsigned k = 0; k < n % 9 + 3; k++) {
        if (x & 4) x = x * 7 + (x >> 3) % (k + 1);
        x += __shfl_sync(0xffffffff, x, 0);
    }
    out[THREAD] = x;
}

KERNEL return_before_one_shuffle(unsigned *out, unsigned n) {
    if (THREAD >= n || threadIdx.x % 3 == 1) return;
    unsigned x = __shfl_sync(0xffffffff, THREAD, 0);
    __syncthreads();
    out[THREAD] = x + THREAD;
}

KERNEL nested(unsigned *out, unsigned n) {
    unsigned x = THREAD;
    for (unsigned a = 0; a < THREAD % 4; a++)
        for (int b = THREAD % 19; b >= 0; b -= 2) {
            if (x % 13 == 0) break;
            if (x % 7 == 0) {
                x += b + 1;
                continue;
            }
            switch (x % 6) {
                case 0: x = x / (b + 1) + 11; break;
                case 1: x += 9;
                case 2: x = x * 5 % (n + b); break;
                case 4: if (b == 3) return;
                default: x++;
            }
        }
    if (THREAD < n) out[THREAD] = x;
}

// Grid-stride loops, which choose their slice at their first test.
KERNEL strided(unsigned *out, unsigned n) {
#pragma unroll 1
    for (unsigned i = THREAD; i < n; i += gridDim.x * blockDim.x) out[THREAD] += i;
}

KERNEL strided_barrier(unsigned *out, unsigned n) {
#pragma unroll 1
    for (unsigned base = blockIdx.x * blockDim.x; base < n; base += gridDim.x * blockDim.x) {
        if (threadIdx.x % 3) out[THREAD] += base;
        __syncthreads();
    }
}

// About 20n instructions a thread, most of which ptxas drops.
KERNEL long_run(unsigned *out, unsigned n) {
    unsigned x = THREAD;
#pragma unroll 1
    for (unsigned k = 0; k < n; k++) {
        x = x * x + k;
#pragma unroll
        for (int j = 0; j < 16; j++) asm volatile("mov.b32 %0, %0;" : "+r"(x));
    }
    out[THREAD] = x;
}
