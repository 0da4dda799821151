// Pairs of tests from the chapter on the memory model in the PTX manual. In each, the good one is allowed to count on
// its result, and the bad one is not. They run as two blocks of 64 threads, on zeroed memory.
typedef unsigned u32;
typedef unsigned long long u64;

#define LITMUS(kind, name)                                                                           \
  template <bool bad> __device__ void name(u32* data, u32* flag, u32* out, u32 t, bool first);         \
  extern "C" __global__ void name##_bad(u32* data, u32* flag, u32* out) {                              \
    name<true>(data, flag, out, threadIdx.x, !blockIdx.x);                                             \
  }                                                                                                    \
  extern "C" __global__ void name##_good(u32* data, u32* flag, u32* out) {                             \
    name<false>(data, flag, out, threadIdx.x, !blockIdx.x);                                            \
  }                                                                                                    \
  template <bool bad> __device__ void name(u32* data, u32* flag, u32* out, u32 t, bool first)
#define ST(how, p, v) asm volatile("st." how ".u32 [%0], %1;" ::"l"(p), "r"(v) : "memory")
#define LD(how, p) ({ u32 v; asm volatile("ld." how ".u32 %0, [%1];" : "=r"(v) : "l"(p) : "memory"); v; })
#define FENCE(how) asm volatile("fence." how ";" ::: "memory")

// Message passing: each half of a release and acquire pattern, and their scopes.
LITMUS("race", no_release) {
  if (t) return;
  if (first) { *data = 1; if (bad) ST("relaxed.gpu", flag, 1); else ST("release.gpu", flag, 1); }
  else { while (!LD("acquire.gpu", flag)) {} *out = *data; }
}
LITMUS("race", no_acquire) {
  if (t) return;
  if (first) { *data = 1; ST("release.gpu", flag, 1); }
  else { while (!(bad ? LD("relaxed.gpu", flag) : LD("acquire.gpu", flag))) {} *out = *data; }
}
LITMUS("race", no_fence_after_the_flag) {
  if (t) return;
  if (first) { *data = 1; FENCE("acq_rel.gpu"); ST("relaxed.gpu", flag, 1); }
  else { while (!LD("relaxed.gpu", flag)) {} if (!bad) FENCE("acq_rel.gpu"); *out = *data; }
}
LITMUS("race", fence_before_the_flag_is_read) {
  if (t) return;
  if (first) { *data = 1; ST("release.gpu", flag, 1); }
  else { FENCE("sc.gpu"); while (!LD("relaxed.gpu", flag)) {} if (!bad) FENCE("sc.gpu"); *out = *data; }
}
LITMUS("race", release_to_the_block) {
  if (t) return;
  if (first) { *data = 1; if (bad) FENCE("acq_rel.cta"); else FENCE("acq_rel.gpu"); ST("relaxed.gpu", flag, 1); }
  else { while (!LD("acquire.gpu", flag)) {} *out = *data; }
}
LITMUS("race", acquire_from_the_block) {
  if (t) return;
  if (first) { *data = 1; ST("release.gpu", flag, 1); }
  else { while (!LD("relaxed.gpu", flag)) {} if (bad) FENCE("acq_rel.cta"); else FENCE("acq_rel.sys"); *out = *data; }
}
LITMUS("race", message_within_a_block) {
  if (!first) return;
  if (t == 0) { *data = 1; if (bad) ST("relaxed.cta", flag, 1); else ST("release.cta", flag, 1); }
  if (t == 32) { while (!LD("acquire.cta", flag)) {} *out = *data; }
}
// Causality order goes through barriers, on both sides.
LITMUS("race", cumulativity) {
  if (first && t == 40) *data = 1;
  __syncthreads();
  if (first && !t) ST("release.gpu", flag, 1);
  if (!first && !t) while (!(bad ? LD("relaxed.gpu", flag) : LD("acquire.gpu", flag))) {}
  __syncthreads();
  if (!first && t == 40) *out = *data;
}
LITMUS("race", lock_without_acquire) {
  if (t) return;
  while (atomicCAS(flag, 0, 1)) {}
  if (!bad) __threadfence();
  *data += 1;
  __threadfence();
  atomicExch(flag, 0);
}

// Morally strong accesses: each one's scope includes the other, and they overlap completely.
LITMUS("race", atomics_of_block_scope) { atomicAdd_block(data + (bad ? 0 : blockIdx.x), 1); }
LITMUS("race", one_narrow_scope) { if (bad && first) atomicAdd_block(data, 1); else atomicAdd_system(data, 1); }
LITMUS("race", flag_of_block_scope) {
  if (t) return;
  if (first) ST("relaxed.gpu", flag, 1); else *out = bad ? LD("relaxed.cta", flag) : LD("relaxed.sys", flag);
}
#if __CUDA_ARCH__ >= 900
LITMUS("race", flag_of_cluster_scope) {
  if (t) return;
  if (!first) *out = LD("relaxed.gpu", flag); else if (bad) ST("relaxed.cluster", flag, 1); else ST("relaxed.gpu", flag, 1);
}
#endif
LITMUS("race", atomics_of_two_sizes) { if (first) atomicAdd((u64*)data, 1ull); else atomicAdd(data + (bad ? 1 : 2), 1); }
LITMUS("race", shared_atomics_of_two_sizes) {
  __shared__ u64 pair[2];
  if (t < 2) pair[t] = 0;
  __syncthreads();
  if (t < 32) atomicExch(pair, 1ull); else atomicAdd((u32*)pair + (bad ? 1 : 2), t);
  __syncthreads();
  if (!t) out[blockIdx.x] = pair[0] + pair[1];
}
LITMUS("race", a_vector_counts_by_its_elements) {
  if (t) return;
  if (!first) *out = LD("relaxed.gpu", data + 1);
  else if (bad) asm volatile("st.relaxed.gpu.u64 [%0], 1;" ::"l"(data) : "memory");
  else asm volatile("st.relaxed.gpu.v2.u32 [%0], {1, 2};" ::"l"(data) : "memory");
}

// Only a read-modify-write is atomic. One thread may count for others to watch.
LITMUS("race", volatile_increment) {
  volatile u32* counter = data;
  if (bad || first && !t) *counter += 1; else if (t == 1) out[blockIdx.x] = *counter;
}
LITMUS("race", increment_outside_the_lock) {
  if (t) return;
  if (bad) *(volatile u32*)data += 1;
  while (atomicCAS(flag, 0, 1)) {}
  __threadfence();
  if (!bad) *(volatile u32*)data += 1;
  __threadfence();
  atomicExch(flag, 0);
}

// Of a warp's collectives, only `bar.warp.sync` orders memory.
LITMUS("race", shuffle_is_no_fence) {
  __shared__ u32 row[64];
  row[t] = t;
  const u32 other = __shfl_xor_sync(~0u, t + data[t], 1);
  if (!bad) __syncwarp();
  out[64 * blockIdx.x + t] = row[other];
}
LITMUS("race", vote_is_no_fence) {
  __shared__ u32 row[64];
  row[t] = t;
  if (!bad) __syncwarp();
  const u32 votes = __ballot_sync(~0u, data[t]);
  out[64 * blockIdx.x + t] = row[t ^ 1 ^ votes];
}

// The asynchronous proxy.
#if __CUDA_ARCH__ >= 900
#define BULK_STORE(to, from)                                                                                           \
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 256; cp.async.bulk.commit_group;"              \
               "cp.async.bulk.wait_group 0;" ::"l"(to), "r"((u32)__cvta_generic_to_shared(from)) : "memory")
LITMUS("proxy-fence", fence_by_each_writer) {
  __shared__ __align__(128) u32 tile[64];
  if (bad) FENCE("proxy.async.shared::cta");
  tile[t] = t;
  if (!bad) FENCE("proxy.async.shared::cta");
  __syncthreads();
  if (!t) BULK_STORE(out + 64 * blockIdx.x, tile);
}
LITMUS("proxy-fence", fence_by_the_copier) {
  __shared__ __align__(128) u32 tile[64];
  tile[t] = t;
  if (bad && !t) FENCE("proxy.async");
  __syncthreads();
  if (!bad && !t) FENCE("proxy.async");
  if (!t) BULK_STORE(out + 64 * blockIdx.x, tile);
}
#endif

// A weak load is excused only by a compare-and-swap on its own bytes.
template <class T> __device__ void increment(T* loaded, T* swapped) {
  T old = *loaded, seen;
  do seen = old, old = atomicCAS(swapped, seen, T(seen + 1)); while (old != seen);
}
LITMUS("race", expected_value_written_earlier) {
  if (t) return;
  if (first) atomicAdd(data + 1, 1); else increment(data + 1, data + !bad);
}
LITMUS("race", expected_value_written_later) {
  if (t) return;
  if (first) increment(data + 1, data + !bad); else atomicAdd(data + 1, 1);
}
LITMUS("race", expected_value_at_a_loaded_index) {
  increment(data + (flag[t] + t % 4), data + (out[t] + (t + bad) % 4));
}
LITMUS("race", expected_value_in_shared_memory) {
  __shared__ u32 words[2];
  if (t < 2) words[t] = 0;
  __syncthreads();
  increment(words + t % 2, words + (t + bad) % 2);
}
LITMUS("race", expected_value_of_half_a_word) {
  unsigned short* halves = (unsigned short*)data;
  increment(halves + t % 4, halves + (t + 2 * bad) % 4);
}
LITMUS("race", expected_value_before_a_fence) {
  u32 old = data[bad ? t % 2 : 1];
  __threadfence();
  atomicCAS(data + 1 - (bad && t % 2), old, t);
}
LITMUS("race", expected_values_in_a_vector) {
  uint2 old = *(uint2*)(data + 2 * bad);
  atomicCAS(data, old.x, t), atomicCAS(data + 1, old.y, t), atomicAdd(data + 2, 1);
}
LITMUS("race", expected_value_fetched_ahead) {
  u32 old = data[0];
#pragma unroll 1
  for (u32 i = 0; i < 4 + *out; i++) {
    u32 next = data[i + 1];
    if (bad) data[i] = old + t; else atomicCAS(data + i, old, t);
    old = next;
  }
}
LITMUS("race", expected_value_before_a_barrier) {
  u32 old = data[first];
  if (!bad) __syncthreads();
  if (t == 40) data[first] = 1;
  atomicCAS(flag, old, t);
}
