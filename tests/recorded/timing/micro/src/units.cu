// Microbenchmarks of scattered accesses, atomics by type, mbarriers, bulk copies and warpgroup products.
#define KERNEL(name) extern "C" __global__ void name(unsigned* data, int n)
#define LOOP _Pragma("unroll 1") for (int i = 0; i < n; i++)
#define TIMES(count) _Pragma("unroll") for (int k = 0; k < count; k++)
#define KEEP(x) if ((x) == 123456789) data[0] = 1
#define PTX(text, ...) asm volatile(text :: __VA_ARGS__ : "memory")

// Every lane has a line of its own, and all use one bank of L1.
KERNEL(l1_conflict) { unsigned x = 0; LOOP TIMES(8) x += __ldca(data + threadIdx.x % 32 * 32 + k * 1024 + (i >> 20)); KEEP(x); }
// Every lane has a line of its own and a bank of its own. Each block goes round `LINES` lines.
#define WORD(LINES) (data + (blockIdx.x * (LINES) + (threadIdx.x + (4 * i + k) * 1024) % (LINES)) * 32 + threadIdx.x % 32)
KERNEL(scattered_read) { unsigned x = 0; LOOP TIMES(4) x += __ldcg(WORD(1024u) + (i + k >> 20)); KEEP(x); }
KERNEL(scattered_write) { LOOP TIMES(4) __stcg(WORD(1024u) + (i + k >> 20), i); }
KERNEL(scattered_dram) { unsigned x = 0; LOOP TIMES(4) x += __ldcg(WORD(4096u * n)); KEEP(x); }

// Some blocks read the same 64 KB at the same time.
#define COMMON(name, piece) KERNEL(name) { unsigned x = 0; LOOP TIMES(4) { \
  uint4 v = __ldcg((uint4*)data + (piece) * 4096 + threadIdx.x + k * 1024 + (i >> 20)); x += v.x ^ v.y ^ v.z ^ v.w; } KEEP(x); }
COMMON(common_all, 0) COMMON(common_apart, blockIdx.x % 16) COMMON(common_near, blockIdx.x / 8) COMMON(common_pairs, blockIdx.x / 2)
// The first half of the data is copied to the second.
KERNEL(dram_copy) { uint4* at = (uint4*)data + blockIdx.x * 256 + threadIdx.x; at[gridDim.x * 256] = *at; }

KERNEL(copy_rate) {
  __shared__ uint4 tile[2048];
  LOOP {
    TIMES(4) PTX("cp.async.cg.shared.global [%0], [%1], 16;",
      "r"((unsigned)__cvta_generic_to_shared(tile + threadIdx.x + k * 512)), "l"((uint4*)data + threadIdx.x + k * 512));
    asm volatile("cp.async.commit_group; cp.async.wait_group 2;" ::: "memory");
  }
  asm volatile("cp.async.wait_all;" ::: "memory");
}
KERNEL(barrier_rate) { LOOP TIMES(8) __syncthreads(); }
KERNEL(skipped_rate) {
  __shared__ unsigned tile[32];
  LOOP TIMES(16) PTX("{ .reg .pred p; setp.gt.u32 p, %1, 5000; @p st.volatile.shared.u32 [%0], %1; }",
    "r"((unsigned)__cvta_generic_to_shared(tile + k)), "r"(threadIdx.x + n * (k + 1)));
}

KERNEL(integer_clash) { LOOP atomicAdd(data + (threadIdx.x >> 20), i); }
KERNEL(integer_single) { if (threadIdx.x % 32 == 0) LOOP atomicAdd(data + (threadIdx.x >> 20), i); }
KERNEL(float_single) { if (threadIdx.x % 32 == 0) LOOP atomicAdd((float*)data + (threadIdx.x >> 20), i); }

#define MBARRIER __shared__ __align__(1024) char tile[40960]; __shared__ unsigned long long word; \
  unsigned to = __cvta_generic_to_shared(tile), at = __cvta_generic_to_shared(&word); \
  PTX("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;", "r"(at));
#define WAIT PTX("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again; }", "r"(at), "r"(i & 1));
#define EXPECT(bytes) PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;", "r"(at), "r"(bytes));
#define FETCH(from, bytes) PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];", \
  "r"(to), "l"(from), "r"(bytes), "r"(at));
KERNEL(mbarrier_chain) { MBARRIER LOOP { PTX("mbarrier.arrive.shared.b64 _, [%0];", "r"(at)); WAIT } }
KERNEL(bulk_chain) { MBARRIER LOOP { EXPECT(128) FETCH(data, 128) WAIT } }
KERNEL(bulk_rate) { MBARRIER LOOP { EXPECT(32768) FETCH(data, 32768) WAIT } }
KERNEL(bulk_dram) { MBARRIER LOOP { EXPECT(32768) FETCH(data + (blockIdx.x * n + i) * 8192, 32768) WAIT } }
KERNEL(bulk_store) {
  MBARRIER
  LOOP PTX("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 32768; cp.async.bulk.commit_group;", "l"(data), "r"(to));
  asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
}

// A product of 64 x 64 x 16 with both factors in shared memory, swizzled by 128 bytes.
#define EIGHT(d, i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), "+f"(d[i + 4]), "+f"(d[i + 5]), "+f"(d[i + 6]), "+f"(d[i + 7])
#define PRODUCT asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15," \
  "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31}, %32, %33, 1, 1, 1, 0, 0;" \
  : EIGHT(d, 0), EIGHT(d, 8), EIGHT(d, 16), EIGHT(d, 24) : "l"(a), "l"(a + 512));
// With 128 columns, shared memory is not the limit.
#define WIDE asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15," \
  "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38,%39," \
  "%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63}, %64, %64, 1, 1, 1, 0, 0;" \
  : EIGHT(d, 0), EIGHT(d, 8), EIGHT(d, 16), EIGHT(d, 24), EIGHT(d, 32), EIGHT(d, 40), EIGHT(d, 48), EIGHT(d, 56) : "l"(a));
// Between starting the products and waiting for them, the warp does `steps` times 16 dependent multiplications.
#define PRODUCTS(name, product, count, steps) KERNEL(name) { \
  __shared__ __align__(1024) unsigned tile[4096]; float d[64] = {}; unsigned x = threadIdx.x; \
  for (int i = threadIdx.x; i < 4096; i += blockDim.x) tile[i] = 0; \
  asm volatile("fence.proxy.async;" ::: "memory"); __syncthreads(); \
  unsigned long long a = __cvta_generic_to_shared(tile) >> 4 | 1ull << 16 | 64ull << 32 | 1ull << 62; \
  LOOP { asm volatile("wgmma.fence.sync.aligned;"); TIMES(count) product asm volatile("wgmma.commit_group.sync.aligned;"); \
    _Pragma("unroll 1") for (int j = n >> 20; steps && j < steps; j++) TIMES(16) x = x * x + n; \
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory"); } \
  KEEP(d[0] + x); }
PRODUCTS(warpgroup_chain, PRODUCT, 1, 0) PRODUCTS(warpgroup_narrow, PRODUCT, 16, 0)
PRODUCTS(warpgroup_rate, WIDE, 16, 0) PRODUCTS(warpgroup_idle, , 0, 16) PRODUCTS(warpgroup_overlap, WIDE, 16, 16)
