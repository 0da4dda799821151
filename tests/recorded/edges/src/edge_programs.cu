// flags: --device-int128 -default-device
// What everyday C++ and CUDA's libraries compile to.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cub/block/block_radix_sort.cuh>
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/pipeline>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
namespace cg = cooperative_groups;
typedef unsigned u32;
typedef unsigned long long u64;
#define BEGIN const u32 t = threadIdx.x; u32 v = in[t]
#define KERNEL(name) extern "C" __global__ void name(const u32* in, u32* out)
#define PTX(text, ...) asm volatile(text ::__VA_ARGS__ : "memory")
__device__ u32 at(const void* p) { return __cvta_generic_to_shared(p); }

struct Shape { __device__ virtual u32 area(u32) const = 0; };
struct Square : Shape { __device__ u32 area(u32 x) const override { return x * x; } };
struct Strip : Shape { u32 width; __device__ Strip(u32 w) : width(w) {} __device__ u32 area(u32 x) const override { return x * width; } };
__device__ __noinline__ u32 measure(const Shape* shape, u32 x) { return shape->area(x); }
KERNEL(virtual_calls) { BEGIN; Square a; Strip b(t); out[t] = measure(v & 1 ? (Shape*)&a : &b, v); }

KERNEL(heap) {
  BEGIN;
  const u32 n = v % 9 + 1;
  u32* p = new u32[n];
  for (u32 i = 0; i < n; i++) p[i] = in[(t + i) % 96];
  __syncthreads();
  out[t] = p[v / 16 % n] + ((u64)p & 15);
  delete[] p;
}
__device__ __noinline__ u32 odd(u32 n, u32 v);
__device__ __noinline__ u32 even(u32 n, u32 v) { return n ? odd(n - 1, v * 3) + n : v; }
__device__ __noinline__ u32 odd(u32 n, u32 v) { if (v & 16) while (v % 7) v /= 2; return n ? even(n - 1, v + 1) ^ v : ~v; }
KERNEL(mutual_recursion) { BEGIN; out[t] = even(v % 12, v) + __shfl_xor_sync(~0u, v, 3); }

KERNEL(indexed_branch) {
  BEGIN;
  asm volatile("{targets: .branchtargets zero, one, two; brx.idx %1, targets;"
               "zero: add.u32 %0, %0, 7; bra done; one: mul.lo.u32 %0, %0, 9; two: brev.b32 %0, %0; done:}" : "+r"(v) : "r"(v % 3));
  out[t] = v;
}
KERNEL(wide_integers) {
  BEGIN;
  const u64 a = (u64)v << 32 | in[95 - t], b = (u64)in[t / 2] * in[t / 3], c = ~0ull - in[7];
  const unsigned __int128 x = (unsigned __int128)a * c + b, y = x / (b | 1), z = (__int128)x >> (v & 127);
  const u64 sum = (a + b + c) ^ (a - b - c) ^ (u64)y ^ (u64)(y >> 64) ^ (u64)z ^ (u64)(z >> 64) ^ (b - (a << 5));
  out[t] = sum, out[96 + t] = sum >> 32, out[192 + t] = (x < z) + 2 * ((long long)a < -(long long)b) + (float)(long long)a / 1e12f;
}
KERNEL(local_bytes) {
  BEGIN;
  unsigned char bytes[37]; short halves[11]; double reals[5];
  for (int i = 0; i < 37; i++) bytes[i] = v >> i % 25, halves[i % 11] = v * i, reals[i % 5] = i + v;
  for (u32 i = 0; i < v % 8; i++) bytes[in[i] * t % 37] += halves[(i + t) % 11], reals[(t + i) % 5] *= 0.75;
  out[t] = bytes[v % 37] + halves[v % 11] + (u32)reals[v % 5];
}
#if __CUDA_ARCH__ >= 800
KERNEL(half_library) {
  BEGIN;
  const __half2 a = __floats2half2_rn(v % 2000 * 0.01f - 9, v % 77 * 0.3f), b = __lowhigh2highlow(a);
  const __half2 r = __hfma2(__habs2(a), h2floor(b), __hneg2(__hmax2(a, b)));
  const __nv_bfloat16 c = __float2bfloat16(__low2float(a)), d = __hfma(c, c, __int2bfloat16_rn(t));
  out[t] = *(u32*)&r, out[96 + t] = __half2int_rd(__high2half(r)) + __hbgt2(a, b), out[192 + t] = __bfloat16_as_ushort(d);
}
#endif
KERNEL(narrow_atomics) {
  __shared__ __half sums[2];
  BEGIN;
  if (t < 2) sums[t] = 0;
  __syncthreads();
  atomicAdd(sums + (t & 1), __int2half_rn(v % 8));
  out[96 + t] = atomicCAS((unsigned short*)out + t, t & 2 ? 0xa5a5 : 1, v);
  __syncthreads();
  out[192 + t] = __half_as_ushort(sums[t & 1]);
}
KERNEL(pixels) {
  BEGIN;
  const float x = (int)v * 1e-7f, y = v % 1000 * 0.37f - 50;
  ((uchar4*)out)[t] = {(unsigned char)fminf(fmaxf(x, 0), 255), (unsigned char)fminf(fmaxf(y, 0), 255), (unsigned char)(__saturatef(y) * 255), 9};
  out[96 + t] = __float2int_rn(x) + (signed char)max(-128, min(127, (int)y)), out[192 + t] = __float_as_uint(fmodf(x, 3.5f) + roundf(y));
}
KERNEL(radix_sort) {
  typedef cub::BlockRadixSort<u32, 96, 3> Sort;
  __shared__ Sort::TempStorage storage;
  BEGIN;
  u32 keys[3] = {v, v * 77, ~v};
  Sort(storage).Sort(keys);
  for (int i = 0; i < 3; i++) out[3 * t + i] = keys[i];
}
KERNEL(divergent_tiles) {
  BEGIN;
  auto tile = cg::tiled_partition<8>(cg::this_thread_block());
  for (u32 i = in[t / 8] % 4; i; i--) v = cg::inclusive_scan(tile, v) + cg::reduce(tile, v, cg::less<u32>()) + tile.ballot(v & 1);
  if (t / 8 & 1) tile.sync(), v += tile.any(v & 4) + tile.match_any(v & 1);
  out[t] = v + __shfl_sync(~0u, v, 31);
}
KERNEL(syncwarp_in_branches) {
  __shared__ volatile u32 s[96];
  BEGIN;
  if (v & 1) { s[t] = v * 3; __syncwarp(); v = s[t ^ 1] + in[3]; }
  else { s[t] = v + in[t / 2]; __syncwarp(); v = s[t ^ 2] * 5; }
  out[t] = v;
  if (v & 2) out[96 + t] = __ballot_sync(~0u, v & 4) + in[4];
  else out[192 + t] = __ballot_sync(~0u, v & 8);
}
KERNEL(barrier_in_branches) {
  __shared__ volatile u32 s[96];
  BEGIN;
  if (v & 1) { s[t] = v * 3; PTX("barrier.sync 0;"); v = s[95 - t] + in[3]; }
  else { s[t] = v + in[t / 2]; PTX("barrier.sync 0;"); v = s[t ^ 1] * 5; }
  out[t] = v;
}
KERNEL(exit_then_barrier) {
  __shared__ u32 s[96];
  BEGIN;
  s[t] = v;
  if (v % 3 == 0) return;
  __syncthreads();
  out[t] = s[t] + __syncthreads_and(v);
}
// Each block waits for the one after it, so all must be running.
KERNEL(block_relay) {
  if (threadIdx.x) return;
  cuda::atomic_ref<u32, cuda::thread_scope_device> mine(out[blockIdx.x]), next(out[blockIdx.x + 1]);
  u32 value = 1;
  if (blockIdx.x + 1 < gridDim.x) for (int patience = 1 << 22; patience && (value = next.load(cuda::memory_order_acquire)) == 0xa5a5a5a5; patience--) {}
  mine.store(value * 3 + in[blockIdx.x] % 100, cuda::memory_order_release);
}
KERNEL(library_barrier) {
  __shared__ __align__(8) char space[sizeof(cuda::barrier<cuda::thread_scope_block>)];
  __shared__ u32 s[96];
  auto& barrier = *(cuda::barrier<cuda::thread_scope_block>*)space;
  BEGIN;
  if (t == 0) init(&barrier, 96);
  __syncthreads();
  for (u32 round = 0; round < 4; round++) {
    s[t] = v;
    if (round == 2 && t >= 64) { barrier.arrive_and_drop(); break; }
    barrier.arrive_and_wait();
    v = v * 3 + s[(t + 33) % 64];
    barrier.wait(barrier.arrive());
  }
  out[t] = v;
}
KERNEL(pipeline) {
  __shared__ u32 s[2][96];
  BEGIN;
  auto pipe = cuda::make_pipeline();
  for (u32 i = 0; i < 6; i++) {
    pipe.producer_acquire();
    cuda::memcpy_async(&s[i % 2][t], in + (t + 7 * i) % 96, sizeof(u32), pipe);
    pipe.producer_commit();
    if (i) pipe.consumer_wait(), v = v * 5 + s[(i - 1) % 2][t], pipe.consumer_release();
  }
  pipe.consumer_wait();
  out[t] = v;
}
struct Table { u32 words[5]; };
__device__ __noinline__ u32 pick(const u32* words, u32 i) { return words[i % 5] + 2 * __isConstant(words); }
__constant__ u32 primes[5] = {2, 3, 5, 7, 11};
extern "C" __global__ void constant_pointers(const u32* in, u32* out, const __grid_constant__ Table table) {
  BEGIN;
  out[t] = pick(table.words, v), out[96 + t] = pick(primes, v), out[192 + t] = table.words[v % 5];
}
// A lane that is switched off is no valid source. The result is undefined in PTX, but it is recorded.
KERNEL(shuffle_from_inactive) {
  BEGIN;
  if (t & 1) out[t] = __shfl_xor_sync(0xaaaaaaaa, v, 1);
}
#if __CUDA_ARCH__ >= 800
KERNEL(mbarrier_counts) {
  __shared__ u64 barrier;
  if (threadIdx.x) return;
  u32 pending, over[3];
  PTX("mbarrier.init.shared.b64 [%0], 9;", "r"(at(&barrier)));
  asm volatile("{.reg .b64 s, t; .reg .pred p; mbarrier.arrive.noComplete.shared.b64 s, [%4], 3;"
               "mbarrier.arrive_drop.noComplete.shared.b64 t, [%4], 4; mbarrier.pending_count.b64 %0, t;"
               "mbarrier.arrive.shared.b64 t, [%4]; mbarrier.test_wait.shared.b64 p, [%4], s; selp.u32 %1, 1, 0, p;"
               "mbarrier.arrive_drop.shared.b64 t, [%4]; mbarrier.test_wait.shared.b64 p, [%4], t; selp.u32 %2, 1, 0, p;"
               "mbarrier.arrive.noComplete.shared.b64 s, [%4], 1; mbarrier.pending_count.b64 %3, s; mbarrier.inval.shared.b64 [%4];}"
               : "=r"(pending), "=r"(over[0]), "=r"(over[1]), "=r"(over[2]) : "r"(at(&barrier)) : "memory");
  out[0] = pending, out[1] = over[0], out[2] = over[1], out[3] = over[2];
}
#endif
#if __CUDA_ARCH__ >= 900
KERNEL(mbarrier_transactions) {
  __shared__ u64 barrier;
  if (threadIdx.x) return;
#define STEP(text) { u32 over; asm volatile("{.reg .b64 s; .reg .pred p;" text "; mbarrier.test_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p;}" \
  : "=r"(over) : "r"(at(&barrier)) : "memory"); *out++ = over; }
  STEP("mbarrier.init.shared.b64 [%1], 4") STEP("mbarrier.expect_tx.shared.b64 [%1], 100") STEP("mbarrier.arrive.shared.b64 s, [%1], 3")
  STEP("mbarrier.arrive.expect_tx.shared.b64 s, [%1], 28") STEP("mbarrier.complete_tx.shared.b64 [%1], 64")
  STEP("mbarrier.complete_tx.shared.b64 [%1], 64") STEP("mbarrier.arrive.shared.b64 s, [%1], 4")
}
#endif
