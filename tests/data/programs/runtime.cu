// The runtime's ordinary ground. With an argument, it makes that mistake. Never run those on a real GPU.
#include <cstdio>
#include <cstring>
__constant__ int factors[4];
__device__ int calls;
__managed__ int last;

__global__ void scale(int* data, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) data[i] *= factors[i % 4];
  if (!i) printf("launch %d has %d\n", calls++, n), last = n;
}
__global__ void racy(int* data) { data[0] += threadIdx.x; }

int main(int count, char** words) {
  auto is = [&](const char* mistake) { return count > 1 && !strcmp(words[1], mistake); };
  cudaDeviceProp device;
  cudaGetDeviceProperties(&device, 0);
  printf("sm_%d%d, %d threads\n", device.major, device.minor, device.maxThreadsPerBlock);
  int chosen[] = {1, 2, 3, 4}, *pinned, *data, *managed, total;
  cudaMemcpyToSymbol(factors, chosen, sizeof chosen);
  cudaMallocHost(&pinned, 400), cudaMalloc(&data, 400), cudaMallocManaged(&managed, 400);
  for (int i = 0; i < 100; i++) pinned[i] = managed[i] = i;
  cudaStream_t first, second;
  cudaEvent_t start, copied;
  cudaStreamCreate(&first), cudaStreamCreate(&second), cudaEventCreate(&start), cudaEventCreate(&copied);
  cudaEventRecord(start, first);
  cudaMemcpyAsync(data, pinned, is("copy") ? 404 : 400, cudaMemcpyHostToDevice, first);
  cudaEventRecord(copied, first), cudaStreamWaitEvent(second, copied);
  if (is("free")) cudaFree(data);
  if (is("overrun")) racy<<<1, 1>>>(data + 100);
  if (is("race")) racy<<<1, 2>>>(data);
  scale<<<2, 64, 0, second>>>(data, 100);
  scale<<<1, 128>>>(managed, 50);
  cudaMemcpy(pinned, data, 400, cudaMemcpyDeviceToHost);
  cudaMemcpyFromSymbol(&total, calls, 4);
  float time = -1;
  cudaEventElapsedTime(&time, start, copied);
  if (cudaError_t error = cudaDeviceSynchronize()) return printf("%s, then %d\n", cudaGetErrorName(error), cudaMalloc(&data, 4)), 3;
  printf("%d %d %d %d %d\n", pinned[99], managed[49], total, last, time >= 0);
  if (!is("none")) scale<<<1, 2000>>>(data, 0);
  const cudaError_t once = cudaGetLastError();
  printf("%s, %s, ", cudaGetErrorName(once), cudaGetErrorString(cudaGetLastError()));
  printf("%d %d\n", cudaGraphicsUnregisterResource(0), cudaGraphicsUnregisterResource(0));
}
