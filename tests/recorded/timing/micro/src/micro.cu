// Microbenchmarks. Each stresses one part of the machine, `n` times.
#include <cuda_fp16.h>
#define KERNEL(name) extern "C" __global__ void name(unsigned* data, int n)
#define LOOP _Pragma("unroll 1") for (int i = 0; i < n; i++)
#define TIMES(count) _Pragma("unroll") for (int k = 0; k < count; k++)
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)
#define KEEP(x) if ((x) == 123456789) data[0] = 1
// One chain of dependent steps gives a latency; eight chains in many warps give a rate.
#define CHAIN(name, type, start, step) \
  KERNEL(name) { type x = start; LOOP TIMES(8) { step; } KEEP(x); }
#define RATE(name, type, step) \
  KERNEL(name) { type v[8], y = n, sum = 0; TIMES(8) v[k] = threadIdx.x + k; \
    LOOP TIMES(32) { type& x = v[k % 8]; step; } TIMES(8) sum += v[k]; KEEP(sum); }
#define SHARED __shared__ unsigned tile[1024]; tile[threadIdx.x] = n >> 30; __syncthreads();

KERNEL(empty) {}
KERNEL(brief) { unsigned x = THREAD; TIMES(16) x = x * x + n; KEEP(x); }
KERNEL(store_once) { if (n) data[THREAD] = n; }
KERNEL(load_once) { if (n) KEEP(data[THREAD]); }
KERNEL(branch) { unsigned x = threadIdx.x; LOOP x = x * x + 1; KEEP(x); }
KERNEL(barrier) { LOOP TIMES(8) __syncthreads(); }
KERNEL(fence) { LOOP { data[THREAD] = i; __threadfence(); } }
KERNEL(diverge) {
  unsigned x = threadIdx.x;
  LOOP { _Pragma("unroll 1") for (int j = 0; j <= (threadIdx.x & 1); j++) x = x * x + 1; x ^= i; __syncwarp(); }
  KEEP(x);
}
CHAIN(mufu_chain, float, threadIdx.x, asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x)))
CHAIN(shuffle_chain, unsigned, threadIdx.x, x = __shfl_sync(~0u, x, x))
CHAIN(redux_chain, unsigned, threadIdx.x, x = __reduce_add_sync(~0u, x ^ threadIdx.x))
CHAIN(global_chain, unsigned, 0, x = __ldca(data + x))
CHAIN(l2_chain, unsigned, 0, x = __ldcg(data + x))
CHAIN(atomic_chain, unsigned, 0, x = atomicOr(data + x, n >> 30))
__constant__ unsigned table[8192];
CHAIN(constant_chain, unsigned, threadIdx.x, x = table[x])
KERNEL(constant_cold) { unsigned x = threadIdx.x; LOOP x = table[x + 64 * i]; KEEP(x); }
KERNEL(shared_chain) { SHARED unsigned x = 0; LOOP TIMES(8) x = tile[x]; KEEP(x); }
RATE(alu_rate, unsigned, x = __funnelshift_l(x, y, x))
RATE(fma_rate, float, x = x * y + 1)
RATE(multiply_rate, unsigned, x = x * x + 1)
RATE(wide_rate, unsigned long long, x += (unsigned long long)(unsigned)x * (unsigned)y)
RATE(double_rate, double, x = x * y + 1)
RATE(half_rate, unsigned, asm("fma.rn.f16x2 %0, %0, %1, %0;" : "+r"(x) : "r"(y)))
RATE(mufu_rate, float, asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x)))
RATE(shuffle_rate, unsigned, x = __shfl_sync(~0u, x, y))
KERNEL(matrix_rate) {
  float d[4][4] = {};
  LOOP TIMES(16) asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3},{%4,%4,%4,%4},{%4,%4},{%0,%1,%2,%3};"
    : "+f"(d[k % 4][0]), "+f"(d[k % 4][1]), "+f"(d[k % 4][2]), "+f"(d[k % 4][3]) : "r"(n));
  KEEP(d[0][0] + d[1][0] + d[2][0] + d[3][0]);
}
KERNEL(shared_rate) { SHARED unsigned x = 0; LOOP TIMES(16) x += ((volatile unsigned*)tile)[threadIdx.x % 32 + 32 * k]; KEEP(x); }
KERNEL(conflict_rate) { SHARED unsigned x = 0; LOOP TIMES(16) x += ((volatile unsigned*)tile)[threadIdx.x % 32 * 32 + k]; KEEP(x); }
KERNEL(shared_atomic_rate) { SHARED LOOP TIMES(8) atomicXor(tile + threadIdx.x % 4 + (i >> 20), threadIdx.x + i); KEEP(tile[0]); }
KERNEL(tag_rate) { unsigned x = 0; LOOP TIMES(8) x += __ldca(data + threadIdx.x % 32 * 33 + k * 1056 + (i >> 20)); KEEP(x); }
KERNEL(atomic_rate) { LOOP atomicAdd(data + threadIdx.x % 32, i); }
KERNEL(atomic_clash) { LOOP atomicAdd((float*)data + (threadIdx.x >> 20), i); }
// Each block goes round `WRAP` vectors of 16 bytes.
#define VECTOR(WRAP) ((uint4*)data + blockIdx.x * (WRAP) + (threadIdx.x + (4 * i + k) * 1024) % (WRAP))
KERNEL(l2_read) { unsigned x = 0; LOOP TIMES(4) { uint4 v = __ldcg(VECTOR(4096u) + (i >> 20)); x += v.x ^ v.y ^ v.z ^ v.w; } KEEP(x); }
KERNEL(l2_write) { LOOP TIMES(4) __stcg(VECTOR(4096u) + (i >> 20), make_uint4(i, i, i, i)); }
KERNEL(dram_read) { unsigned x = 0; LOOP TIMES(4) { uint4 v = __ldcg(VECTOR(4096u * n)); x += v.x ^ v.y ^ v.z ^ v.w; } KEEP(x); }
KERNEL(dram_write) { LOOP TIMES(4) __stcg(VECTOR(4096u * n), make_uint4(i, i, i, i)); }
// Code that runs once: straight on, and with jumps over 4 KB that never runs.
#define STRAIGHT(count) KERNEL(straight##count) { float x = threadIdx.x, y = n, z = 2, w = 3; \
  TIMES(count / 4) { x = x * x + 1; y = y * y + 1; z = z * z + x; w = w * w + y; } KEEP(x + y + z + w); }
STRAIGHT(64) STRAIGHT(128) STRAIGHT(256) STRAIGHT(512) STRAIGHT(1024) STRAIGHT(2048) STRAIGHT(4096)
#define JUMPS(count) KERNEL(jumps##count) { float x = threadIdx.x; \
  _Pragma("unroll") for (int j = 0; j < count; j++) { if (n >> j & 1) TIMES(256) x = x * x + j; x += 1; } KEEP(x); }
JUMPS(2) JUMPS(6) JUMPS(18)
