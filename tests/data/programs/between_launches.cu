// Faults that take more than one command. `./a NAME` is correct, and `./a NAME bad` is not.
#include <cstdio>
#include <cstring>
#include <cuda_runtime.h>

struct Padded { char tag; double value; };
__global__ void produce(int* x) { x[threadIdx.x] = threadIdx.x + 1; }
__global__ void consume(const int* x, int* y) { y[threadIdx.x] = x[threadIdx.x]; }
__global__ void count(int* x) { atomicAdd(x, 1); }
__global__ void choose(const int* x, int* y) { if (x[threadIdx.x]) y[threadIdx.x] = 1; }
__global__ void gather(const int* x, int* y) { y[threadIdx.x] = y[32 + (x[threadIdx.x] & 31)]; }
__global__ void fill(Padded* x, bool bad) { x[threadIdx.x].value = 2; if (!bad) x[threadIdx.x].tag = 1; }
__global__ void through_shared(const int4* x, int4* y) {
  __shared__ int4 tile[32];
  tile[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  y[31 - threadIdx.x] = tile[31 - threadIdx.x];
}
__global__ void bytes(char* x, int first) { x[first + threadIdx.x] = 1; }
extern "C" __global__ void untyped(int* x) { x[threadIdx.x] = 1; }
extern "C" __global__ void untyped_structure(Padded* x) { x->tag = 1, x->value = 2; }
extern "C" __global__ void strided(int* x, int stride) { x[stride * threadIdx.x] = 1; }
extern "C" __global__ void untyped_structures(Padded* x) { x[threadIdx.x].tag = 1, x[threadIdx.x].value = 2; }
extern "C" __global__ void doubled(const float4* x, float4* y) {
  const float4 v = x[threadIdx.x];
  y[threadIdx.x] = {2 * v.x, 2 * v.y, 2 * v.z, 2 * v.w};
}

#define CASE(name) if (!strcmp(argv[1], #name))
int main(int argc, char** argv) {
  const bool bad = argc > 2;
  int *x, *y, *pinned, host[128] = {};
  cudaStream_t a, b;
  cudaEvent_t done;
  cudaMalloc(&x, 512), cudaMalloc(&y, 512), cudaMallocHost(&pinned, 128);
  cudaStreamCreateWithFlags(&a, cudaStreamNonBlocking), cudaStreamCreateWithFlags(&b, cudaStreamNonBlocking);
  cudaEventCreate(&done);
  const auto order = [&] { cudaEventRecord(done, a), cudaStreamWaitEvent(b, done); };
  const auto fetch = [&](void* from, int size) { cudaMemcpy(host, from, size, cudaMemcpyDeviceToHost); };

  CASE(short_grid) { produce<<<1, bad ? 31 : 32>>>(x); fetch(x, 128); }
  CASE(small_array) {
    untyped_structure<<<1, 1>>>((Padded*)y), fetch(y, 16);
    untyped<<<1, bad ? 3 : 4>>>(x), fetch(x, 16);
  }
  CASE(every_other) {
    untyped_structures<<<1, 32>>>((Padded*)y), fetch(y, 512);
    strided<<<1, 64>>>(x, bad ? 2 : 1), fetch(x, bad ? 512 : 256);
  }
  CASE(last_of_a_vector) { produce<<<1, bad ? 7 : 8>>>(x); doubled<<<1, 2>>>((float4*)x, (float4*)y); fetch(y, 32); }
  CASE(direction) { cudaMemset(x, 0, 4); cudaMemcpy(host, x, 4, bad ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost); }
  CASE(host_pointer) { produce<<<1, 1>>>(bad ? host : x); cudaDeviceSynchronize(); }
  CASE(accumulator) { if (!bad) cudaMemset(x, 0, 4); count<<<1, 32>>>(x); fetch(x, 4); }
  CASE(branch) { produce<<<1, bad ? 16 : 32>>>(x); choose<<<1, 32>>>(x, y); }
  CASE(address) { cudaMemset(y, 0, 512); produce<<<1, bad ? 16 : 32>>>(x); gather<<<1, 32>>>(x, y); }
  CASE(copied_on) {
    produce<<<1, 16>>>(x);
    cudaMemcpy(y, x, 512, cudaMemcpyDeviceToDevice);
    through_shared<<<1, 32>>>((int4*)y, (int4*)x);
    fetch(x, bad ? 128 : 64);
  }
  CASE(padding) { fill<<<1, 32>>>((Padded*)x, bad); through_shared<<<1, 32>>>((int4*)x, (int4*)y); fetch(y, 512); }
  CASE(pitch) {
    char* rows; size_t pitch; static char whole[1024];
    cudaMallocPitch(&rows, &pitch, 100, 2);
    cudaMemset2D(rows, pitch, 0, bad ? 90 : 100, 2);
    cudaMemcpy(whole, rows, 2 * pitch, cudaMemcpyDeviceToHost);
    cudaFree(rows);
  }

  CASE(event) { produce<<<1, 32, 0, a>>>(x); if (!bad) order(); consume<<<1, 32, 0, b>>>(x, y); }
  CASE(early_event) { if (bad) order(); produce<<<1, 32, 0, a>>>(x); if (!bad) order(); consume<<<1, 32, 0, b>>>(x, y); }
  CASE(through_host) { produce<<<1, 32, 0, a>>>(x); cudaStreamSynchronize(bad ? b : a); consume<<<1, 32, 0, b>>>(x, y); }
  CASE(copy) {
    cudaMemset(x, 0, 128), cudaDeviceSynchronize();
    produce<<<1, 32, 0, a>>>(x);
    cudaMemcpyAsync(y, x, 128, cudaMemcpyDeviceToDevice, bad ? b : a);
  }
  CASE(default_stream) {
    if (!bad) cudaStreamCreate(&a);
    cudaMemset(x, 0, 4);
    count<<<1, 1, 0, a>>>(x);
  }
  CASE(halves) { bytes<<<1, 5, 0, a>>>((char*)x, 0); cudaMemsetAsync((char*)x + (bad ? 4 : 5), 2, 9, b); }
  CASE(atomics) {
    cudaMemset(x, 0, 4), cudaDeviceSynchronize();
    count<<<1, 32, 0, a>>>(x);
    if (bad) produce<<<1, 1, 0, b>>>(x); else count<<<1, 32, 0, b>>>(x);
  }
  CASE(early_free) {
    int* scratch;
    cudaMallocAsync(&scratch, 128, a);
    cudaMemsetAsync(scratch, 0, 128, a);
    if (!bad) order();
    cudaFreeAsync(scratch, b);
  }
  CASE(graph) {
    cudaGraph_t graph; cudaGraphExec_t ready; cudaGraphNode_t first, second;
    void* arguments[] = {&x, &y};
    cudaKernelNodeParams node = {(void*)produce, 1, 32, 0, arguments};
    cudaGraphCreate(&graph, 0);
    cudaGraphAddKernelNode(&first, graph, nullptr, 0, &node);
    node.func = (void*)consume;
    cudaGraphAddKernelNode(&second, graph, &first, !bad, &node);
    cudaGraphInstantiate(&ready, graph);
    cudaGraphLaunch(ready, a), cudaGraphLaunch(ready, a);
  }
  CASE(early_read) {
    produce<<<1, 32, 0, a>>>(x);
    cudaMemcpyAsync(pinned, x, 128, cudaMemcpyDeviceToHost, a);
    if (!bad) cudaStreamSynchronize(a);
    printf("%d\n", pinned[3]);
  }
  CASE(early_write) {
    pinned[0] = 1;
    cudaMemcpyAsync(x, pinned, 128, cudaMemcpyHostToDevice, a);
    if (!bad) cudaStreamSynchronize(a);
    pinned[0] = 2;
  }
  CASE(managed) {
    int* both;
    cudaMallocManaged(&both, 128);
    both[0] = 0;
    produce<<<1, 32>>>(both);
    if (!bad) cudaDeviceSynchronize();
    printf("%d\n", both[3]);
    cudaFree(both);
  }
  CASE(last_word) {
    char* odd;
    cudaMalloc(&odd, 6), cudaMemset(odd, 0, 6);
    count<<<1, 1>>>((int*)(odd + 4));
    bytes<<<1, bad ? 7 : 6>>>(odd, 0);
  }
  CASE(leak) { if (bad) y = nullptr; }
  CASE(stored) { if (!bad) cudaMemset(x, 0, 128); consume<<<1, 32>>>(x, y); }
  cudaFree(x), cudaFree(y), cudaFreeHost(pinned);
}
