// The algorithm solves it, and pays for that.
extern "C" __global__ void find_closest(const float2 *points, int *closest, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float least = 3e38f;
    for (int j = 0; j < n; j++) {
        float x = points[j].x - points[i].x, y = points[j].y - points[i].y;
        if (j != i && x * x + y * y < least) {
            least = x * x + y * y;
            closest[i] = j;
        }
    }
}
