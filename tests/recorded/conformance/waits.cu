// Which calls wait for earlier work. A slow kernel writes a word of pinned memory, and the host reads that word right
// after the call: it finds 1 if the call has waited. With any argument the kernel is quick, for a run under the checker.
#include <cstdio>
#include <cstdlib>
#include <cuda_runtime.h>

__global__ void slow(int *word, long long cycles) {
  for (long long start = clock64(); cycles && clock64() - start < cycles;);
  *word = 1;
}
__device__ int symbol;

// The kernel runs in `stream`. `before` prepares the call.
#define W(name, stream, before, call) { \
  int *word; \
  cudaMallocHost(&word, 4); *word = 0; \
  before; cudaDeviceSynchronize(); \
  slow<<<1, 1, 0, stream>>>(word, cycles); \
  cudaError_t status = call; \
  int seen = *(volatile int *)word; \
  cudaDeviceSynchronize(); \
  printf(#name " %d %d\n", status, seen); fflush(stdout); \
  cudaFreeHost(word); \
}

int main(int argc, char **) {
  long long cycles = argc > 1 ? 0 : 200000000;
  static int pageable[64], other[64];
  alignas(4096) static int pages[1024];
  int *device, *pinned, *p;
  cudaStream_t apart, blocking, s;
  cudaEvent_t event;
  cudaArray_t array;
  cudaIpcMemHandle_t handle;
  cudaChannelFormatDesc format = cudaCreateChannelDesc<int>();
  cudaMalloc(&device, 512); cudaMemset(device, 0, 512); cudaMallocHost(&pinned, 512);
  cudaStreamCreateWithFlags(&apart, cudaStreamNonBlocking); cudaStreamCreate(&blocking);
  cudaMemcpyToSymbol(symbol, pageable, 4);
  slow<<<1, 1>>>(device, 0);

  W(copy_from_pageable, 0, , cudaMemcpy(device, pageable, 4, cudaMemcpyDefault))
  W(copy_from_pageable_beside, apart, , cudaMemcpy(device, pageable, 4, cudaMemcpyDefault))
  W(copy_to_symbol, 0, , cudaMemcpyToSymbol(symbol, pageable, 4))
  W(copy_from_pinned, 0, , cudaMemcpy(device, pinned, 4, cudaMemcpyDefault))
  W(copy_to_pageable, blocking, , cudaMemcpy(pageable, device, 4, cudaMemcpyDefault))
  W(copy_to_pinned, 0, , cudaMemcpy(pinned, device, 4, cudaMemcpyDefault))
  W(copy_on_device, 0, , cudaMemcpy(device, device + 64, 4, cudaMemcpyDefault))
  W(copy_on_host, 0, , cudaMemcpy(other, pageable, 4, cudaMemcpyDefault))
  W(copy_peer, 0, , cudaMemcpyPeer(device, 0, device + 64, 0, 4))
  W(copy_peer_beside, apart, , cudaMemcpyPeer(device, 0, device + 64, 0, 4))
  W(async_from_pageable, apart, , cudaMemcpyAsync(device, pageable, 4, cudaMemcpyDefault, apart))
  W(async_to_pageable, apart, , cudaMemcpyAsync(pageable, device, 4, cudaMemcpyDefault, apart))
  W(async_to_pinned, apart, , cudaMemcpyAsync(pinned, device, 4, cudaMemcpyDefault, apart))
  W(async_pinned_to_pinned, apart, , cudaMemcpyAsync(pinned, pinned + 64, 4, cudaMemcpyDefault, apart))
  W(async_pageable_to_pinned, apart, , cudaMemcpyAsync(pinned, pageable, 4, cudaMemcpyDefault, apart))
  W(async_pinned_to_pageable, apart, , cudaMemcpyAsync(pageable, pinned, 4, cudaMemcpyDefault, apart))
  W(fill_device, 0, , cudaMemset(device, 0, 4))
  W(fill_pinned, 0, , cudaMemset(pinned, 0, 4))
  W(async_fill_pinned, apart, , cudaMemsetAsync(pinned, 0, 4, apart))
  W(free, apart, cudaMalloc(&p, 4), cudaFree(p))
  W(free_null, apart, , cudaFree(nullptr))
  W(free_pooled, apart, cudaMallocAsync(&p, 4, apart), cudaFree(p))
  W(async_free, apart, cudaMallocAsync(&p, 4, apart), cudaFreeAsync(p, apart))
  W(async_free_unpooled, apart, cudaMalloc(&p, 4), cudaFreeAsync(p, apart))
  W(free_pinned, apart, cudaMallocHost(&p, 4), cudaFreeHost(p))
  W(free_array, apart, cudaMallocArray(&array, &format, 4), cudaFreeArray(array))
  W(unregister, apart, cudaHostRegister(pages, 4096, 0), cudaHostUnregister(pages))
  W(allocate, apart, , cudaMalloc(&p, 4))
  W(allocate_pinned, apart, , cudaMallocHost(&p, 4))
  W(export, apart, cudaMalloc(&p, 4), cudaIpcGetMemHandle(&handle, p))
  W(heap_limit, apart, , cudaDeviceSetLimit(cudaLimitMallocHeapSize, 16 << 20))
  W(stack_limit, apart, , cudaDeviceSetLimit(cudaLimitStackSize, 2048))
  W(destroy_stream, s, cudaStreamCreate(&s), cudaStreamDestroy(s))
  W(legacy_after_blocking, blocking, , cudaStreamSynchronize(0))
  W(legacy_beside, apart, , cudaStreamSynchronize(0))
  W(blocking_after_legacy, 0, , cudaStreamSynchronize(blocking))
  W(event_after_legacy, 0, cudaEventCreate(&event), (cudaEventRecord(event, blocking), cudaEventSynchronize(event)))
  W(unrecorded_event, apart, cudaEventCreate(&event), cudaEventSynchronize(event))
}
