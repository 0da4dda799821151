// Kernels whose results depend on the order of threads, and kernels that use the GPU's own functions and heap.
#include <cstdio>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <vector>

constexpr int BLOCKS = 24, THREADS = 64, COUNT = BLOCKS * THREADS;

// A pause of its own for each warp, so that the GPU does not run them in the order of their numbers.
__device__ int thread() {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  __nanosleep((i / 32 * 2654435761u >> 20) * 16);
  return i;
}

__global__ void sums(float* sum, float* count, double* wide, __half2* halves, int* plain, const float* x) {
  int i = thread();
  atomicAdd(sum + i % 5, x[i] * (i % 5 ? 1000 : 1));
  atomicAdd(count, 1.f);
  atomicAdd(wide, x[i] / 3.);
  atomicAdd(halves + i % 97, __floats2half2_rn(x[i], -3 * x[i]));
  plain[i] = i;
}

__global__ void bulk_sum(float* sum, const float* x) {
  __shared__ __align__(16) float part[THREADS];
  part[threadIdx.x] = x[thread()];
  asm volatile("fence.proxy.async;" ::: "memory");
  __syncthreads();
  if (!threadIdx.x)
    asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], 256; cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
      :: "l"(sum), "r"((unsigned)__cvta_generic_to_shared(part)) : "memory");
}

__global__ void shared_sum(float* roots, const float* x) {
  __shared__ float bins[8];
  if (threadIdx.x < 8) bins[threadIdx.x] = 0;
  __syncthreads();
  atomicAdd(bins + threadIdx.x % 8, x[thread()]);
  __syncthreads();
  if (threadIdx.x < 8) roots[blockIdx.x * 8 + threadIdx.x] = sqrtf(bins[threadIdx.x]);
}

__global__ void compact(int* keys, float* values, int* count, const float* x) {
  int i = thread();
  if (i % 3) return;
  int slot = atomicAdd(count, 1);
  keys[slot] = i;
  values[slot] = x[i];
}

__global__ void buckets(int* slots, int* ranks, int* counts) {
  int i = thread(), bucket = i * 37 % 512, rank = atomicAdd(counts + bucket, 1);
  slots[bucket * 3 + rank] = i;
  ranks[i] = rank;
}

__global__ void offsets(int* starts, int* total) {
  int i = thread();
  starts[i] = atomicAdd(total, 1 + i * i % 7);
}

__global__ void pushed(int* next, int* head) {
  int i = thread();
  next[i] = atomicExch(head, i);
}

__global__ void hashed(int* table) {
  int key = 1 + thread() * 7919;
  for (unsigned slot = key * 2654435761u >> 7; atomicCAS(table + slot % 2048, 0, key);) slot++;
}

__global__ void last_writer(int* winners, int* locked, int* lock) {
  int i = thread();
  if (threadIdx.x % 32) return;
  winners[i / 32 % 4] = 10 * i + 5;
  while (atomicCAS(lock, 0, 1)) {}
  __threadfence();
  *(volatile int*)locked += 1;
  __threadfence();
  atomicExch(lock, 0);
}

__global__ void full_queue(int* queue, int* count) {
  int i = thread(), slot = atomicAdd(count + i % 2, 1);
  if (slot < 200) queue[i % 2 * 200 + slot] = 1000 + i;
}

__global__ void first_and_last(int* blocks, int* count) {
  thread();
  if (threadIdx.x) return;
  int ticket = atomicAdd(count, 1);
  if (!ticket) blocks[0] = blockIdx.x;
  if (ticket == gridDim.x - 1) blocks[1] = blockIdx.x;
}

__global__ void by_blocks(short* out, int* total) {
  __shared__ int count, start;
  int i = thread(), length = i % 3;
  if (!threadIdx.x) count = 0;
  __syncthreads();
  int place = atomicAdd(&count, length);
  __syncthreads();
  if (!threadIdx.x) start = atomicAdd(total, count);
  __syncthreads();
  for (int n = 0; n < length; n++) out[start + place + n] = 2 * i + n;
}

__global__ void swapped_sum(unsigned long long* sums, const float* x) {
  int i = thread();
  for (unsigned long long seen, old = 0; seen = old, true;)
    if ((old = atomicCAS(sums + i % 64, seen, __double_as_longlong(__longlong_as_double(seen) + x[i] / 3.))) == seen) break;
}

using Function = int (*)(int);
__device__ __noinline__ int twice(int n) { return 2 * n; }
__device__ __noinline__ int square(int n) { return n * n; }
__device__ Function functions[] = {twice, square};
__global__ void by_table(int* out) { out[threadIdx.x] = functions[threadIdx.x % 2](threadIdx.x); }
__global__ void store_function(Function* place, int which) { *place = which ? square : twice; }
__global__ void by_pointer(int* out, Function* place) { out[threadIdx.x] = (*place)(threadIdx.x); }

struct Base { __device__ virtual int of(int n) { return n; } };
struct Derived : Base { __device__ int of(int n) override { return n + 100; } };
__global__ void construct(Base* object) { new (object) Derived; }
__global__ void by_virtual(int* out, Base* object) { out[threadIdx.x] = object->of(threadIdx.x); }

__global__ void heap_within(int* out) {
  volatile int* mine = (int*)malloc(8);
  *mine = 3 * threadIdx.x;
  out[threadIdx.x] = *mine;
  free((void*)mine);
}
__global__ void heap_kept(int** place) { *(*place = (int*)malloc(8)) = 42; }
__global__ void heap_read(int* out, int** place) { *out = **place; }
__global__ void heap_freed(int** place) { free(*place); }

template <class T> T* zeros(int count) {
  T* memory;
  cudaMalloc(&memory, count * sizeof(T));
  cudaMemset(memory, 0, count * sizeof(T));
  return memory;
}

int main() {
  std::vector<float> numbers(8 * COUNT);
  for (int i = 0; i < 8 * COUNT; i++) numbers[i] = 1.f / (1 + i * 37 % 101);
  float* x = zeros<float>(8 * COUNT);
  cudaMemcpy(x, numbers.data(), 8 * COUNT * sizeof(float), cudaMemcpyHostToDevice);
  sums<<<BLOCKS, THREADS>>>(zeros<float>(6), zeros<float>(1), zeros<double>(1), zeros<__half2>(97), zeros<int>(COUNT), x);
  bulk_sum<<<BLOCKS, THREADS>>>(zeros<float>(THREADS), x);
  shared_sum<<<BLOCKS, 4 * THREADS>>>(zeros<float>(8 * BLOCKS), x);
  compact<<<BLOCKS, THREADS>>>(zeros<int>(COUNT), zeros<float>(COUNT), zeros<int>(1), x);
  buckets<<<BLOCKS, THREADS>>>(zeros<int>(COUNT), zeros<int>(COUNT), zeros<int>(512));
  offsets<<<BLOCKS, THREADS>>>(zeros<int>(COUNT), zeros<int>(1));
  pushed<<<BLOCKS, THREADS>>>(zeros<int>(COUNT), zeros<int>(1));
  hashed<<<BLOCKS, THREADS>>>(zeros<int>(2048));
  last_writer<<<BLOCKS, THREADS>>>(zeros<int>(4), zeros<int>(1), zeros<int>(1));
  full_queue<<<BLOCKS, THREADS>>>(zeros<int>(400), zeros<int>(2));
  first_and_last<<<8 * BLOCKS, THREADS>>>(zeros<int>(2), zeros<int>(1));
  by_blocks<<<BLOCKS, THREADS>>>(zeros<short>(COUNT), zeros<int>(1));
  swapped_sum<<<BLOCKS, THREADS>>>(zeros<unsigned long long>(64), x);

  by_table<<<1, 32>>>(zeros<int>(32));
  Function* function = zeros<Function>(1);
  store_function<<<1, 1>>>(function, 1);
  by_pointer<<<1, 32>>>(zeros<int>(32), function);
  Base* object = zeros<Base>(1);
  construct<<<1, 1>>>(object);
  by_virtual<<<1, 32>>>(zeros<int>(32), object);

  heap_within<<<1, 32>>>(zeros<int>(32));
  int** place = zeros<int*>(1);
  heap_kept<<<1, 1>>>(place);
  heap_read<<<1, 1>>>(zeros<int>(1), place);
  heap_freed<<<1, 1>>>(place);
  printf("%s\n", cudaGetErrorName(cudaDeviceSynchronize()));
}
