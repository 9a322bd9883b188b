#include "common.h"

__device__ unsigned collatz_steps(unsigned long long n);

__global__ void collatz_linked(unsigned *steps) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  steps[i] = collatz_steps(i + 1);
}

int main() { return print_sum(collatz_linked); }
