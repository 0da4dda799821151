// Launches that are repeated until native code serves them, and then something that must end that.
#include <cuda.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <thread>

#define EXPECT(holds) ((holds) || printf("line %d: %s\n", __LINE__, #holds))

__global__ void add(int* sum, char small, long step, int rounds) {
  for (int i = 0; i < rounds; i++) atomicAdd(sum, small + step + blockIdx.y);
}
__global__ void wait_for(volatile int* flag) { while (!*flag) {} }

int* sum;
int taken() {
  int value = -1;
  cudaDeviceSynchronize();
  cudaMemcpy(&value, sum, 4, cudaMemcpyDeviceToHost);
  cudaMemset(sum, 0, 4);
  return value;
}
void repeat(cudaStream_t stream = 0, int shared = 0) {
  for (int i = 0; i < 8; i++) add<<<1, 1, shared, stream>>>(sum, 1, 0, 1), cudaStreamSynchronize(stream);
  EXPECT(taken() == 8);
}
long inner() { return add<<<1, 2>>>(sum, 0, 100, 1), 1; }

void parameters_and_sizes() {
  for (int i = 0; i < 100; i++) add<<<dim3(1, 1 + i % 2), dim3(1, 1 + i % 4 / 2)>>>(sum, 1, i, 1);
  int expected = 0;
  for (int i = 0; i < 100; i++) expected += (1 + i % 4 / 2) * (i % 2 ? 2 * (1 + i) + 1 : 1 + i);
  EXPECT(taken() == expected);
  for (int i = 0; i < 9; i++) add<<<1, 3>>>(sum, 0, inner(), 1);
  EXPECT(taken() == 9 * 203);
}

void each_function() {
  CUfunction function;
  cudaGetFuncBySymbol(&function, (void*)add);
  char small = 0;
  int rounds = 1;
  for (long step = 0; step < 10; step++) {
    void* values[] = {&sum, &small, &step, &rounds};
    cuLaunchKernel(function, 1, 1, 2, 1, 3, 1, 0, 0, values, 0);
    CUlaunchConfig driver = {2, 1, 1, 1, 1, 5};
    cuLaunchKernelEx(&driver, function, values, 0);
    cudaLaunchConfig_t runtime = {dim3(7), dim3(1)};
    cudaLaunchKernelExC(&runtime, (void*)add, values);
  }
  EXPECT(taken() == 45 * (6 + 10 + 7));
  EXPECT(cuLaunchKernel(function, 1, 1, 2, 1, 3, 1, 0, 0, 0, 0) == CUDA_ERROR_INVALID_VALUE);
}

void long_launches() {
  repeat();
  add<<<1, 1>>>(sum, 1, 0, 300000), add<<<1, 1>>>(sum, 2, 0, 1);
  EXPECT(taken() == 300002);
  volatile int* flag;
  cudaMallocHost(&flag, 4);
  *flag = 1;
  repeat();
  for (int i = 0; i < 8; i++) wait_for<<<1, 1>>>(flag), cudaDeviceSynchronize();
  repeat();
  *flag = 0;
  wait_for<<<1, 1>>>(flag), add<<<1, 1>>>(sum, 1, 0, 1);
  EXPECT(cudaStreamQuery(0) == cudaErrorNotReady);
  *flag = 1;
  EXPECT(taken() == 1);
}

void changes() {
  cudaStream_t stream;
  cudaStreamCreate(&stream);
  repeat(stream);
  cudaGraph_t graph;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  for (int i = 0; i < 8; i++) add<<<1, 1, 0, stream>>>(sum, 1, 0, 1);
  cudaStreamEndCapture(stream, &graph);
  EXPECT(taken() == 0);
  cudaFuncSetAttribute(add, cudaFuncAttributeMaxDynamicSharedMemorySize, 60000);
  repeat(0, 60000);
  cudaFuncSetAttribute(add, cudaFuncAttributeMaxDynamicSharedMemorySize, 100);
  add<<<1, 1, 60000>>>(sum, 1, 0, 1);
  EXPECT(cudaGetLastError() == cudaErrorInvalidValue && taken() == 0);
  repeat();
  if (!fork()) add<<<1, 1>>>(sum, 1, 0, 1), _exit(cudaGetLastError() == cudaSuccess);
  int status;
  wait(&status);
  EXPECT(status == 0);
}

void threads() {
  auto work = [] { for (int i = 0; i < 3000; i++) add<<<1, 1>>>(sum, 1, 0, i % 500 ? 1 : 20000); };
  std::thread first(work), second(work);
  first.join(), second.join();
  EXPECT(taken() == 2 * (2994 + 6 * 20000));
}

int main() {
  cudaMalloc(&sum, 4);
  taken();
  parameters_and_sizes(), each_function(), long_launches(), changes(), threads();
  repeat();
  add<<<1, 1>>>(nullptr, 1, 0, 1);
  EXPECT(cudaDeviceSynchronize() == cudaErrorIllegalAddress);
  add<<<1, 1>>>(sum, 1, 0, 1);
  EXPECT(cudaGetLastError() == cudaErrorIllegalAddress);
  puts("done");
}
