// Memory that a window alone can't describe, and waits that are no deadlock. The argument names the case.
#include <cstdio>
#include <cstdlib>
#include <cuda.h>
#include <string>
#include <sys/mman.h>
#include <thread>
#include <unistd.h>
#define DRIVER(name) ([] { void *p; cudaGetDriverEntryPointByVersion(#name, &p, 12000, 0); return (decltype(&name))p; }())

__global__ void load(int *p, int *out) { *out = *p; }
__global__ void store(int *p, int *) { *p = 7; }
__global__ void add(int *p, int *) { atomicAdd(p, 1); }
__global__ void increment(int2 *p) { p[threadIdx.x].y = p[threadIdx.x].x + 1; }
__global__ void race(int *p) { *p += threadIdx.x; }
__global__ void relay(volatile int *flags, int from) { while (!flags[from]); flags[from + 1] = flags[from] + 1; }

static int *out;
static void show(cudaError_t status, int value) { printf("status %d, value %d\n", status, value); }

// Five granules: writable, a gap, read-only, unmapped again, and writable. All but the gap were filled with ones.
static void reserved(void (*kernel)(int *, int *), int granule) {
  size_t size = 2 << 20;
  CUdeviceptr base;
  DRIVER(cuMemAddressReserve)(&base, 5 * size, 0, 0, 0);
  CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED};
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  for (int i : {0, 2, 3, 4}) {
    CUmemGenericAllocationHandle handle;
    DRIVER(cuMemCreate)(&handle, size, &properties, 0);
    DRIVER(cuMemMap)(base + i * size, size, 0, handle, 0);
    DRIVER(cuMemSetAccess)(base + i * size, size, &access, 1);
    DRIVER(cuMemsetD32)(base + i * size, 1, size / 4);
  }
  kernel<<<1, 1>>>((int *)(base + 3 * size + 8), out);  // A launch that has been prepared must see the changes too.
  cudaDeviceSynchronize();
  access.flags = CU_MEM_ACCESS_FLAGS_PROT_READ;
  DRIVER(cuMemSetAccess)(base + 2 * size, size, &access, 1);
  DRIVER(cuMemUnmap)(base + 3 * size, size);
  int *p = (int *)(base + granule * size + 4), value = 0;
  kernel<<<1, 1>>>(p, out);
  load<<<1, 1>>>(p, out);
  cudaError_t status = cudaMemcpy(&value, out, 4, cudaMemcpyDefault);
  show(status, value);
}

static void registered(const std::string &use) {
  alignas(4096) static int pages[2048];
  int *p = pages + 2, *on_device;
  for (int i = 0; i < 64; i++) p[i] = i;
  cudaHostRegister(p, 256, 0);
  cudaHostGetDevicePointer(&on_device, p, 0);
  if (use == "unregistered") cudaHostUnregister(p);
  if (use == "race") race<<<1, 64>>>(p); else increment<<<1, 32>>>((int2 *)p + (use == "overrun") * 1000);
  cudaError_t status = cudaDeviceSynchronize();
  show(status, on_device == p ? p[63] : -1);
}

// What a GPU refuses: pages that are not mapped or not writable, a copy past the end, and one into read-only pages.
static void bad_registrations() {
  char *p = (char *)mmap(nullptr, 2 << 12, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  char *unmapped = (char *)(1 << 16);  // Linux could fill a hole that munmap had left, but never chooses so low an address.
  printf("%d", cudaHostRegister(unmapped, 4096, cudaHostRegisterReadOnly));
  printf(" %d", cudaHostRegister(p, 4096, 0));
  printf(" %d", cudaHostRegister(p, 4096, cudaHostRegisterReadOnly));
  printf(" %d", cudaMemcpy(out, p + 4094, 4, cudaMemcpyDefault));
  printf(" %d\n", cudaMemcpy(p, out, 4, cudaMemcpyDefault));
}

// Each of the graph's branches waits for the one that was added after it.
static void branches() {
  int *flags, value = 1;
  cudaMalloc(&flags, 20); cudaMemset(flags, 0, 20); cudaMemcpy(flags, &value, 4, cudaMemcpyDefault);
  cudaGraph_t graph; cudaGraphExec_t executable; cudaGraphNode_t node;
  cudaGraphCreate(&graph, 0);
  for (int from = 3; from >= 0; from--) {
    void *arguments[] = {&flags, &from};
    cudaKernelNodeParams parameters = {(void *)relay, 1, 1, 0, arguments};
    cudaGraphAddKernelNode(&node, graph, nullptr, 0, &parameters);
  }
  cudaGraphInstantiate(&executable, graph); cudaGraphLaunch(executable, 0);
  cudaError_t status = cudaMemcpy(&value, flags + 4, 4, cudaMemcpyDefault);
  show(status, value);
}

static void late_thread() {
  int *flags;
  cudaMallocHost(&flags, 8); flags[0] = flags[1] = 0;
  relay<<<1, 1>>>(flags, 0);
  std::thread feeder([&] { sleep(13); *(volatile int *)flags = 41; });
  cudaError_t status = cudaDeviceSynchronize();
  feeder.join();
  show(status, flags[1]);
}

static void advice() {
  char *p;
  cudaMallocManaged(&p, 3 << 12);
  cudaMemAdvise(p + 4096, 1, cudaMemAdviseSetReadMostly, {cudaMemLocationTypeDevice, 0});
  int middle = -1, whole = -1;
  cudaMemRangeGetAttribute(&middle, 4, cudaMemRangeAttributeReadMostly, p + 4096, 4096);
  cudaError_t status = cudaMemRangeGetAttribute(&whole, 4, cudaMemRangeAttributeReadMostly, p, 3 << 12);
  show(status, 10 * middle + whole);
}

// Each launch appends the count of its own device to the digits that all devices share.
__managed__ int digits;
__device__ int launches;
__global__ void append(int *out) { *out = digits = 10 * digits + ++launches; }

static void variables() {
  for (int turn = 0; turn < 4; turn++) {
    cudaSetDevice(turn == 2);
    if (turn == 3) cudaDeviceReset();
    cudaMalloc(&out, 4);
    append<<<1, 1>>>(out);
    cudaDeviceSynchronize();
  }
  show(cudaGetLastError(), digits);
}

int main(int, char **words) {
  std::string name = words[1];
  cudaMalloc(&out, 4);
  if (name == "registered") registered(words[2]);
  else if (name == "refused") bad_registrations();
  else if (name == "branches") branches();
  else if (name == "late") late_thread();
  else if (name == "variables") variables();
  else if (name == "advice") advice();
  else reserved(name == "load" ? load : name == "store" ? store : add, atoi(words[2]));
}
