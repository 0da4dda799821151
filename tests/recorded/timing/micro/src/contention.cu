// Microbenchmarks of traffic that shares a resource, of latency under load, and of the caches' capacities.
#define KERNEL(name) extern "C" __global__ void name(unsigned* data, int n)
#define LOOP _Pragma("unroll 1") for (int i = 0; i < n; i++)
#define TIMES(count) _Pragma("unroll") for (int k = 0; k < count; k++)
#define KEEP(x) if ((x) == 123456789) data[0] = 1
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)
#define THREADS (gridDim.x * blockDim.x)
#define ALL(v) (v.x ^ v.y ^ v.z ^ v.w)

// The data starts with a table that gives each thread the word that it accesses.
#define LISTED unsigned* at = data + 135168 + data[THREAD]; unsigned x = 0;
KERNEL(listed_hit) { LISTED LOOP TIMES(4) x += __ldca(at + (i + k >> 20)); KEEP(x); }
KERNEL(listed_read) { LISTED LOOP TIMES(4) x += __ldcg(at + (i + k >> 20)); KEEP(x); }
KERNEL(listed_write) { LISTED LOOP TIMES(4) __stcg(at + (i + k >> 20), i); }
// A load that may be cached, but always finds a sector that is new to its SM.
KERNEL(listed_miss) { LISTED LOOP TIMES(4) x += __ldca(at + (4 * i + k) % 64 * 8); KEEP(x); }

// Every lane has a line of its own, and reads its sectors in turn, so that no two requests can be merged.
KERNEL(scattered_sectors) { unsigned x = 0; LOOP TIMES(4) x += __ldcg(data + THREAD * 32 + threadIdx.x % 8 + k * 8 + (i >> 20)); KEEP(x); }

// Matrix products of numbers whose bits keep changing, which is what draws power.
KERNEL(noisy_products) {
  float d[4][4] = {};
  unsigned a[8];
  TIMES(8) a[k] = (THREAD * 8 + k) * 2654435761u & 0xbbffbbff;
  LOOP TIMES(16) asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};"
    : "+f"(d[k % 4][0]), "+f"(d[k % 4][1]), "+f"(d[k % 4][2]), "+f"(d[k % 4][3])
    : "r"(a[k / 8 * 4]), "r"(a[k / 8 * 4 + 1]), "r"(a[k / 8 * 4 + 2]), "r"(a[k / 8 * 4 + 3]), "r"(a[k % 4 * 2]), "r"(a[k % 4 * 2 + 1]));
  KEEP(d[0][0] + d[1][0] + d[2][0] + d[3][0]);
}

// Reads from L2 beside reads of shared memory, and beside writes to L2.
#define VECTOR ((uint4*)data + blockIdx.x * 4096 + threadIdx.x + k * 1024 + (i >> 20))
KERNEL(fill_and_shared) {
  __shared__ unsigned tile[1024];
  unsigned x = tile[threadIdx.x] = 0;
  LOOP TIMES(4) {
    uint4 v = __ldcg(VECTOR);
    x += ALL(v);
    _Pragma("unroll") for (int j = 0; j < 8; j++) x += ((volatile unsigned*)tile)[threadIdx.x % 32 + 32 * j];
  }
  KEEP(x);
}
KERNEL(l2_mixed) { unsigned x = 0; LOOP TIMES(4) { if (k == 3) __stcg(VECTOR, make_uint4(i, i, i, i)); else { uint4 v = __ldcg(VECTOR); x += ALL(v); } } KEEP(x); }
KERNEL(l2_balanced) { unsigned x = 0; LOOP TIMES(4) { if (k >= 2) __stcg(VECTOR, make_uint4(i, i, i, i)); else { uint4 v = __ldcg(VECTOR); x += ALL(v); } } KEEP(x); }

// Each warp waits for one load before it starts the next, so the size of the block sets the load on memory.
KERNEL(dram_paced) { unsigned x = 0; LOOP { uint4 v = __ldcg((uint4*)data + THREAD + i * THREADS + x); x = ALL(v); } KEEP(x); }
KERNEL(l2_paced) { unsigned x = 0; LOOP { uint4 v = __ldcg((uint4*)data + THREAD + i % 4 * THREADS + x); x = ALL(v); } KEEP(x); }
KERNEL(copy_paced) {
  unsigned x = 0;
  LOOP { uint4* at = (uint4*)data + THREAD + i * THREADS; uint4 v = __ldcg(at + x); x = ALL(v); at[n * THREADS] = v; }
}
// The grid reads `PIECES` times 2 MB, `n` times. If `MOVES`, another block reads each piece in each round.
#define REREAD(name, PIECES, MOVES) KERNEL(name) { unsigned x = 0; LOOP _Pragma("unroll 2") for (int j = 0; j < PIECES; j++) { \
  uint4 v = __ldcg((uint4*)data + (blockIdx.x + MOVES * 37 * i) % gridDim.x * 1024 + threadIdx.x + j * THREADS); x += ALL(v); } KEEP(x); }
REREAD(reread8, 8, 0) REREAD(reread12, 12, 0) REREAD(reread16, 16, 0) REREAD(reread20, 20, 0)
REREAD(passed8, 8, 1) REREAD(passed12, 12, 1) REREAD(passed16, 16, 1)

// A loop whose body has so many instructions. The warps start at different times.
#define LONG_LOOP(count) KERNEL(long_loop##count) { float x = threadIdx.x, y = n, z = 2, w = 3; \
  _Pragma("unroll 1") for (int j = threadIdx.x / 32 * 20; j; j--) x = x * x + 1; \
  LOOP TIMES(count / 4) { x = x * x + 1; y = y * y + 1; z = z * z + 1; w = w * w + 1; } KEEP(x + y + z + w); }
LONG_LOOP(1024) LONG_LOOP(3072) LONG_LOOP(6144) LONG_LOOP(10240)

// A chain of loads from a kernel's parameters, `STEP` words apart.
struct Words { unsigned at[960]; };
#define PARAMETERS(name, STEP) extern "C" __global__ void name(unsigned* data, int n, const __grid_constant__ Words words) { \
  unsigned x = threadIdx.x; LOOP x = words.at[x + STEP * i]; KEEP(x); }
PARAMETERS(far_parameters, 64) PARAMETERS(near_parameters, 16) PARAMETERS(same_parameter, 0)
extern "C" __global__ void uniform_parameters(unsigned* data, int n, const __grid_constant__ Words words) {
  unsigned x = threadIdx.x;
  TIMES(15) { if (k == n) break; x = x * x + words.at[64 * k]; asm volatile("" : "+r"(x)); }
  KEEP(x);
}
