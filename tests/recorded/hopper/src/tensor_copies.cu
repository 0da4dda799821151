// Tensor copies, multicast, and what the blocks of a cluster can do to each other.
typedef unsigned u32;
typedef unsigned long long u64;
struct __align__(64) Map { u64 words[16]; };
#define MAP const __grid_constant__ Map
#define PTX(text, ...) asm volatile(text ::__VA_ARGS__ : "memory")
#define SPECIAL(name) [] { u32 v; asm("mov.u32 %0, %%" name ";" : "=r"(v)); return v; }()
#define CLUSTER_SYNC PTX("barrier.cluster.arrive; barrier.cluster.wait;")
__device__ u32 at(const void* p) { return __cvta_generic_to_shared(p); }
__device__ u32 in_block(const void* p, u32 rank) { u32 r; asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(r) : "r"(at(p)), "r"(rank)); return r; }
__device__ void init(u64* barrier, u32 n) { PTX("mbarrier.init.shared.b64 [%0], %1; fence.proxy.async;", "r"(at(barrier)), "r"(n)); }
__device__ void expect(u64* barrier, u32 bytes) { PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;", "r"(at(barrier)), "r"(bytes)); }
__device__ void wait(u64* barrier, u32 parity) {
  u32 done = 0;  // The tries are limited, so that a mistake can't hang a GPU.
#pragma unroll 1
  for (int i = 0; i < 2000 && !done; i++)
    asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}" : "=r"(done) : "r"(at(barrier)), "r"(parity) : "memory");
}
#define LOAD(rank, places) PTX("cp.async.bulk.tensor." rank ".shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {" places "}], [%2];", \
  "r"(at(s)), "l"(&map), "r"(at(&barrier)), "r"(c[0]), "r"(c[1]), "r"(c[2]), "r"(c[3]), "r"(c[4]))

// Each block loads the box at its own coordinates.
extern "C" __global__ void load_box(MAP map, const int* corners, u32* out, u32 rank, u32 bytes) {
  __shared__ __align__(1024) u32 s[1024];
  __shared__ u64 barrier;
  const int* c = corners + 5 * blockIdx.x;
  for (u32 i = threadIdx.x; i < 1024; i += 64) s[i] = 0x55555555;
  if (!threadIdx.x) init(&barrier, 1);
  PTX("fence.proxy.async;");
  __syncthreads();
  if (!threadIdx.x) {
    PTX("prefetch.tensormap [%0];", "l"(&map));
    expect(&barrier, bytes);
    if (rank == 1) LOAD("1d", "%3");
    if (rank == 2) LOAD("2d", "%3,%4");
    if (rank == 3) LOAD("3d", "%3,%4,%5");
    if (rank == 5) LOAD("5d", "%3,%4,%5,%6,%7");
  }
  wait(&barrier, 0);
  for (u32 i = threadIdx.x; i < 1024; i += 64) out[1024 * blockIdx.x + i] = s[i];
}
#define WRITE_BOX(name, text) extern "C" __global__ void name(MAP map, const int* corners, const u32* in) { \
  __shared__ __align__(1024) u32 s[1024]; \
  for (u32 i = threadIdx.x; i < 1024; i += 64) s[i] = in[i]; \
  PTX("fence.proxy.async;"); \
  __syncthreads(); \
  if (!threadIdx.x) PTX(text " [%0, {%2,%3}], [%1]; cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;", \
    "l"(&map), "r"(at(s)), "r"(corners[5 * blockIdx.x]), "r"(corners[5 * blockIdx.x + 1])); }
WRITE_BOX(store_box, "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group")
WRITE_BOX(add_box, "cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group")
WRITE_BOX(max_box, "cp.reduce.async.bulk.tensor.2d.global.shared::cta.max.bulk_group")

extern "C" __global__ void bulk_reductions(const u32* in, u32* out) {
  __shared__ __align__(128) u32 s[64];
  s[threadIdx.x] = in[threadIdx.x];
  PTX("fence.proxy.async;");
  __syncthreads();
  if (threadIdx.x) return;
  PTX("cp.async.bulk.prefetch.L2.global [%0], 256;", "l"(in));
#define REDUCE(i, how) PTX("cp.reduce.async.bulk.global.shared::cta.bulk_group." how " [%0], [%1], 256;", "l"(out + 64 * i), "r"(at(s)))
  REDUCE(0, "add.f32"); REDUCE(1, "add.f64"); REDUCE(2, "add.noftz.f16"); REDUCE(3, "add.noftz.bf16"); REDUCE(4, "min.s32");
  REDUCE(5, "max.u64"); REDUCE(6, "inc.u32"); REDUCE(7, "dec.u32"); REDUCE(8, "xor.b64"); REDUCE(9, "and.b32"); REDUCE(10, "max.f16");
  REDUCE(11, "add.u64"); REDUCE(12, "or.b32"); REDUCE(13, "min.bf16");
  PTX("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;");
}

extern "C" __global__ void __cluster_dims__(2, 2) cluster_places(u32* out) {
  out += 16 * (blockIdx.y * gridDim.x + blockIdx.x);
  u32 values[] = {SPECIAL("clusterid.x"), SPECIAL("clusterid.y"), SPECIAL("nclusterid.x"), SPECIAL("nclusterid.y"), SPECIAL("cluster_ctaid.x"),
                  SPECIAL("cluster_ctaid.y"), SPECIAL("cluster_nctaid.x"), SPECIAL("cluster_nctaid.y"), SPECIAL("cluster_ctarank"),
                  SPECIAL("cluster_nctarank"), SPECIAL("cluster_ctaid.z")};
  for (int i = 0; i < 11; i++) out[i] = values[i];
  u32 elected, lane;
  asm volatile("{.reg .pred p; elect.sync %1|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(elected), "=r"(lane));
  if (elected) out[11] = threadIdx.x, out[12] = lane;
}

// A multicast box, a copy to the next block, a store and a reduction that complete an mbarrier, and an arrival from afar.
extern "C" __global__ void __cluster_dims__(4) cluster_traffic(MAP map, const u32* in, u32* out) {
  __shared__ __align__(1024) u32 s[256], bulk[64], mine[64], theirs[64], stored[128], sum;
  __shared__ u64 barriers[3];
  const u32 t = threadIdx.x, rank = SPECIAL("cluster_ctarank"), next = (rank + 1) % 4;
  mine[t] = in[64 * blockIdx.x + t];
  if (!t) sum = 0, init(barriers, 1), init(barriers + 1, 1), init(barriers + 2, 64);
  PTX("fence.proxy.async; fence.mbarrier_init.release.cluster;");
  CLUSTER_SYNC;
  if (!t) {
    expect(barriers, 1024 + 256), expect(barriers + 1, 256 + 512 + 256);
    if (rank == 1)
      PTX("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1, {%3, %3}], [%2], %4;",
          "r"(at(s)), "l"(&map), "r"(at(barriers)), "r"(blockIdx.x / 4 * 8), "h"((unsigned short)15));
    if (rank == 2)
      PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], 256, [%2], %3;",
          "r"(at(bulk)), "l"(in), "r"(at(barriers)), "h"((unsigned short)15));
    PTX("cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%0], [%1], 256, [%2];",
        "r"(in_block(theirs, next)), "r"(at(mine)), "r"(in_block(barriers + 1, next)));
  }
  PTX("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.b32 [%0], {%1, %2}, [%3];",
      "r"(in_block(stored + 2 * t, next)), "r"(t), "r"(rank), "r"(in_block(barriers + 1, next)));
  PTX("red.async.relaxed.cluster.shared::cluster.mbarrier::complete_tx::bytes.add.u32 [%0], %1, [%2];",
      "r"(in_block(&sum, next)), "r"(t + rank), "r"(in_block(barriers + 1, next)));
  PTX("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%0];", "r"(in_block(barriers + 2, next)));
  for (int i = 0; i < 3; i++) wait(barriers + i, 0);
  u32 far;
  asm volatile("ld.shared::cluster.u32 %0, [%1];" : "=r"(far) : "r"(in_block(mine + t, rank ^ 2)));
  u32 values[] = {s[4 * t], s[4 * t + 3], bulk[t], theirs[t], stored[2 * t], stored[2 * t + 1], sum, far};
  for (int i = 0; i < 8; i++) out[512 * blockIdx.x + 64 * i + t] = values[i];
  CLUSTER_SYNC;
}

#if __CUDA_ARCH__ == 900
// C = A B^T in tiles of 64 x 16. One warpgroup loads through a ring of two stages, and the other multiplies.
extern "C" __global__ void __launch_bounds__(256, 2) specialised_product(MAP a, MAP b, float* c, u32 n, u32 k) {
  __shared__ __align__(1024) u32 tiles[2][2560];
  __shared__ u64 full[2], empty[2];
  if (!threadIdx.x) for (int i = 0; i < 2; i++) init(full + i, 1), init(empty + i, 128);
  __syncthreads();
  if (threadIdx.x >= 128) {
    PTX("setmaxnreg.dec.sync.aligned.u32 40;");
    for (u32 i = 0; threadIdx.x == 128 && i < k / 64; i++) {
      wait(empty + i % 2, i / 2 % 2 ^ 1), expect(full + i % 2, 10240);
#define TILE(map, offset, row) PTX("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], [%2];", \
      "r"(at(tiles[i % 2] + offset)), "l"(&map), "r"(at(full + i % 2)), "r"(64 * i), "r"(row))
      TILE(a, 0, 64 * blockIdx.y);
      TILE(b, 2048, 16 * blockIdx.x);
    }
    return;
  }
  PTX("setmaxnreg.inc.sync.aligned.u32 128;");
  float r[8] = {};
  for (u32 i = 0; i < k / 64; i++) {
    wait(full + i % 2, i / 2 % 2);
    PTX("wgmma.fence.sync.aligned;");
    for (u32 j = 0; j < 4; j++) {
      const u64 tile = 0x4000004000010000 | (at(tiles[i % 2]) + 32 * j) >> 4;
      asm volatile("wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 {%0,%1,%2,%3,%4,%5,%6,%7}, %8, %9, 1, 1, 1, 0, 0;"
        : "+f"(r[0]), "+f"(r[1]), "+f"(r[2]), "+f"(r[3]), "+f"(r[4]), "+f"(r[5]), "+f"(r[6]), "+f"(r[7]) : "l"(tile), "l"(tile + 512) : "memory");
    }
    PTX("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; mbarrier.arrive.shared.b64 _, [%0];", "r"(at(empty + i % 2)));
  }
  const u32 row = 64 * blockIdx.y + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4, column = 16 * blockIdx.x + threadIdx.x % 4 * 2;
  for (int i = 0; i < 8; i++) c[(row + (i & 2) * 4) * n + column + (i & 4) * 2 + (i & 1)] = r[i];
}
#endif
