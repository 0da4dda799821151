// Each kernel takes `out`, an index and a choice. It is correct for the indices 0 to 7, and overruns an array at 8.
#define KERNEL(name) extern "C" __global__ void name(int* out, int i, int choice)

struct __align__(16) Triple { float x, y, z; };
struct Record { int tag; int items[8]; };

__device__ int before[8], zeroed[8], after[16], filled[8] = {1, 2, 3}, filled_after[8] = {4};
__device__ Record record;
__device__ __align__(16) float three[3];
__device__ __align__(4) short small;
__constant__ int low[8] = {1}, table[8] = {2}, high[16] = {3};
__constant__ int* movable = zeroed;

__device__ __noinline__ void fill(int* array, int count) {
  for (int k = 0; k < count; k++) array[k] = k;
}
__device__ __noinline__ int* other(int* array) { return array == zeroed ? after : zeroed; }

KERNEL(device_store) { zeroed[i] = 1; *out = before[choice] + after[choice]; }
KERNEL(device_load) { *out = filled[i] + filled_after[choice]; }
KERNEL(device_atomic) { atomicAdd(&zeroed[i], 1); }
KERNEL(device_underrun) { zeroed[7 - i] = 1; }
KERNEL(device_from_end) { int* end = zeroed + 8; end[-1 - i] = 1; }
KERNEL(device_walk) { for (int* p = zeroed; p != zeroed + i + 1; p++) *p = choice; }
KERNEL(device_chosen) { int* p = choice ? after : zeroed; p[i + 8 * choice] = 1; }
KERNEL(device_helper) { fill(after, 16); fill(zeroed, i + 1); }
KERNEL(device_structure) { record.items[i] = 1; record.tag = 2; }
KERNEL(constant_load) { *out = table[i] + low[choice] + high[choice]; }
KERNEL(constant_underrun) { *out = table[7 - i] + low[choice] + high[choice]; }
KERNEL(constant_loop) { int sum = 0; for (int k = 0; k <= i; k++) sum = 3 * sum + table[k]; *out = sum; }

KERNEL(local_store) { int a[8] = {}, b[8] = {}; a[i] = b[i % 8] = 1; *out = a[choice] + b[choice]; }
KERNEL(local_load) { int a[8] = {}, b[8] = {}, c[8] = {}; *out = a[choice] + b[i] + c[choice]; }
KERNEL(local_from_end) { int a[8] = {}, b[8] = {}; int* end = b + 8; end[-1 - i] = 1; *out = a[choice] + b[choice]; }
KERNEL(local_helper) { int a[8], b[16]; fill(b, 16); fill(a, i + 1); *out = a[0] + b[0]; }
KERNEL(local_chosen) { int a[8], b[16]; int* p = choice ? b : a; p[i + 8 * choice] = 1; }
__device__ int in_callee(int i) { __align__(64) int a[8] = {}; int b[16] = {}; a[i] = b[i + 7] = 1; return a[0] + b[0]; }
KERNEL(local_in_callee) { int own[2] = {}; *out = in_callee(i) + own[choice]; }

// These are correct for any index from 0 to 15.
KERNEL(guarded) {
  int lane = i + threadIdx.x;
  out[threadIdx.x] = (i < 8 ? table[i] : 5) + (lane < 8 ? low[lane] * zeroed[lane] : high[i]);
}
KERNEL(merged_branches) { if (i < 8) *out = 3 * table[i]; else *out = 3 * high[i]; }
KERNEL(neighbours) { *out = low[7] + table[0] + table[i % 7] + table[i % 7 + 1] + high[i]; }
KERNEL(widened) { Triple t = *(Triple*)three; *out = t.x + t.y + t.z; atomicCAS((unsigned short*)&small, 0, i); }
KERNEL(distance) { int* p = zeroed + (after - zeroed); p[i] = 1; }
KERNEL(returned) { other(zeroed)[i] = 1; }
KERNEL(indirect) {
  void (*volatile function)(int*, int) = fill;
  fill(zeroed, 8);
  function(after, i + 1);
}
KERNEL(parameter_or_variable) { (i < 8 ? zeroed : out)[i] = 1; }
KERNEL(stored_pointer) { movable[i % 8] = 1; }
KERNEL(swapped) {
  int *p = zeroed, *q = after;
  for (int k = 0; k < i; k++) { int* t = p; p = q; q = t; p[k % 2 ? 7 : 15] = k; }
}
__device__ int descend(int* outer, int depth) {
  int own[4] = {};
  outer[3] = depth;
  return depth ? descend(own, depth - 1) + own[3] : 0;
}
KERNEL(recursive) { int top[4]; *out = descend(top, i % 4); }
KERNEL(scoped) {
  { int small[2] = {}; *out = small[i % 2]; }
  { int large[16] = {}; *out += large[i]; }
  Record copy = record;
  *out += copy.items[i % 8];
}
