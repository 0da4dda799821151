// Barriers whose name and number of threads are known only at run time. Warps work in pairs, each with its own barrier.
#define KERNEL(title, NAME, COUNT)                                                                                  \
  extern "C" __global__ void title(const unsigned* in, unsigned* out, unsigned first_name, unsigned pair_threads) { \
    __shared__ volatile unsigned tile[2][128];                                                                      \
    const unsigned t = threadIdx.x;                                                                                 \
    unsigned value = in[t], votes;                                                                                  \
    tile[0][t] = value;                                                                                             \
    asm volatile("bar.sync %0, %1;" ::"r"(NAME), "r"(COUNT) : "memory");                                            \
    out[t] = tile[0][t ^ 32];                                                                                       \
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %3, 0; bar.red.popc.u32 %0, %1, %2, p; }"                          \
                 : "=r"(votes) : "r"(NAME), "r"(COUNT), "r"(value & 1) : "memory");                                 \
    out[128 + t] = votes;                                                                                           \
    if (t & 32) {                                                                                                   \
      tile[1][t] = value * 3;                                                                                       \
      asm volatile("bar.arrive %0, %1;" ::"r"(NAME), "r"(COUNT) : "memory");                                        \
    } else {                                                                                                        \
      asm volatile("bar.sync %0, %1;" ::"r"(NAME), "r"(COUNT) : "memory");                                          \
      out[256 + t] = tile[1][t ^ 32];                                                                               \
    }                                                                                                               \
  }

KERNEL(barrier_name_and_count, first_name + t / 64, pair_threads)
KERNEL(barrier_name, first_name + t / 64, 64)
KERNEL(barrier_count, 3, 2 * pair_threads)
