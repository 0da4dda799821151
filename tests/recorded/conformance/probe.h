// Each probe prints one line: its name, and a status or a value. Nothing here faults or waits for ever.
#include <cuda.h>
#include <cuda_runtime.h>
#include <cstdio>
#define S(name, ...) do { int s_ = (int)(__VA_ARGS__); printf("%s %d\n", name, s_); cudaGetLastError(); } while (0)
#define V(name, ...) printf("%s %lld\n", name, (long long)(__VA_ARGS__))
template <class T> T fetch(const T* address) {
  T value{};
  cudaDeviceSynchronize();
  cudaMemcpy(&value, address, sizeof value, cudaMemcpyDefault);
  return value;
}
template <class T> T* zeroed(int count) {
  T* address;
  cudaMalloc(&address, count * sizeof(T));
  cudaMemset(address, 0, count * sizeof(T));
  cudaDeviceSynchronize();
  return address;
}
