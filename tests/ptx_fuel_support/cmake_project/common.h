#pragma once
#include <cstdio>

constexpr int COUNT = 1024;

// Launches a kernel that fills COUNT numbers, and prints their sum.
inline int print_sum(void (*kernel)(unsigned *)) {
  unsigned *numbers, sum = 0;
  if (cudaMallocManaged(&numbers, COUNT * sizeof *numbers) != cudaSuccess) return std::puts("no GPU") < 0;
  kernel<<<COUNT / 256, 256>>>(numbers);
  if (cudaGetLastError() != cudaSuccess || cudaDeviceSynchronize() != cudaSuccess) return 1;
  for (int i = 0; i < COUNT; i++) sum += numbers[i];
  return std::printf("%u\n", sum) < 0;
}
