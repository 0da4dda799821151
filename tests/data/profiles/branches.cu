// A loop, divergence and calls. On an H100, the program printed results.txt, and `ncu --page source` the other files:
// with `--csv` or without, and with `--print-source cuda,sass` or without.
#include <cstdio>
__device__ __noinline__ float ratio(float a, float b) { return a / b; }
__global__ void branches(float* out, int n) {
  const int t = threadIdx.x;
  float sum = t;
#pragma unroll 1
  for (int i = 0; i < n + t % 3; i++) sum = sum * 0.5f + i;
  if (t & 1) sum = ratio(sum, t + 2);
  out[t] = ratio(sum, t == 6 ? 1e38f : 3.f);
}
int main() {
  float *out, copy[32];
  cudaMalloc(&out, sizeof copy);
  branches<<<1, 32>>>(out, 5);
  cudaMemcpy(copy, out, sizeof copy, cudaMemcpyDeviceToHost);
  for (float value : copy) printf("%a\n", value);
}
