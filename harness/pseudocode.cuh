// What pseudocode leaves to its reader, so that it compiles as CUDA. See recompile.py.
#include <cstdint>
#include <cuda_fp16.h>
#define D static __device__
typedef int64_t address;
extern __shared__ __align__(16) char all_shared[];
__device__ __align__(16) char all_stacks[1024][1024];

template <class T> struct Pointer {
  T* to;
  __device__ operator int64_t() const { return (int64_t)to; }
  template <class I> __device__ T& operator[](I i) const { return to[i]; }
};
template <class T, int N> struct alignas(sizeof(T) * N) Several { T at[N]; };
template <int N> struct Sized {
  int64_t bits;
  template <class T, class = std::enable_if_t<(sizeof(T) == 8) == (N == 64)>> __device__ Sized(T x) : bits(x) {}
};
struct Index { int x, y, z; };
D Index as_index(uint3 i) { return {(int)i.x, (int)i.y, (int)i.z}; }
D char* in_global(int64_t a) { return (char*)a; }
D char* in_generic(int64_t a) { return (char*)a; }
D char* in_shared(int a) { return all_shared + (a & 0xffffff); }
D char* in_local(int a) { return all_stacks[(blockIdx.x * blockDim.x + threadIdx.x) % 1024] + a; }
template <class T, int S> struct Space {
  __device__ T& operator[](int64_t a) const {
    return *(T*)(S == 0 ? in_global(a) : S == 1 ? in_shared(a) : in_local(a));
  }
};
template <class T, int S> D Space<T, S> space() { return {}; }
template <class To, class From> D To bits(From x) { To y; memcpy(&y, &x, sizeof y); return y; }
// Braces convert, as an assignment does.
template <class T, int N, class... A> D void store(Several<T, N>& to, A... a) { to = Several<T, N>{{T(a)...}}; }
template <class T, int N, class... A> D void unpack(Several<T, N> from, A&... a) { int i = 0; ((a = from.at[i++]), ...); }
template <class... A> D Several<int, 32> several(A... a) { return {{int(a)...}}; }

D float as_float(int x) { return bits<float>(x); }
D double as_double(int64_t x) { return bits<double>(x); }
D half as_half(int x) { return bits<half>((uint16_t)x); }
D int as_int(float x) { return bits<int>(x); }
D int64_t as_int64_t(double x) { return bits<int64_t>(x); }
D int as_int16_t(half x) { return bits<uint16_t>(x); }
D int low(int64_t x) { return x; }
D int high(int64_t x) { return x >> 32; }
D int64_t pair(unsigned low, unsigned high) { return (uint64_t)high << 32 | low; }
D int umulhi(int a, int b) { return __umulhi(a, b); }
D int smulhi(int a, int b) { return __mulhi(a, b); }
template <class A, class B> D auto least(A a, B b) { return a < b ? a : b; }
template <class A, class B> D auto most(A a, B b) { return a > b ? a : b; }
D int popcount(int x) { return __popc(x); }
D int leading_zeros(int x) { return __clz(x); }
D int reverse_bits(int x) { return __brev(x); }
D float canonical(float x) { return x != x ? as_float(0x7fffffff) : x; }
template <class T> D bool unordered(T a, T b) { return a != a || b != b; }
template <class T> D bool less_or_greater(T a, T b) { return a < b || a > b; }
#define ROUNDED(ours, theirs) \
  D float add_##ours(float a, float b) { return __fadd_##theirs(a, b); } \
  D float multiply_##ours(float a, float b) { return __fmul_##theirs(a, b); } \
  D float fma_##ours(float a, float b, float c) { return __fmaf_##theirs(a, b, c); } \
  D double add_##ours(double a, double b) { return __dadd_##theirs(a, b); } \
  D double multiply_##ours(double a, double b) { return __dmul_##theirs(a, b); } \
  D double fma_##ours(double a, double b, double c) { return __fma_##theirs(a, b, c); } \
  D float float_##ours(double a) { return __double2float_##theirs(a); }
ROUNDED(rz, rz) ROUNDED(rm, rd) ROUNDED(rp, ru)
#define APPROXIMATE(ours, theirs) \
  D float approx_##ours(float x) { asm(#theirs ".approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }
D float approx_tanh(float x) { asm("tanh.approx.f32 %0, %0;" : "+f"(x)); return x; }
APPROXIMATE(rcp, rcp) APPROXIMATE(rsqrt, rsqrt) APPROXIMATE(sqrt, sqrt) APPROXIMATE(exp2, ex2) APPROXIMATE(log2, lg2)
#define APPROXIMATE_HIGH(name) \
  D int approx_##name##_high(int x) { double y; asm(#name ".approx.ftz.f64 %0, %1;" : "=d"(y) : "d"(as_double(pair(0, x)))); return high(as_int64_t(y)); }
APPROXIMATE_HIGH(rcp) APPROXIMATE_HIGH(rsqrt)

D int get_lane() { int lane; asm("mov.u32 %0, %%laneid;" : "=r"(lane)); return lane; }
// A call would let the lanes part, so these are macros.
#define active_lanes() ({ int mask; asm volatile("activemask.b32 %0;" : "=r"(mask)); mask; })
#define ballot(p) ({ int mask, holds = p; asm volatile("{.reg .pred q; .reg .b32 m; setp.ne.s32 q, %1, 0; activemask.b32 m; vote.sync.ballot.b32 %0, q, m;}" : "=r"(mask) : "r"(holds)); mask; })
#define shuffle(x, lane) __shfl_sync(active_lanes(), x, lane)
#define match(x) __match_any_sync(active_lanes(), (unsigned)(x))
#define first_lane_of(x, lanes) __shfl_sync(active_lanes(), x, __ffs(lanes) - 1)
#define reduce_add(x) __reduce_add_sync(active_lanes(), x)
#define sync_threads() __syncthreads()
#define sync_warp(mask) __syncwarp(mask)
#define fence() __threadfence()
#define fence_in_block() __threadfence_block()
#define acquire() __threadfence()
#define fence_proxy() __threadfence()
#define living_lanes() active_lanes()
template <class T, class F> D T update(T& place, F change) {
  typedef std::conditional_t<sizeof(T) == 8, unsigned long long, unsigned> Word;
  while (true) {
    T old = bits<T>(*(volatile Word*)&place), next = change(old);
    if (atomicCAS((Word*)&place, bits<Word>(old), bits<Word>(next)) == bits<Word>(old)) return old;
  }
}
#define atomic(place, ...) update(place, [&](auto old) { return __VA_ARGS__; })
