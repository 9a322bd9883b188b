// The challenge makes the instance. It is not metered.
extern "C" __global__ void scatter_points(float2 *points, int n, unsigned seed) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    unsigned noise = (i + seed) * 2654435761u;
    if (i < n) points[i] = make_float2(noise >> 16, noise & 0xffff);
}
