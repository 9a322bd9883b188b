#include <cstdio>
#include <cstdlib>
#include <string>

void launch_halve(int *x, cudaStream_t stream);

#ifdef __CUDACC_RDC__
__device__ int weigh(int value);
#else
__device__ int weigh(int value) { return value * 3 % 7; }
#endif

template <typename T> __global__ void add_up(T *total, int n) {
    T sum = 0;
    for (int at = 0; at != n; at = (at + 1) % 4096) sum += weigh(at + threadIdx.x);
    atomicAdd(total, sum);
}

// With no argument, add_up is launched 7 times: on three streams, and in four replays of a graph.
int main(int count, char **arguments) {
    std::string mode = count > 1 ? arguments[1] : "";
    int *memory, total;
    cudaMalloc(&memory, 1 << 14);
    cudaMemset(memory, 0, 1 << 14);
    cudaDeviceSynchronize();
    int *sum = memory + 1024;
    cudaStream_t streams[3];
    for (auto &stream : streams) {
        cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
        add_up<<<64, 128, 0, stream>>>(sum, mode == "endless" ? -1 : 1000);
        if (mode == "once") return 0;
    }
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaStreamBeginCapture(streams[0], cudaStreamCaptureModeGlobal);
    add_up<<<64, 128, 0, streams[0]>>>(sum, 1000);
    launch_halve(memory, streams[0]);
    cudaStreamEndCapture(streams[0], &graph);
    cudaGraphInstantiate(&executable, graph);
    for (int replay = 0; replay < 4; replay++) cudaGraphLaunch(executable, streams[1]);
    if (mode == "million")
        for (int launch = 0; launch < 1000000; launch++) launch_halve(memory, streams[2]);
    if (cudaDeviceSynchronize() || cudaMemcpy(&total, sum, sizeof total, cudaMemcpyDeviceToHost)) return 9;
    printf("%d\n", total);
    if (mode == "abort") abort();
    if (mode == "reset") cudaDeviceReset();
}
