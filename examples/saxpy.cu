// y = a x + y. An ordinary CUDA file: warplens leaves `main` alone and runs the kernel.
#include <stdio.h>

__global__ void saxpy(float* y, const float* x, float a, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = a * x[i] + y[i];
}

int main() {
  float *x, *y;
  cudaMallocManaged(&x, 400), cudaMallocManaged(&y, 400);
  for (int i = 0; i < 100; i++) x[i] = i, y[i] = 1;
  saxpy<<<2, 64>>>(y, x, 2, 100);
  cudaDeviceSynchronize();
  printf("%g\n", y[99]);
}
