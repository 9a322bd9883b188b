__global__ void halve(int *x) {
    int steps = 0;
    for (int value = threadIdx.x; value; value /= 2) steps += x[steps] + 1;
    x[2048 + threadIdx.x] = steps;
}

#ifdef __CUDACC_RDC__
__device__ int weigh(int value) { return value * 3 % 7; }
#endif

void launch_halve(int *x, cudaStream_t stream) { halve<<<1, 64, 0, stream>>>(x); }
