// A launch of each kind that capturing must deal with. `record` saves them on a GPU.
#include <cassert>
#include <cooperative_groups.h>
#include <cstdio>
#include <cuda.h>
#include <vector>
namespace cg = cooperative_groups;

__global__ void saxpy(float* y, const float* x, float a, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}

struct Node { Node* next; int* values; };
__global__ void linked(Node* node) {
  for (int sum = 0; node; node = node->next) node->values[threadIdx.x] = sum += node->values[threadIdx.x];
}

__constant__ int weights[4];
__device__ int total, table[32], *chosen = &table[3];
__global__ void variables(int* alias, int** where) {
  *alias += 5;
  total += weights[2] * *chosen + table[7];
  *where = &total;
}

__global__ void float_sum(float* sum, const float* x) { atomicAdd(sum, x[blockIdx.x * blockDim.x + threadIdx.x]); }
__global__ void clocked(long long* out) { out[1] = clock64(); }
__global__ void pooled(float* out, const float* pinned) { out[threadIdx.x] = sinf(pinned[threadIdx.x]); }

__global__ void boxed(const __grid_constant__ CUtensorMap map, float* out) {
  __shared__ __align__(1024) float tile[8 * 32];
  __shared__ unsigned long long word;
  unsigned to = __cvta_generic_to_shared(tile), at = __cvta_generic_to_shared(&word);
  if (!threadIdx.x) {
    asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async; mbarrier.arrive.expect_tx.shared.b64 _, [%0], 1024;" :: "r"(at));
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {32, 60}], [%2];"
      :: "r"(to), "l"(&map), "r"(at) : "memory");
  }
  __syncthreads();
  asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra again; }" :: "r"(at) : "memory");
  out[threadIdx.x] = tile[threadIdx.x];
}

__global__ void clustered(float* y) {
  extern __shared__ float mine[];
  cg::cluster_group cluster = cg::this_cluster();
  mine[threadIdx.x] = y[blockIdx.x * 32 + threadIdx.x];
  cluster.sync();
  y[blockIdx.x * 32 + threadIdx.x] = cluster.map_shared_rank(mine, cluster.block_rank() ^ 1)[threadIdx.x];
  cluster.sync();
}

__global__ void together(float* y) {
  float other = y[(blockIdx.x + 1) % 4 * 32 + threadIdx.x];
  cg::this_grid().sync();
  y[blockIdx.x * 32 + threadIdx.x] = other;
}

__global__ void textured(cudaTextureObject_t texture, float* y) { y[threadIdx.x] = tex1Dfetch<float>(texture, threadIdx.x); }
__global__ void in_graph(float* y) { y[threadIdx.x] += 1; }
__global__ void asserts(int n) { assert(n == 1); }

template <class T> T* on_device(std::vector<T> values) {
  T* copy;
  cudaMalloc(&copy, values.size() * sizeof(T));
  cudaMemcpy(copy, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice);
  return copy;
}

int main() {
  std::vector<float> numbers(4096);
  for (int i = 0; i < 4096; i++) numbers[i] = 1.f / (1 + i * 37 % 101);
  float *x = on_device(numbers), *y = on_device(std::vector<float>(300, 1)), *sum = on_device<float>({0});
  saxpy<<<2, 256>>>(y, x, 3, 300);

  Node* list = nullptr;
  for (int i = 0; i < 3; i++) list = on_device<Node>({{list, on_device(std::vector<int>(32, i + 1))}});
  linked<<<1, 32>>>(list);

  int four[] = {2, 3, 5, 7}, *start;
  cudaMemcpyToSymbol(weights, four, sizeof four);
  cudaMemcpyToSymbol(table, four, sizeof four);
  cudaGetSymbolAddress((void**)&start, table);
  variables<<<1, 1>>>(start + 7, on_device<int*>({nullptr}));
  float_sum<<<64, 64>>>(sum, x);
  clocked<<<1, 1>>>(on_device<long long>({0, 0}));

  float *pool, *pinned;
  cudaStream_t stream;
  cudaStreamCreate(&stream);
  cudaMallocAsync(&pool, 128, stream);
  cudaMemsetAsync(pool, 0, 128, stream);
  cudaMallocHost(&pinned, 128);
  for (int i = 0; i < 32; i++) pinned[i] = i;
  pooled<<<1, 32, 0, stream>>>(pool, pinned);

  CUtensorMap map;
  cuuint64_t sizes[] = {64, 64}, strides[] = {256};
  cuuint32_t box[] = {32, 8}, steps[] = {1, 1};
  cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, x, sizes, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
    CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  boxed<<<1, 256>>>(map, y);

  cudaLaunchAttribute pairs = {cudaLaunchAttributeClusterDimension};
  pairs.val.clusterDim = {2, 1, 1};
  cudaLaunchConfig_t config = {4, 32, 128, 0, &pairs, 1};
  cudaLaunchKernelEx(&config, clustered, y);
  void* arguments[] = {&y};
  cudaLaunchCooperativeKernel((void*)together, 4, 32, arguments);

  cudaResourceDesc resource = {cudaResourceTypeLinear};
  resource.res.linear = {x, cudaCreateChannelDesc<float>(), 128};
  cudaTextureDesc sampler = {};
  cudaTextureObject_t texture;
  cudaCreateTextureObject(&texture, &resource, &sampler, nullptr);
  textured<<<1, 32>>>(texture, y + 200);

  cudaGraph_t graph;
  cudaGraphExec_t ready;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  in_graph<<<1, 32, 0, stream>>>(y);
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&ready, graph);
  cudaGraphLaunch(ready, stream);

  int result;
  cudaMemcpy(numbers.data(), y, 1200, cudaMemcpyDeviceToHost);
  cudaMemcpyFromSymbol(&result, total, sizeof result);
  double all = 0;
  for (int i = 0; i < 300; i++) all += numbers[i] * i;
  printf("%a %d %s\n", all, result, cudaGetErrorName(cudaGetLastError()));
  asserts<<<1, 1>>>(2);
  printf("%s\n", cudaGetErrorName(cudaDeviceSynchronize()));
}
