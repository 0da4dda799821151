// What a launch costs under `warplens exec`, and whether memory grows. `benchmark launches` runs it.
#include <chrono>
#include <cstdio>
#include <fstream>
__global__ void empty() {}
__global__ void touch(int* data) { data[threadIdx.x] = 1; }

double megabytes() {
  long pages;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * 4096e-6;
}
double churn(int count) {
  for (int* data; count--; cudaFree(data)) cudaMalloc(&data, 4096), touch<<<1, 32>>>(data);
  return megabytes();
}
int main() {
  empty<<<1, 32>>>();
  cudaDeviceSynchronize();
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < 20000; i++) empty<<<1, 32>>>();
  cudaDeviceSynchronize();
  const std::chrono::duration<double, std::micro> took = std::chrono::steady_clock::now() - start;
  printf("an empty launch: %.2f microseconds\n", took.count() / 20000);
  const double before = churn(5000);
  printf("100,000 launches with allocations: %.1f MB before, %.1f MB after\n", before, churn(100000));
  return cudaDeviceSynchronize();
}
