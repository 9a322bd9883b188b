// Code that NVIDIA's headers and libdevice bring in. Each kernel takes (out, n), in blocks of 128 threads.
#include <assert.h>
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <mma.h>
#include <stdio.h>

#include <cub/block/block_radix_sort.cuh>

#define KERNEL extern "C" __global__ void
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)
namespace cg = cooperative_groups;

KERNEL doubles(float *out, unsigned n) {
    assert(n);
    if (n == 7) printf("%u\n", THREAD);
    double x = THREAD % 3 ? THREAD : 1e22 * THREAD;
    out[THREAD] = sin(x) + pow(x, 0.3) + lgamma(x + 1) / (x + 1);
}

struct Shape {
    virtual __device__ unsigned area(unsigned side) const = 0;
};
struct Square : Shape {
    __device__ unsigned area(unsigned side) const override { return side * side; }
};
struct Stairs : Shape {
    __device__ unsigned area(unsigned side) const override { return side ? side + area(side / 2) * 3 : 0; }
};

KERNEL virtuals(unsigned *out, unsigned n) {
    Square square;
    Stairs stairs;
    const Shape *volatile shape = THREAD % 3 ? (Shape *)&square : &stairs;
    out[THREAD] = shape->area(THREAD % n);
}

KERNEL sorting(unsigned *out, unsigned n) {
    unsigned keys[2] = {THREAD * 2654435761u, THREAD ^ n};
    cub::BlockRadixSort<unsigned, 128, 2>().Sort(keys);
    out[THREAD] = keys[0] - keys[1];
}

KERNEL groups(unsigned *out, unsigned n) {
    auto tile = cg::tiled_partition<8>(cg::this_thread_block());
    unsigned x = THREAD;
    for (unsigned k = 0; k < threadIdx.x / 8; k++) x += cg::reduce(tile, x, cg::plus<unsigned>()) % n;
    out[THREAD] = x;
}

KERNEL matrices(float *out, unsigned n) {
    using namespace nvcuda::wmma;
    fragment<matrix_a, 16, 16, 16, half, row_major> a;
    fragment<matrix_b, 16, 16, 16, half, col_major> b;
    fragment<accumulator, 16, 16, 16, float> sum;
    fill_fragment(a, 0.5f);
    fill_fragment(b, blockIdx.x);
    fill_fragment(sum, 0);
    for (unsigned k = 0; k < n % 9 + threadIdx.x / 32; k++) mma_sync(sum, a, b, sum);
    out[THREAD] = sum.x[0];
}
