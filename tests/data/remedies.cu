// Each case gives two kernels: NAME_bad has a fault, and NAME_good differs only by the remedy that its finding names.
// They run as 2 blocks of 64 threads, on two buffers of 1,024 zeros. A case has its kind, a part of its message and a
// part of its remedy.
#include <cooperative_groups.h>
#include <cuda/ptx>
#include <cuda_pipeline.h>
namespace cg = cooperative_groups;
using namespace cuda::ptx;

#define KERNELS(attributes, name)                                                                          \
  template <bool fixed> __device__ __forceinline__ void name(int* a, int* b, int t, int block);            \
  extern "C" __global__ void attributes name##_bad(int* a, int* b) { name<false>(a, b, threadIdx.x, blockIdx.x); } \
  extern "C" __global__ void attributes name##_good(int* a, int* b) { name<true>(a, b, threadIdx.x, blockIdx.x); } \
  template <bool fixed> __device__ __forceinline__ void name(int* a, int* b, int t, int block)
#define CASE(name, kind, message, remedy) KERNELS(, name)
#define CLUSTER_CASE(name, kind, message, remedy) KERNELS(__cluster_dims__(2), name)

CASE(two_lanes, "race", "nothing orders", "__syncwarp") {
  __shared__ int s[64];
  s[t] = a[t] + t;
  if (fixed) __syncwarp();
  b[64 * block + t] = s[t ^ 1];
}

CASE(lanes_of_one_store, "race", "nothing orders", "only one lane") {
  if (!fixed || t % 32 == 0) b[2 * block + t / 32] = t;
}

CASE(zero_then_atomics, "race", "nothing orders", "__syncthreads") {
  __shared__ int total;
  if (t == 0) total = 0;
  if (fixed) __syncthreads();
  atomicAdd(&total, a[t] + t);
  __syncthreads();
  if (t == 0) b[block] = total;
}

CASE(zero_by_one_block, "race", "nothing orders", "a fence and a flag") {
  if (t) return;
  if (block == 0) *b = 0;
  if (fixed && block == 0) __threadfence(), atomicExch(a, 1);
  if (fixed && block == 1) {
    while (!atomicAdd(a, 0)) {}
    __threadfence();
  }
  atomicAdd(b, 1);
}

CASE(read_beside_atomics, "race", "nothing orders", "make both atomic") {
  if (t == 0 && block == 0) atomicAdd(a, 1);
  if (t == 0 && block == 1) *b = fixed ? atomicAdd(a, 0) : *a;
}

CASE(histogram_after_a_fence, "race", "nothing orders", "__syncthreads") {
  __shared__ int bins[8];
  if (t < 8) bins[t] = 0;
  __threadfence(), __syncthreads();
  atomicAdd(bins + (a[t] + t) % 8, 1);
  if (fixed) __syncthreads();
  if (t < 8) b[8 * block + t] = bins[t];
}

CASE(store_after_a_fence, "race", "nothing orders", "__syncthreads") {
  __shared__ int s[64];
  int value = a[t] + t;
  __threadfence_block();
  s[t] = value;
  if (fixed) __syncthreads();
  if (s[63 - t] > 5) b[64 * block + t] = 1;
}

CASE(stores_after_a_fence, "race", "nothing orders", "__syncthreads") {
  __shared__ int last;
  __threadfence_block();
  if (t == 0) last = 1;
  if (fixed) __syncthreads();
  if (t == 32) last = 2;
  __syncthreads();
  b[64 * block + t] = last;
}

CLUSTER_CASE(zero_after_a_cluster_barrier, "race", "nothing orders", "__syncthreads") {
  __shared__ int owner;
  cg::this_cluster().sync();
  if (t == 0) owner = 0;
  if (fixed) __syncthreads();
  if (t == 32 && !atomicCAS(&owner, 0, 1)) b[block] = 1;
}

CASE(shift_past_the_cache, "race", "nothing orders", "__syncthreads") {
  int* row = a + 128 * block;
  int value = __ldcg(row + t + 1);
  if (fixed) __syncthreads();
  __stcg(row + t, value + 1);
}

CASE(update_in_two_steps, "race", "nothing orders", "make the update one atomic") {
  if (t == 0 && fixed) atomicAdd(a, 1);
  if (t == 0 && !fixed) __stcg(a, __ldcg(a) + 1);
}

CASE(next_round_overtakes, "race", "nothing orders", "__syncthreads") {
  __shared__ int changed;
#pragma unroll 1
  for (int round = 0; round < 3; round++) {
    if (t == 0) changed = round;
    __syncthreads();
    b[64 * block + t] += changed;
    if (fixed) __syncthreads();
  }
}

CASE(fence_of_one_block, "race", "nothing orders", "reaches no other block") {
  if (t == 0 && block == 0) a[32] = 5, fixed ? __threadfence() : __threadfence_block(), atomicExch(a, 1);
  if (t == 0 && block == 1) {
    while (!atomicAdd(a, 0)) {}
    __threadfence();
    *b = a[32];
  }
}

CASE(lock_in_shared_memory, "race", "nothing orders", "`__threadfence_block()` before each write") {
  __shared__ int lock, total;
  if (t == 0) lock = total = 0;
  __syncthreads();
  if (t % 32 == 0) {
    while (atomicCAS(&lock, 0, 1)) {}
    if (fixed) __threadfence_block();
    total = 3 * total + t + 1;
    if (fixed) __threadfence_block();
    atomicExch(&lock, 0);
  }
  __syncthreads();
  b[64 * block + t] = total;
}

CASE(early_prefetch, "async-copy", "before any wait", "`__syncthreads()` before that operation") {
  __shared__ int tile[64];
  tile[t] = t;
  __syncthreads();
  b[64 * block + t] = tile[63 - t];
  if (fixed) __syncthreads();
  __pipeline_memcpy_async(tile + t, a + t, 4), __pipeline_commit();
  __syncthreads();
  __pipeline_wait_prior(0);
}

CASE(wait_only_for_the_source, "async-copy", "has read its source", "without `.read`") {
  __shared__ __align__(128) int tile[64];
  tile[t] = t, fence_proxy_async();
  __syncthreads();
  if (t == 0) {
    cp_async_bulk(space_global, space_shared, a + 64 * block, tile, 256), cp_async_bulk_commit_group();
    fixed ? cp_async_bulk_wait_group(n32_t<0>()) : cp_async_bulk_wait_group_read(n32_t<0>());
  }
  __syncthreads();
  b[64 * block + t] = a[64 * block + t];
}

CASE(flag_after_the_source_is_read, "async-copy", "has read its source", "without `.read`") {
  __shared__ __align__(128) int tile[64];
  tile[t] = t, fence_proxy_async();
  __syncthreads();
  if (t == 0 && block == 0) {
    cp_async_bulk(space_global, space_shared, b, tile, 256), cp_async_bulk_commit_group();
    fixed ? cp_async_bulk_wait_group(n32_t<0>()) : cp_async_bulk_wait_group_read(n32_t<0>());
    __threadfence(), atomicExch(a, 1);
  }
  if (t == 0 && block == 1) {
    while (!atomicAdd(a, 0)) {}
    __threadfence(), a[1] = b[3];
  }
}

CASE(two_stores_to_one_place, "async-copy", "has read its source", "without `.read`") {
  __shared__ __align__(128) int tile[64];
  for (int round = 0; round < 2; round++) {
    tile[t] = t + round, fence_proxy_async();
    __syncthreads();
    if (t == 0) {
      cp_async_bulk(space_global, space_shared, a + 64 * block, tile, 256), cp_async_bulk_commit_group();
      fixed ? cp_async_bulk_wait_group(n32_t<0>()) : cp_async_bulk_wait_group_read(n32_t<0>());
    }
    __syncthreads();
  }
}

CASE(no_acquire, "race", "no acquire", "__threadfence") {
  if (t == 0 && block == 0) a[32] = 5, __threadfence(), atomicExch(a, 1);
  if (t == 0 && block == 1) {
    while (!*(volatile int*)a) {}
    if (fixed) __threadfence();
    *b = a[32];
  }
}

CASE(unfenced_flag, "race", "no fence lies between that store and the flag", "before writing the flag") {
  volatile int* data = a + 32;
  if (block == 0) data[t] = t + 1;
  if (block == 0 && fixed) __threadfence();
  __syncthreads();
  if (t == 0 && block == 0) *(volatile int*)a = 1;
  if (t == 0 && block == 1) while (!*(volatile int*)a) {}
  __syncthreads();
  if (block == 1) b[t] = data[t];
}

CASE(unfenced_ticket, "race", "no fence lies between that store and the flag", "before writing the flag") {
  if (t) return;
  __stcg(a + 32 + block, block + 1);
  if (fixed) __threadfence();
  if (atomicAdd(a, 1) == 1) *b = __ldcg(a + 32) + __ldcg(a + 33);
}

CASE(narrow_scope, "race", "scope of one", "not `atomicAdd_block`") {
  fixed ? atomicAdd(a, t) : atomicAdd_block(a, t);
}

CASE(two_sizes, "race", "differ in size", "one size") {
  if (fixed || block) atomicAdd((unsigned long long*)a, t);
  else atomicAdd(a, t);
}

CASE(lost_update, "race", "can be lost", "use an atomic") {
  if (t == 0 && fixed) atomicAdd(a, 1);
  if (t == 0 && !fixed) *(volatile int*)a = *(volatile int*)a + 1;
}

CASE(unfenced_lock, "race", "lacks a fence", "after taking the lock") {
  if (t) return;
  while (atomicCAS(a, 0, 1)) {}
  if (fixed) __threadfence();
  *(volatile int*)b = block + 1;
  if (fixed) __threadfence();
  atomicExch(a, 0);
}

CASE(read_only_cache, "race", "coherent", "no `__ldg`") {
  a[64 * block + t] = t;
  __syncthreads();
  b[64 * block + t] = fixed ? a[64 * block + 63 - t] : __ldg(a + 64 * block + 63 - t);
}

CASE(source_overwritten, "async-copy", "before any wait", "wait for that operation") {
  __shared__ int taken[64];
  __pipeline_memcpy_async(taken + t, a + 64 * block + t, 4), __pipeline_commit();
  if (fixed) __pipeline_wait_prior(0);
  a[64 * block + t] = 0;
  __pipeline_wait_prior(0);
  b[64 * block + t] = taken[t];
}

CASE(load_over_store, "async-copy", "before any wait", "wait for that operation") {
  __shared__ __align__(128) int tile[64];
  __shared__ uint64_t full;
  if (t) return;
  mbarrier_init(&full, 1), fence_proxy_async();
  for (int i = 0; i < 2; i++) {
    if (fixed) cp_async_bulk_wait_group_read(n32_t<0>());
    mbarrier_arrive_expect_tx(sem_release, scope_cta, space_shared, &full, 256);
    cp_async_bulk(space_cluster, space_global, tile, a, 256, &full);
    while (!mbarrier_try_wait_parity(&full, i)) {}
    cp_async_bulk(space_global, space_shared, b + 128 * block + 64 * i, tile, 256), cp_async_bulk_commit_group();
  }
  cp_async_bulk_wait_group_read(n32_t<0>());
}

CASE(no_proxy_fence, "proxy-fence", "no proxy fence", "fence.proxy.async") {
  __shared__ __align__(128) int tile[64];
  tile[t] = t;
  if (fixed) fence_proxy_async(space_shared);
  __syncthreads();
  if (t) return;
  cp_async_bulk(space_global, space_shared, b + 64 * block, tile, 256), cp_async_bulk_commit_group();
  cp_async_bulk_wait_group_read(n32_t<0>());
}

CASE(exit_with_a_store, "async-copy", "may exit before", "before the block exits") {
  __shared__ __align__(128) int tile[64];
  tile[t] = t;
  fence_proxy_async(space_shared);
  __syncthreads();
  if (t) return;
  cp_async_bulk(space_global, space_shared, b + 64 * block, tile, 256), cp_async_bulk_commit_group();
  if (fixed) cp_async_bulk_wait_group_read(n32_t<0>());
}

CLUSTER_CASE(relaxed_arrival, "race", "nothing orders", "cluster.sync") {
  __shared__ int limit;
  if (t == 0) limit = 7;
  __syncthreads();
  if (fixed) cg::this_cluster().sync();
  else asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::: "memory");
  b[64 * block + t] = *cg::this_cluster().map_shared_rank(&limit, 0);
  cg::this_cluster().sync();
}

CLUSTER_CASE(peer_not_started, "race", "has started", "before the first use") {
  __shared__ int s[64];
  if (fixed) cg::this_cluster().sync();
  cg::this_cluster().map_shared_rank(s, block ^ 1)[t] = t;
  cg::this_cluster().sync();
  b[64 * block + t] = s[t];
}

CLUSTER_CASE(peer_has_exited, "race", "having exited", "after the last use") {
  __shared__ int limit;
  if (t == 0) limit = 7;
  cg::this_cluster().sync();
  b[64 * block + t] = *cg::this_cluster().map_shared_rank(&limit, 0);
  if (fixed) cg::this_cluster().sync();
}

CLUSTER_CASE(arrival_after_exit, "race", "having exited", "after the last use") {
  __shared__ uint64_t empty;
  if (t == 0) mbarrier_init(&empty, 1);
  cg::this_cluster().sync();
  uint64_t* peers = cg::this_cluster().map_shared_rank(&empty, block ^ 1);
  if (t == 0) mbarrier_arrive(sem_release, scope_cluster, space_cluster, peers);
  if (fixed) cg::this_cluster().sync();
}

// The second warp waits only for the second phase, whose parity a new mbarrier also accepts.
CASE(skipped_phase, "race", "in the wrong phase", "phases in turn") {
  __shared__ uint64_t full, seen;
  if (t == 0) mbarrier_init(&full, 1), mbarrier_init(&seen, 1);
  __syncthreads();
  if (t == 0) {
    mbarrier_arrive(&full);
    while (fixed && !mbarrier_try_wait_parity(&seen, 0)) {}
    mbarrier_arrive(&full);
  }
  if (t == 32) {
    while (!fixed && *(volatile int*)(a + block) == 0) {}
    while (fixed && !mbarrier_try_wait_parity(&full, 0)) {}
    if (fixed) mbarrier_arrive(&seen);
    while (!mbarrier_try_wait_parity(&full, 1)) {}
  }
  if (t == 0) *(volatile int*)(a + block) = 1;
}

// The warps arrive in turn here, but nothing makes them, so one could arrive twice in a phase.
CASE(arrival_without_a_wait, "race", "in the wrong phase", "phases in turn") {
  __shared__ uint64_t done;
  if (t == 0) mbarrier_init(&done, 2);
  __syncthreads();
  for (int round = 0; round < 2 && t % 32 == 0; round++) {
    mbarrier_arrive(&done);
    while (fixed && !mbarrier_try_wait_parity(&done, round)) {}
    atomicAdd(a + block, 1);
    while (atomicAdd(a + block, 0) < 2 * round + 2) {}
  }
}

CASE(overtaken_wait, "race", "missing its phase", "only once a thread that waits") {
  __shared__ uint64_t empty;
  if (t == 0) mbarrier_init(&empty, 1);
  __syncthreads();
  if (t == 0) {
    while (!mbarrier_try_wait_parity(&empty, 1)) {}
    atomicExch(a + block, 1);
  }
  if (fixed) __syncthreads();
  if (t == 32) {
    while (!atomicAdd(a + block, 0)) {}
    mbarrier_arrive(&empty);
    while (!mbarrier_try_wait_parity(&empty, 0)) {}
  }
}

// The second warp reads each tile and gives the stage back. It uses the value only after that.
KERNELS(, stage_given_back) {
  __shared__ __align__(128) int tile[32];
  __shared__ uint64_t full, empty;
  if (t == 0) mbarrier_init(&full, 1), mbarrier_init(&empty, 32), fence_proxy_async();
  __syncthreads();
#pragma unroll 1
  for (int i = 0; i < 3; i++) {
    if (t == 0) {
      while (i && !mbarrier_try_wait_parity(&empty, ~i & 1)) {}
      mbarrier_arrive_expect_tx(sem_release, scope_cta, space_shared, &full, 128);
      cp_async_bulk(space_cluster, space_global, tile, a + 32 * i, 128, &full);
    }
    if (t >= 32) {
      while (!mbarrier_try_wait_parity(&full, i & 1)) {}
      const int value = tile[t - 32];
      if (fixed) fence_proxy_async(space_shared);
      mbarrier_arrive(&empty);
      b[256 * block + 64 * i + t] = value;
    }
  }
}
