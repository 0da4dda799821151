// The tests find lines by the names in their comments.
#include <cstdlib>

__device__ __forceinline__ void bump(int* x, int limit) {
  if (threadIdx.x < limit)  // bump's test
    atomicAdd(x, 1);        // bump's body
}

__device__ __noinline__ void called(int* x) {
  x[threadIdx.x] += 7;  // called
}

__global__ void twice(int* x, int limit) {
  bump(x, limit);          // first call
  bump(x + 1, 2 * limit);  // second call
  if (limit < 0)
    called(x);  // the call
}

template <typename T, int N>
__global__ void scale(T* x, int flag) {
  if (flag)
    x[threadIdx.x] = N;  // flagged
  __syncthreads();       // every instance
}

__global__ void guarded(int* x, int never) {
  int i = threadIdx.x;
  if (i == never)
    x[3 * i + 5] = i;  // never stored
  x[i] = i;            // stored
}

__global__ void replayed(int* x) {
  x[threadIdx.x] += 1;  // replayed
}

__global__ void unused(int* x) {
  x[threadIdx.x] *= 3;  // unused
}

#ifdef __CUDACC_RDC__
__global__ void parent(int* x) { unused<<<2, 8>>>(x); }
#endif

int main(int count, char** arguments) {
  int* x;
  cudaMalloc(&x, 4096);
  cudaMemset(x, 0, 4096);
  twice<<<3, 64>>>(x, 5);
  scale<int, 2><<<1, 32>>>(x, 1);
  scale<float, 3><<<1, 40>>>((float*)x, 0);
  guarded<<<1, 64>>>(x, -1);
#ifdef __CUDACC_RDC__
  parent<<<1, 3>>>(x);
#endif
  for (int i = 0; i < 20; i++) replayed<<<1, 10>>>(x);
  cudaDeviceSynchronize();

  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t instance;
  cudaStreamCreate(&stream);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  replayed<<<1, 1, 0, stream>>>(x);
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&instance, graph);
  for (int i = 0; i < 3; i++) cudaGraphLaunch(instance, stream);
  int status = cudaDeviceSynchronize();
  if (count > 1) abort();
  cudaFree(x);
  return status;
}
