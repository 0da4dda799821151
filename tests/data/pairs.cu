// More pairs in the manner of faults.cu, with the same launch. Never run these on a real GPU.
#include <cooperative_groups.h>
#include <cuda/atomic>
#include <cuda/barrier>
namespace cg = cooperative_groups;
typedef unsigned u32;
typedef unsigned long long u64;
#define FAULT(kind, name)                                                                          \
  template <bool bad> __device__ __forceinline__ void name(const u32* in, u32* out, u32 t, u32 id); \
  extern "C" __global__ void name##_bad(const u32* in, u32* out) { name<true>(in, out, threadIdx.x, blockIdx.x * 64 + threadIdx.x); }   \
  extern "C" __global__ void name##_good(const u32* in, u32* out) { name<false>(in, out, threadIdx.x, blockIdx.x * 64 + threadIdx.x); } \
  template <bool bad> __device__ __forceinline__ void name(const u32* in, u32* out, u32 t, u32 id)
#define PTX(text, ...) asm volatile(text ::__VA_ARGS__ : "memory")
#define SHARED(p) (u32)__cvta_generic_to_shared(p)
__constant__ u32 table[16] = {1, 2, 3};

FAULT("out-of-bounds", one_byte_past) { out[id] = ((const char*)in)[4 * id + 3 + bad]; }
FAULT("out-of-bounds", before_start) { out[id] = in[(int)id - bad]; }
FAULT("out-of-bounds", shared_past) { __shared__ u32 s[64]; s[t + bad] = t; __syncthreads(); out[id] = s[t + bad]; }
FAULT("out-of-bounds", shared_before) { __shared__ volatile u32 s[64]; s[(int)t - bad] = t; out[id] = s[(int)t - bad]; }
FAULT("out-of-bounds", constant_past) { out[id] = table[t % (16 + bad)]; }
FAULT("out-of-bounds", local_past) {
  u32 a[32];
  for (int i = 0; i < in[32]; i++) a[i] = in[i];
  out[id] = a[in[t] % 32 + in[bad]];
}
FAULT("misaligned", shared_odd) { __shared__ u32 s[80]; *(volatile u32*)((char*)s + 4 * t + (in[2] & bad * 2)) = t; }

FAULT("uninitialized", local_gap) {
  u32 a[32];
  for (int i = 0; i < in[32 - bad]; i++) a[i] = in[i];
  out[id] = a[in[t] % 32];
}
FAULT("uninitialized", into_a_branch) {
  __shared__ u32 s[64];
  if (!bad || t) s[t] = t;
  __syncthreads();
  for (u32 i = 0; i < s[63 - t] % 8; i++) atomicAdd(out, i);
}
FAULT("uninitialized", into_an_address) {
  __shared__ u32 s[64];
  if (!bad || t) s[t] = t;
  __syncthreads();
  out[id] = in[s[63 - t] % 64];
}
FAULT("uninitialized", read_but_unused) {
  __shared__ volatile u32 s[64];
  if (t < 40) s[t] = t;
  __syncthreads();
  u32 value = s[t];
  out[id] = t < 40 + bad ? value : 0;
}
FAULT("uninitialized", one_byte_of_four) {
  __shared__ volatile u32 s[64];
  ((volatile char*)s)[4 * t] = t;
  out[id] = s[t] & (bad ? 0x1ff : 0xff);
}
FAULT("uninitialized", counter_not_zeroed) {
  __shared__ u32 n;
  if (!bad && !t) n = 0;
  __syncthreads();
  atomicAdd(&n, t);
  __syncthreads();
  out[id] = n;
}
FAULT("uninitialized", left_by_another_block) {
  __shared__ u32 s[64];
  if (!bad || !blockIdx.x) s[t] = t;
  __syncthreads();
  out[id] = s[63 - t];
}

FAULT("race", lanes_without_syncwarp) {
  __shared__ volatile u32 s[64];
  s[t] = in[id];
  if (!bad) __syncwarp();
  out[id] = s[t ^ 1];
}
FAULT("race", half_warp_sync) {
  __shared__ volatile u32 s[64];
  s[t] = in[id];
  __syncwarp(0xffffu << (t & 16));
  out[id] = s[t ^ (bad ? 16 : 8)];
}
FAULT("race", syncwarp_in_branches) {
  __shared__ volatile u32 s[64];
  if (in[t] & 1) { s[t] = in[id]; if (!bad) __syncwarp(); }
  else { if (!bad) __syncwarp(); out[id] = s[t + 1]; }
}
FAULT("race", write_after_read) {
  __shared__ u32 s[64];
  u32 sum = 0;
  for (u32 i = 0; i < in[3]; i++) {
    s[t] = in[id] + i;
    __syncthreads();
    sum += s[63 - t];
    if (!bad) __syncthreads();
  }
  out[id] = sum;
}
FAULT("race", different_values) { out[0] = bad ? t : 7; }
FAULT("race", neighbouring_bytes) { ((char*)out)[bad ? id / 2 : id] = id; }
FAULT("race", across_blocks) { out[id] = id; __syncthreads(); out[id] += out[bad ? id ^ 64 : id]; }
FAULT("race", atomic_and_plain) {
  __shared__ u32 n;
  if (!t) n = 0;
  __syncthreads();
  atomicAdd(&n, t);
  if (!bad) __syncthreads();
  out[id] = n;
}
FAULT("race", named_barrier) {
  __shared__ u32 s[32];
  if (t < 32) { if (!bad) s[t] = t; PTX("bar.arrive 1, 64;"); if (bad) s[t] = t; }
  else { PTX("bar.sync 1, 64;"); if (*(volatile u32*)&s[t - 32] == 999) out[id] = 1; }
}
FAULT("race", last_block) {
  __shared__ bool last;
  out[id] = in[id | 1];
  __syncthreads();
  if (!t) { if (!bad) __threadfence(); last = atomicInc((u32*)in, 1) == 1; }
  __syncthreads();
  if (last) out[id] += out[id ^ 64];
}
FAULT("race", fence_of_the_wrong_scope) {
  if (t) return;
  if (!blockIdx.x) { out[1] = 5; bad ? __threadfence_block() : __threadfence(); atomicExch(out, 1); }
  else { while (!atomicAdd(out, 0)); __threadfence(); out[2] = out[1]; }
}
FAULT("race", written_after_the_flag) {
  cuda::atomic_ref<u32, cuda::thread_scope_device> flag(out[0]);
  if (t) return;
  if (!blockIdx.x) { if (!bad) out[1] = 5; flag.store(1, cuda::memory_order_release); if (bad) out[1] = 5; }
  else { while (!flag.load(cuda::memory_order_acquire)); out[2] = out[1]; }
}
FAULT("race", global_lock) {
  while (atomicCAS(out, 0, 1));
  __threadfence();
  if (!bad) out[1] += id;
  __threadfence();
  atomicExch(out, 0);
  if (bad) out[1] += id;
}
FAULT("race", shared_lock) {
  __shared__ u32 lock, sum;
  if (!t) lock = sum = 0;
  __syncthreads();
  if (!bad || t) while (atomicCAS(&lock, 0, 1));
  __threadfence_block();
  sum += t + 1;
  __threadfence_block();
  if (!bad || t) atomicExch(&lock, 0);
  __syncthreads();
  out[id] = sum;
}
FAULT("race", shared_flag) {
  __shared__ volatile u32 flag, data;
  if (!t) flag = data = 0;
  __syncthreads();
  if (t == 32) { data = 5; if (!bad) __threadfence_block(); flag = 1; }
  if (!t) { while (!flag); out[id] = data; }
}
FAULT("race", swap_loop) {
  u32 old = *out, seen;
  if (bad) *out = max(old, id);
  else do seen = old, old = atomicCAS(out, seen, seen * 3 + id); while (old != seen);
}
FAULT("race", shared_float_sum) {
  __shared__ double sum;
  if (!t) sum = 0;
  __syncthreads();
  if (bad) sum += t; else atomicAdd(&sum, t);
  __syncthreads();
  out[id] = sum;
}
FAULT("race", split_barrier) {
  __shared__ u32 s[64];
  __shared__ u64 room;
  auto& barrier = *(cuda::barrier<cuda::thread_scope_block>*)&room;
  if (!t) init(&barrier, 64);
  __syncthreads();
  s[t] = 0;
  __syncthreads();
  if (!bad) s[t] = t;
  auto token = barrier.arrive();
  if (bad) s[t] = t;
  barrier.wait(cuda::std::move(token));
  out[id] = s[63 - t];
}
FAULT("race", copy_of_another_warp) {
  __shared__ u32 s[64];
  s[t] = 0;
  __syncthreads();
  PTX("cp.async.ca.shared.global [%0], [%1], 4; cp.async.wait_all;", "r"(SHARED(s + t)), "l"(in + t));
  if (!bad) __syncthreads();
  out[id] = s[63 - t];
}

FAULT("async-copy", never_committed) {
  __shared__ u32 s[64];
  PTX("cp.async.ca.shared.global [%0], [%1], 4;", "r"(SHARED(s + t)), "l"(in + t));
  if (!bad) PTX("cp.async.commit_group;");
  PTX("cp.async.wait_group 0;");
  out[id] = s[t];
}
FAULT("async-copy", barrier_before_wait) {
  __shared__ u32 s[64];
  PTX("cp.async.ca.shared.global [%0], [%1], 4; cp.async.commit_group;", "r"(SHARED(s + t)), "l"(in + t));
  if (bad) __syncthreads();
  PTX("cp.async.wait_group 0;");
  if (!bad) __syncthreads();
  out[id] = s[63 - t];
}
FAULT("async-copy", overwritten_in_flight) {
  __shared__ volatile u32 s[64];
  PTX("cp.async.ca.shared.global [%0], [%1], 4;", "r"(SHARED((u32*)s + t)), "l"(in + t));
  if (!bad) PTX("cp.async.wait_all;");
  s[t] = 999;
}

FAULT("barrier", in_one_branch) { if (!bad || t < 32) __syncthreads(); out[id] = t; }
FAULT("barrier", uneven_loop) { for (u32 i = bad ? t : 0; i < in[100]; i += 64) __syncthreads(); out[id] = t; }
FAULT("barrier", early_return) {
  if (t >= in[40] && !bad) return;
  if (t < in[40]) __syncthreads();
  out[id] = t;
}

FAULT("sync-mask", shuffle_outside) { if (t % 32 < 16) out[id] = __shfl_sync(0xffff, in[id], bad ? 20 : 10); }
FAULT("sync-mask", reduction_too_wide) {
  if (t % 32 >= 16) return;
  u32 v = in[id];
  for (int d = bad ? 16 : 8; d; d /= 2) v += __shfl_down_sync(0xffff, v, d);
  if (t % 32 == 0) out[id] = v;
}
FAULT("sync-mask", syncwarp_without_itself) { __syncwarp(bad ? in[15] : ~in[0]); out[id] = t; }

FAULT("deadlock", flag_never_raised) { if (!bad && id == 127) atomicExch(out, 1); while (!*(volatile u32*)out); }
FAULT("deadlock", different_barriers) { if (t < 32) PTX("bar.sync 1, 64;"); else PTX("bar.sync %0, 64;", "n"(1 + bad)); }
