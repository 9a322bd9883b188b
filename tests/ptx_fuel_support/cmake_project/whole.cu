#include "common.h"

__global__ void collatz(unsigned *steps) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  unsigned long long n = i + 1;
  unsigned count = 0;
  while (n != 1) {
    if (n > 1ull << 40) {
      printf("%d has run away\n", i + 1);
      break;
    }
    n = n % 2 ? 3 * n + 1 : n / 2;
    count++;
  }
  steps[i] = count;
}

int main() { return print_sum(collatz); }
