// Overruns into a neighbour, and the device's heap. Each kernel is correct if `wrong` is 0.
#include <cuda_runtime.h>
extern "C" {
__global__ void next_array(int* out, int wrong) {
  __shared__ int a[32], b[32], c[32];
  const int t = threadIdx.x;
  a[t] = t, b[t] = -t, c[t] = 2 * t;
  __syncthreads();
  out[t] = a[t + wrong] + b[t + wrong] + c[31 - t];
}
__global__ void row_of_a_tile(int* out, int wrong) {
  __shared__ short edge[256];
  __shared__ float tile[4][8];
  const int t = threadIdx.x;
  for (int i = t; i < 256; i += 32) edge[i] = 1;
  tile[t / 8 % 4 + (t == 24) * wrong][t % 8] = t;
  __syncthreads();
  out[t] = edge[7] + tile[0][t % 8];
}
__global__ void into_dynamic(int* out, int wrong) {
  __shared__ int fixed[32];
  extern __shared__ int rest[];
  const int t = threadIdx.x;
  fixed[t] = rest[t] = t;
  __syncthreads();
  out[t] = rest[t - wrong] + fixed[31 - t];
}
__global__ void swapped_buffers(int* out, int wrong) {
  __shared__ int even[32], odd[32], beyond[64];
  int *from = even, *to = odd;
  const int t = threadIdx.x;
  from[t] = beyond[t] = beyond[t + 32] = t;
  for (int i = 0; i < out[32] + 3; i++) {
    __syncthreads();
    to[t] = from[31 - t + wrong] + beyond[63 - t];
    int* old = from; from = to; to = old;
  }
  out[t] = from[t];
}

__global__ void heap_overrun(int* out, int wrong) {
  volatile int* mine = (int*)malloc(48);
  mine[11 + wrong] = 1;
  out[threadIdx.x] = mine[11];
  free((void*)mine);
}
__global__ void heap_after_free(int* out, int wrong) {
  volatile int* first = (int*)malloc(16);
  *first = 1;
  if (wrong) free((void*)first);
  volatile int* second = (int*)malloc(16);
  *second = 2;
  *first = 3;
  if (!wrong) free((void*)first);
  free((void*)second);
}
__global__ void heap_race(int* out, int wrong) {
  __shared__ int* common;
  if (!threadIdx.x) common = (int*)malloc(128);
  __syncthreads();
  common[wrong ? 0 : threadIdx.x] = threadIdx.x;
  __syncthreads();
  if (!threadIdx.x) out[0] = *common, free(common);
}
__global__ void heap_unwritten(int* out, int wrong) {
  volatile int* mine = (int*)malloc(8);
  mine[0] = 1;
  out[threadIdx.x] = mine[wrong];
  free((void*)mine);
}
__global__ void heap_leak(int* out, int wrong) {
  void* volatile* outer = (void**)malloc(8);
  *outer = malloc(100);
  if (!wrong) ((void* volatile**)out)[threadIdx.x] = outer;
}
}
