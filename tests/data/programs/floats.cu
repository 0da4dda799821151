// Each case has one birth, and the commands after it only pass the value on.
#include <cmath>
#include <cstring>
#include <dlfcn.h>

__global__ void square(float* x) { x[threadIdx.x] *= x[threadIdx.x]; }
__global__ void copy(float* out, const float* x) { out[threadIdx.x] = x[threadIdx.x]; }
__global__ void centre(float* x) { x[threadIdx.x] -= x[threadIdx.x + 2]; }

float* filled(float value) {
  float values[] = {value, value, value, value}, *x;
  cudaMalloc(&x, sizeof values);
  cudaMemcpy(x, values, sizeof values, cudaMemcpyHostToDevice);
  return x;
}

template <class... Arguments> void blas(const char* name, Arguments... arguments) {
  ((int (*)(Arguments...))dlsym(RTLD_DEFAULT, name))(arguments...);
}

// Compute c = a * a + beta * c, for matrices of 2 by 2.
void multiply(float* a, float beta, float* c) {
  void* handle;
  float one = 1;
  blas("cublasCreate_v2", &handle);
  blas("cublasSgemm_v2", handle, 0, 0, 2, 2, 2, &one, a, 2, a, 2, &beta, c, 2);
}

int main(int, char** words) {
  float *large = filled(1e30f), *other = filled(NAN);
  if (!strcmp(words[1], "kernel")) square<<<1, 4>>>(large), copy<<<1, 4>>>(other, large), multiply(large, 0, filled(0));
  if (!strcmp(words[1], "library")) multiply(large, 0, other);
  if (!strcmp(words[1], "masked product")) {
    float mask[] = {0, -INFINITY, 0, 0};
    cudaMemcpy(other, mask, sizeof mask, cudaMemcpyHostToDevice);
    multiply(large, 1, other);
  }
  if (!strcmp(words[1], "solver")) {  // Divide two columns by a tiny number. The first is an infinity already.
    void* handle;
    float one = 1, columns[] = {INFINITY, 1e30f}, *divisor = filled(1e-30f);
    cudaMemcpy(large, columns, sizeof columns, cudaMemcpyHostToDevice);
    blas("cublasCreate_v2", &handle);
    blas("cublasStrsm_v2", handle, 0, 0, 0, 0, 1, 2, &one, divisor, 1, large, 1);
  }
  if (!strcmp(words[1], "mask")) other = filled(-INFINITY);
  if (!strcmp(words[1], "input")) multiply(other, 0, filled(0)), multiply(filled(1), 1, other);
  centre<<<1, 2>>>(other);
  return cudaDeviceSynchronize();
}
