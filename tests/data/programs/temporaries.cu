// With LIBRARY, the kernels of an installed package. Without it, a program that calls them as its argument says.
#include <cmath>
#include <cuda_fp16.h>
#include <string>
#include <unistd.h>

constexpr int N = 32;
extern "C" void step(char, void*, void*);

#ifdef LIBRARY
#define EACH(name, Out, In, value)         \
  __global__ void name(Out* out, In* in) { \
    int i = threadIdx.x;                   \
    out[i] = value;                        \
  }
EACH(root, float, float, sqrtf(in[i]))
EACH(logarithm, float, float, logf(in[i]))
EACH(exponential, float, float, expf(in[i]))
EACH(times_zero, float, float, in[i] * 0)
EACH(mask, float, float, isfinite(in[i]) ? in[i] : 0)
EACH(skip, float, float, i == 5 ? 0 : in[i])
EACH(test, bool, float, isnan(in[i]))
EACH(narrow, __half, float, in[i ^ 1])
EACH(widen, float, __half, in[i])

void step(char name, void* out, void* in) {
  if (name == 'x') return (void)cudaFreeAsync(out, 0);
  const void* kernels[] = {(void*)root, (void*)logarithm, (void*)exponential, (void*)times_zero, (void*)mask,
                           (void*)skip, (void*)test,      (void*)narrow,      (void*)widen};
  void* arguments[] = {&out, &in};
  cudaLaunchKernel(kernels[std::string("rlezmstnw").find(name)], 1, N, arguments);
}
#else
__global__ void own_root(float* out, float* in) { out[threadIdx.x] = sqrtf(in[threadIdx.x]); }

// Element 5 of array 0 is the first argument. Each later one names a step, the array that it writes and its input.
int main(int count, char** words) {
  float values[N], *arrays;
  for (int i = 0; i < N; ++i) values[i] = i == 5 ? std::stof(words[1]) : i + 1;
  cudaMallocAsync(&arrays, 8192, 0);
  cudaMemset(arrays, 0, 8192);
  cudaMemcpy(arrays, values, sizeof values, cudaMemcpyHostToDevice);
  for (int i = 2; i < count; ++i) {
    float *out = arrays + 256 * (words[i][1] - '0'), *in = arrays + 256 * (words[i][2] - '0');
    if (*words[i] == 'o') own_root<<<1, N>>>(out, in);
    else if (*words[i] == 'c') cudaMemcpy(out, in, sizeof values, cudaMemcpyDeviceToDevice);
    else if (*words[i] == 'f') cudaMemset(out, 0, sizeof values);
    else if (*words[i] == 'h') cudaMemcpy(values, in, sizeof values, cudaMemcpyDeviceToHost);
    else if (*words[i] == 'q') _exit(cudaDeviceSynchronize());
    else if (*words[i] == 'R') step('r', out, in);
    else step(*words[i], out, in);
  }
  return cudaDeviceSynchronize();
}
#endif
