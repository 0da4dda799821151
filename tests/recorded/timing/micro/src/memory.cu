// Microbenchmarks of atomics by pattern, partly written sectors, scattered latency and shared reads.
#define KERNEL(name) extern "C" __global__ void name(unsigned* data, int n)
#define LOOP _Pragma("unroll 1") for (int i = 0; i < n; i++)
#define TIMES(count) _Pragma("unroll") for (int k = 0; k < count; k++)
#define KEEP(x) if ((x) == 123456789) data[0] = 1
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)

// The data starts with a table that gives each thread the word that it updates.
#define TABLE 65536
KERNEL(integer_pattern) { unsigned* at = data + TABLE + data[THREAD]; LOOP atomicAdd(at, i); }
KERNEL(float_pattern) { float* at = (float*)data + TABLE + data[THREAD]; LOOP atomicAdd(at, i); }
#define IN_SHARED(name, type, value) KERNEL(name) { __shared__ type words[1024]; words[threadIdx.x] = 0; __syncthreads(); \
  type* at = words + data[THREAD]; LOOP TIMES(4) atomicAdd(at, value); __syncthreads(); KEEP(words[0]); }
IN_SHARED(shared_count, unsigned, 1) IN_SHARED(shared_add, unsigned, i + k)

// A thread has a sector of its own, and writes half of it, both halves in turn, or one word over and over.
KERNEL(half_written) { ((uint4*)data)[2 * THREAD] = {}; }
KERNEL(twice_written) { TIMES(2) __stcg((uint4*)data + 2 * THREAD + k, uint4{}); }
KERNEL(word_written) { LOOP TIMES(4) __stcg(data + 8 * THREAD + k + (i >> 20), i); }

// A lone warp loads from 32 lines `COUNT` times, and waits. Lines are `ROW` words apart.
#define LONE(name, load, COUNT, ROW, STEP, TURN) KERNEL(name) { unsigned x = 0; LOOP { unsigned y = 0; \
  TIMES(COUNT) y += load(data + threadIdx.x * (ROW) + k * (STEP) + i * (TURN) + x); x = y; } KEEP(x); }
LONE(lone_l2, __ldcg, 1, 2080, 0, 0) LONE(lone_l2_many, __ldcg, 8, 2080, 32, 0)
LONE(lone_dram, __ldcg, 1, 8224, 0, 32) LONE(lone_dram_many, __ldcg, 8, 8224, 32, 256)
LONE(lone_walk, __ldca, 8, 8224, 1, 32) LONE(lone_aligned, __ldcg, 1, 8192, 0, 32)

// Blocks read the same megabyte, each `SKEW` times 16 KB ahead of the one before.
#define SKEWED(name, SKEW) KERNEL(name) { unsigned x = 0; LOOP TIMES(4) { \
  uint4 v = __ldcg((uint4*)data + threadIdx.x + (4 * i + k + blockIdx.x * (SKEW)) % 64 * 1024); x += v.x ^ v.y ^ v.z ^ v.w; } KEEP(x); }
SKEWED(skewed_none, 0) SKEWED(skewed_one, 1) SKEWED(skewed_far, 5)
// A warp reads half of each of eight lines, as the rows of a narrow tile.
KERNEL(half_lines) { unsigned x = 0; LOOP TIMES(4) {
  uint4 v = __ldcg((uint4*)data + blockIdx.x * 8192 + threadIdx.x / 4 * 8 + threadIdx.x % 4 + k * 2048 + (i >> 20));
  x += v.x ^ v.y ^ v.z ^ v.w; } KEEP(x); }
// Each of many short blocks loads a word for each thread, and ends.
KERNEL(short_blocks) { KEEP(data[THREAD]); }
