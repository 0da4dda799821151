// Microbenchmarks of sleeps, of scans that look back at earlier blocks, and of multicast copies.
#define KERNEL(name) extern "C" __global__ void name(unsigned* data, int n)
#define LOOP _Pragma("unroll 1") for (int i = 0; i < n; i++)
#define KEEP(x) if ((x) == 123456789) data[0] = 1
#define PTX(text, ...) asm volatile(text :: __VA_ARGS__ : "memory")

// A warp sleeps over and over: at once, or after work whose length varies.
#define WORK _Pragma("unroll 1") for (int j = i * i * 7 % 61; j; j--) x = x * x + 1;
#define SLEEPS(time) KERNEL(sleep##time) { LOOP __nanosleep(time); } \
  KERNEL(nap##time) { unsigned x = threadIdx.x; LOOP { WORK __nanosleep(time); } KEEP(x); }
SLEEPS(0) SLEEPS(40) SLEEPS(100) SLEEPS(350) SLEEPS(600) SLEEPS(1100)
KERNEL(awake) { unsigned x = threadIdx.x; LOOP { WORK } KEEP(x); }

// A scan with decoupled look-back. Each block publishes 1 for its own sum, and 2 once it knows the sum of all before it.
#define LOOK_BACK(name, pause) KERNEL(name) { \
  volatile unsigned* own = data + 2 * (32 + blockIdx.x); \
  if (!threadIdx.x) *own = 1; \
  for (int first = blockIdx.x - 1 - threadIdx.x;; first -= 32) { \
    unsigned state; \
    pause; \
    do state = ((volatile unsigned*)data)[2 * (32 + first)]; while (__any_sync(~0u, !state && first >= 0)); \
    if (__any_sync(~0u, state == 2 || first < 0)) break; \
  } \
  if (!threadIdx.x) *own = 2; }
LOOK_BACK(look_back, ) LOOK_BACK(slow_look_back, __nanosleep(350))

// The blocks of a cluster need the same 32 KB. Each fetches its share for all of them, or each fetches all for itself.
#define SHARED_TILE(name, size, copy) extern "C" __global__ __cluster_dims__(size) void name(unsigned* data, int n) { \
  __shared__ __align__(1024) char tile[32768]; __shared__ unsigned long long word; \
  unsigned to = __cvta_generic_to_shared(tile), at = __cvta_generic_to_shared(&word), share = 32768 / size; \
  char* from = (char*)data + blockIdx.x / size * 32768; unsigned offset = blockIdx.x % size * share; \
  PTX("mbarrier.init.shared.b64 [%0], 1; fence.mbarrier_init.release.cluster;", "r"(at)); \
  LOOP { PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 32768;", "r"(at)); \
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory"); copy; \
    PTX("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again; }", "r"(at), "r"(i & 1)); } \
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory"); }
#define BULK "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
#define TO_ALL(mask) PTX(BULK ".multicast::cluster [%0], [%1], %2, [%3], %4;", \
  "r"(to + offset), "l"(from + offset), "r"(share), "r"(at), "h"((unsigned short)mask))
SHARED_TILE(multicast2, 2, TO_ALL(3)) SHARED_TILE(multicast4, 4, TO_ALL(15))
SHARED_TILE(unicast2, 2, PTX(BULK " [%0], [%1], 32768, [%2];", "r"(to), "l"(from), "r"(at)))
