// Microbenchmarks of loops that wait, of clusters and of tensor maps.
#include <cooperative_groups.h>
#define KERNEL(name) extern "C" __global__ void name(unsigned* data, int n)
#define CLUSTER(name, size) extern "C" __global__ __cluster_dims__(size) void name(unsigned* data, int n)
#define LOOP _Pragma("unroll 1") for (int i = 0; i < n; i++)
#define TIMES(count) _Pragma("unroll") for (int k = 0; k < count; k++)
#define KEEP(x) if ((x) == 123456789) data[0] = 1
#define PTX(text, ...) asm volatile(text :: __VA_ARGS__ : "memory")
namespace cg = cooperative_groups;

// Each block waits for the one before it.
KERNEL(relay) {
  while (blockIdx.x && !atomicAdd(data + 32 * blockIdx.x, 0)) {}
  atomicExch(data + 32 * blockIdx.x + 32, 1);
}
__device__ unsigned peek(unsigned* at) {
  unsigned value;
  asm volatile("ld.relaxed.gpu.u32 %0, [%1];" : "=r"(value) : "l"(at) : "memory");
  return value;
}
KERNEL(load_relay) {
  while (blockIdx.x && !peek(data + 32 * blockIdx.x)) {}
  PTX("st.relaxed.gpu.u32 [%0], 1;", "l"(data + 32 * blockIdx.x + 32));
}
KERNEL(grid_sync) { LOOP cg::this_grid().sync(); }
KERNEL(lock) { LOOP { while (atomicCAS(data, 0, 1)) {} __threadfence(); atomicExch(data, 0); } }

CLUSTER(pair_sync, 2) { LOOP cg::this_cluster().sync(); }
CLUSTER(eight_sync, 8) { LOOP cg::this_cluster().sync(); }
CLUSTER(relaxed_sync, 2) { LOOP asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory"); }
CLUSTER(empty_pairs, 2) {}
CLUSTER(empty_eights, 8) {}
#define REMOTE __shared__ uint4 tile[2048]; cg::cluster_group cluster = cg::this_cluster(); \
  for (int i = threadIdx.x; i < 2048; i += blockDim.x) tile[i] = {}; \
  cluster.sync(); uint4* far = cluster.map_shared_rank(tile, cluster.block_rank() ^ 1); unsigned x = 0;
CLUSTER(remote_chain, 2) { REMOTE LOOP x = far[x].x; cluster.sync(); KEEP(x); }
CLUSTER(remote_rate, 2) { REMOTE LOOP TIMES(4) x += ((unsigned*)far)[threadIdx.x + k * 1024 + (i >> 20)]; cluster.sync(); KEEP(x); }
CLUSTER(remote_store, 2) { REMOTE LOOP TIMES(4) ((volatile unsigned*)far)[threadIdx.x + k * 1024] = x; cluster.sync(); }

// One thread fetches a box of so many bytes, and waits for it.
struct alignas(64) TensorMap { char bytes[128]; };
#define BOXES(name, bytes) extern "C" __global__ void name(const __grid_constant__ TensorMap map, int n) { \
  __shared__ __align__(1024) char tile[32768]; __shared__ unsigned long long word; \
  unsigned to = __cvta_generic_to_shared(tile), at = __cvta_generic_to_shared(&word); \
  PTX("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;", "r"(at)); \
  LOOP { PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;", "r"(at), "r"(bytes)); \
    PTX("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {0, 0}], [%2];", "r"(to), "l"(&map), "r"(at)); \
    PTX("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again; }", "r"(at), "r"(i & 1)); } }
BOXES(box_chain, 128) BOXES(box_rate, 32768) BOXES(box_narrow, 8192)
